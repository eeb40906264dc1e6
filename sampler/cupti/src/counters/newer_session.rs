//! A [`Session`] on CUPTI's range profiler, which it has from 12.6 Update 2.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::ptr::null_mut;

use super::host::{Config, pointers};
use super::library::{Handle, Library, invoke};
use super::session::{RANGE_FOR_EACH_KERNEL, REPLAY_BY_CALLER, Session};
use crate::driver::Context;
use crate::error::Error;

pub(super) struct NewerSession {
    library: Library,
    object: Handle,
    image: Vec<u8>,
    /// The first configuration that the session was given. It goes on counting that one, whatever
    /// it is told later.
    config: Option<Config>,
}

impl NewerSession {
    /// Opens a session whose image has a place for each of these metrics.
    pub fn open(library: Library, context: Context, names: &[CString]) -> Result<Self, Error> {
        let names = pointers(names);
        // SAFETY: the context is alive, and the names come with their count.
        unsafe {
            let enabled = invoke!(
                library,
                cuptiRangeProfilerEnable {
                    ctx: usize = context.0,
                    pRangeProfilerObject: Handle = null_mut()
                }
            )?;
            let mut session = NewerSession {
                library,
                object: enabled.pRangeProfilerObject,
                image: Vec::new(),
                config: None,
            };
            let size = invoke!(library, cuptiRangeProfilerGetCounterDataSize {
                pRangeProfilerObject: Handle = session.object,
                pMetricNames: *const *const c_char = names.as_ptr(),
                numMetrics: usize = names.len(),
                maxNumOfRanges: usize = 1,
                maxNumRangeTreeNodes: u32 = 1,
                counterDataSize: usize = 0,
            })?;
            session.image = vec![0; size.counterDataSize];
            session.clear_image()?;
            Ok(session)
        }
    }
}

impl Session for NewerSession {
    fn image(&mut self) -> &mut [u8] {
        &mut self.image
    }

    fn clear_image(&mut self) -> Result<(), Error> {
        self.image.fill(0);
        // SAFETY: the object is alive, and the image has the size that it asked for.
        unsafe {
            invoke!(self.library, cuptiRangeProfilerCounterDataImageInitialize {
                pRangeProfilerObject: Handle = self.object,
                counterDataSize: usize = self.image.len(),
                pCounterData: *mut u8 = self.image.as_mut_ptr(),
            })
        }
        .map(drop)
    }

    fn accepts(&self, config: &Config) -> bool {
        self.config
            .as_ref()
            .is_none_or(|first| first.image == config.image)
    }

    fn begin(&mut self, config: &Config, pass: usize) -> Result<(), Error> {
        self.config.get_or_insert_with(|| config.clone());
        // SAFETY: the image lives as long as the object, and the profiler keeps its plan as long as
        // its session.
        unsafe {
            invoke!(self.library, cuptiRangeProfilerSetConfig {
                pRangeProfilerObject: Handle = self.object,
                configSize: usize = config.image.len(),
                pConfig: *const u8 = config.image.as_ptr(),
                counterDataImageSize: usize = self.image.len(),
                pCounterDataImage: *mut u8 = self.image.as_mut_ptr(),
                range: u32 = RANGE_FOR_EACH_KERNEL,
                replayMode: u32 = REPLAY_BY_CALLER,
                maxRangesPerPass: usize = 1,
                numNestingLevels: u16 = 1,
                minNestingLevel: u16 = 1,
                passIndex: usize = pass,
                targetNestingLevel: u16 = 1,
            })?;
            invoke!(
                self.library,
                cuptiRangeProfilerStart {
                    pRangeProfilerObject: Handle = self.object
                }
            )
            .map(drop)
        }
    }

    fn end(&mut self) -> Result<(), Error> {
        // SAFETY: the object is alive, and so is the image that it writes to.
        unsafe {
            invoke!(
                self.library,
                cuptiRangeProfilerStop {
                    pRangeProfilerObject: Handle = self.object,
                    passIndex: usize = 0,
                    targetNestingLevel: usize = 0,
                    isAllPassSubmitted: u8 = 0,
                }
            )?;
            invoke!(
                self.library,
                cuptiRangeProfilerDecodeData {
                    pRangeProfilerObject: Handle = self.object,
                    numOfRangeDropped: usize = 0
                }
            )
            .map(drop)
        }
    }
}

impl Drop for NewerSession {
    fn drop(&mut self) {
        // SAFETY: the object is not used again.
        let _ = unsafe {
            invoke!(
                self.library,
                cuptiRangeProfilerDisable {
                    pRangeProfilerObject: Handle = self.object
                }
            )
        };
    }
}
