//! A [`Session`] on CUPTI's older profiler interface, which is all that JetPack 5 and 6 have.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::ptr::null;

use super::host::Config;
use super::library::{Library, invoke, params};
use super::session::{RANGE_FOR_EACH_KERNEL, REPLAY_BY_CALLER, REPLAY_BY_RERUN, Session};
use crate::driver::Context;
use crate::error::Error;

pub(super) struct OlderSession {
    library: Library,
    context: usize,
    /// The replay mode, which is fixed when the session begins.
    replay: u32,
    /// An image without counts.
    blank: Vec<u8>,
    /// The raw counts. CUPTI keeps this buffer's address for the whole session.
    image: Vec<u8>,
    /// CUPTI's index of the image, whose address it keeps too.
    scratch: Vec<u8>,
}

/// Makes an image with room for one launch of the counters that `prefix` describes.
pub(super) fn blank_image(library: Library, prefix: &[u8]) -> Result<Vec<u8>, Error> {
    let options = params!(CUpti_Profiler_CounterDataImageOptions {
        pCounterDataPrefix: *const u8 = prefix.as_ptr(),
        counterDataPrefixSize: usize = prefix.len(),
        maxNumRanges: u32 = 1,
        maxNumRangeTreeNodes: u32 = 1,
        maxRangeNameLength: u32 = 64,
    });
    // SAFETY: the options outlive both calls, and the image has the size that was asked for.
    unsafe {
        let size = invoke!(library, cuptiProfilerCounterDataImageCalculateSize {
            sizeofCounterDataImageOptions: usize = options.size,
            pOptions: *const u8 = (&raw const options).cast(),
            counterDataImageSize: usize = 0,
        })?;
        let mut image = vec![0; size.counterDataImageSize];
        invoke!(library, cuptiProfilerCounterDataImageInitialize {
            sizeofCounterDataImageOptions: usize = options.size,
            pOptions: *const u8 = (&raw const options).cast(),
            counterDataImageSize: usize = image.len(),
            pCounterDataImage: *mut u8 = image.as_mut_ptr(),
        })?;
        Ok(image)
    }
}

/// The replay mode that `config` needs. Only a session that expects the whole program to be run
/// again for each pass begins at the pass that it is told.
fn replay_for(config: &Config) -> u32 {
    if config.passes > 1 {
        REPLAY_BY_RERUN
    } else {
        REPLAY_BY_CALLER
    }
}

impl OlderSession {
    pub fn open(
        library: Library,
        Context(context): Context,
        blank: Vec<u8>,
        config: &Config,
    ) -> Result<Self, Error> {
        let mut image = blank.clone();
        let replay = replay_for(config);
        // SAFETY: the context is alive, each buffer has the size that was asked for, and moving a
        // vector into the session leaves its contents in place.
        unsafe {
            let size = invoke!(library, cuptiProfilerCounterDataImageCalculateScratchBufferSize {
                counterDataImageSize: usize = image.len(),
                pCounterDataImage: *mut u8 = image.as_mut_ptr(),
                counterDataScratchBufferSize: usize = 0,
            })?;
            let mut scratch = vec![0; size.counterDataScratchBufferSize];
            index_ranges(library, &mut image, &mut scratch)?;
            invoke!(library, cuptiProfilerBeginSession {
                ctx: usize = context,
                counterDataImageSize: usize = image.len(),
                pCounterDataImage: *mut u8 = image.as_mut_ptr(),
                counterDataScratchBufferSize: usize = scratch.len(),
                pCounterDataScratchBuffer: *mut u8 = scratch.as_mut_ptr(),
                bDumpCounterDataInFile: u8 = 0,
                pCounterDataFilePath: *const c_char = null(),
                range: u32 = RANGE_FOR_EACH_KERNEL,
                replayMode: u32 = replay,
                maxRangesPerPass: usize = 1,
                maxLaunchesPerPass: usize = 1,
            })?;
            Ok(OlderSession {
                library,
                context,
                replay,
                blank,
                image,
                scratch,
            })
        }
    }
}

/// Makes the scratch buffer match the image.
fn index_ranges(library: Library, image: &mut [u8], scratch: &mut [u8]) -> Result<(), Error> {
    // SAFETY: each pointer comes with its length.
    unsafe {
        invoke!(library, cuptiProfilerCounterDataImageInitializeScratchBuffer {
            counterDataImageSize: usize = image.len(),
            pCounterDataImage: *mut u8 = image.as_mut_ptr(),
            counterDataScratchBufferSize: usize = scratch.len(),
            pCounterDataScratchBuffer: *mut u8 = scratch.as_mut_ptr(),
        })
    }
    .map(drop)
}

impl Session for OlderSession {
    fn image(&mut self) -> &mut [u8] {
        &mut self.image
    }

    fn clear_image(&mut self) -> Result<(), Error> {
        self.image.copy_from_slice(&self.blank);
        Ok(())
    }

    fn accepts(&self, config: &Config) -> bool {
        self.replay == replay_for(config)
    }

    fn begin(&mut self, config: &Config, pass: usize) -> Result<(), Error> {
        index_ranges(self.library, &mut self.image, &mut self.scratch)?;
        // SAFETY: the context is alive, and the profiler keeps its plan as long as its session.
        unsafe {
            invoke!(self.library, cuptiProfilerSetConfig {
                ctx: usize = self.context,
                pConfig: *const u8 = config.image.as_ptr(),
                configSize: usize = config.image.len(),
                minNestingLevel: u16 = 1,
                numNestingLevels: u16 = 1,
                passIndex: usize = pass,
                targetNestingLevel: u16 = 1,
            })?;
            invoke!(
                self.library,
                cuptiProfilerBeginPass {
                    ctx: usize = self.context
                }
            )?;
            invoke!(
                self.library,
                cuptiProfilerEnableProfiling {
                    ctx: usize = self.context
                }
            )
            .map(drop)
        }
    }

    fn end(&mut self) -> Result<(), Error> {
        // SAFETY: the context is alive, and so are the buffers that the session writes to.
        unsafe {
            invoke!(
                self.library,
                cuptiProfilerDisableProfiling {
                    ctx: usize = self.context
                }
            )?;
            invoke!(
                self.library,
                cuptiProfilerEndPass {
                    ctx: usize = self.context,
                    targetNestingLevel: u16 = 0,
                    passIndex: usize = 0,
                    allPassesSubmitted: u8 = 0,
                }
            )?;
            invoke!(
                self.library,
                cuptiProfilerFlushCounterData {
                    ctx: usize = self.context,
                    numRangesDropped: usize = 0,
                    numTraceBytesDropped: usize = 0,
                }
            )?;
            invoke!(
                self.library,
                cuptiProfilerUnsetConfig {
                    ctx: usize = self.context
                }
            )
            .map(drop)
        }
    }
}

impl Drop for OlderSession {
    fn drop(&mut self) {
        // SAFETY: the context is alive. The buffers are freed only after this.
        let _ = unsafe {
            invoke!(
                self.library,
                cuptiProfilerEndSession {
                    ctx: usize = self.context
                }
            )
        };
    }
}
