//! Reads a whole GPU's counters at a fixed interval, whoever runs on it. NVIDIA calls this PM
//! sampling. It needs no context.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::ptr::null_mut;
use std::time::Duration;

use wire::counters::CounterRequest;

use super::host::{Host, Mode, pointers};
use super::library::{Handle, Library, fetch, invoke};
use super::newer_host::NewerHost;
use super::plan::{Group, Plan};
use super::refusal::Refusal;
use crate::driver::Gpu;
use crate::error::Error;
use crate::{clock, readings};

/// The time whose samples the image should hold. Decoding drops those that it has no room for.
const IMAGE_NS: u64 = 500_000_000;

/// The limits on the samples in the image, each of which takes up to 31 KB of the host's memory.
const MIN_IMAGE_SAMPLES: u64 = 16;
const MAX_IMAGE_SAMPLES: u64 = 5000;

/// The size that is assumed for a sample in the hardware's buffer, which holds about a second.
const SAMPLE_BYTES: u64 = 16 << 10;

/// The limits on the size of the hardware's buffer.
const MIN_BUFFER_BYTES: u64 = 8 << 20;
const MAX_BUFFER_BYTES: u64 = 256 << 20;

/// The trigger that counts cycles of the GPU's system clock, which last about a nanosecond.
const BY_CYCLES: u32 = 0;

/// The trigger that counts nanoseconds, which some GPUs lack.
const BY_TIME: u32 = 1;

/// What was counted between two times of the monotonic clock.
pub struct Sample {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The metrics, in the order of the group's requests.
    pub values: Vec<f64>,
}

/// The sampling of one GPU, which stops when this is dropped.
pub struct Sampler {
    library: Library,
    host: NewerHost,
    object: Handle,
    /// The buffer into which samples are decoded.
    image: Vec<u8>,
    pub interval_ns: u64,
    /// The requests that fit the one pass that sampling has.
    pub group: Group,
}

impl Sampler {
    /// Starts to sample those of `requests` that the GPU can count in one pass.
    pub fn start(
        library: Library,
        gpu: &Gpu,
        requests: &[CounterRequest],
        interval: Duration,
    ) -> Result<Self, Refusal> {
        let chip = library.chip_of(gpu)?;
        library.check_sampling()?;
        let host = NewerHost::new(library, &chip, Mode::Sampled, availability(library, gpu)?)?;
        let group = Plan::new(&host, requests)
            .groups
            .into_iter()
            .find(|group| group.passes() == 1);
        let group = group.ok_or(Refusal::NothingToCount)?;
        clock::align();
        // If this fails, times are the wall clock's, which ours follows.
        let _ = library.cupti.use_clock(readings::timestamp);

        // SAFETY: it takes no pointer.
        let enabled = unsafe {
            invoke!(
                library,
                cuptiPmSamplingEnable {
                    deviceIndex: usize = gpu.ordinal,
                    pPmSamplingObject: Handle = null_mut()
                }
            )
        }?;
        let mut sampler = Sampler {
            library,
            host,
            object: enabled.pPmSamplingObject,
            image: Vec::new(),
            interval_ns: interval.as_nanos() as u64,
            group,
        };
        sampler
            .configure(BY_TIME)
            .or_else(|_| sampler.configure(BY_CYCLES))?;
        sampler.make_image()?;
        sampler.resume()?;
        Ok(sampler)
    }

    fn configure(&self, trigger: u32) -> Result<(), Error> {
        let buffer_bytes = (SAMPLE_BYTES * 1_000_000_000 / self.interval_ns).next_power_of_two();
        let buffer_bytes = buffer_bytes.clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
        // SAFETY: the object is alive, and the configuration lives as long.
        unsafe {
            invoke!(self.library, cuptiPmSamplingSetConfig {
                pPmSamplingObject: Handle = self.object,
                configSize: usize = self.group.config.image.len(),
                pConfig: *const u8 = self.group.config.image.as_ptr(),
                hardwareBufferSize: usize = buffer_bytes as usize,
                samplingInterval: u64 = self.interval_ns,
                triggerMode: u32 = trigger,
            })
        }
        .map(drop)
    }

    /// How many samples the image holds.
    fn capacity(&self) -> u64 {
        (IMAGE_NS / self.interval_ns).clamp(MIN_IMAGE_SAMPLES, MAX_IMAGE_SAMPLES)
    }

    fn make_image(&mut self) -> Result<(), Error> {
        let names = pointers(&self.group.names);
        // SAFETY: the object is alive, and the names come with their count.
        let size = unsafe {
            invoke!(self.library, cuptiPmSamplingGetCounterDataSize {
                pPmSamplingObject: Handle = self.object,
                pMetricNames: *const *const c_char = names.as_ptr(),
                numMetrics: usize = names.len(),
                maxSamples: u32 = self.capacity() as u32,
                counterDataSize: usize = 0,
            })
        }?;
        self.image = vec![0; size.counterDataSize];
        self.clear_image()
    }

    fn clear_image(&mut self) -> Result<(), Error> {
        // SAFETY: the object is alive, and the image has the size that it asked for.
        unsafe {
            invoke!(self.library, cuptiPmSamplingCounterDataImageInitialize {
                pPmSamplingObject: Handle = self.object,
                counterDataSize: usize = self.image.len(),
                pCounterData: *mut u8 = self.image.as_mut_ptr(),
            })
        }
        .map(drop)
    }

    fn resume(&self) -> Result<(), Error> {
        // SAFETY: the object is alive.
        unsafe {
            invoke!(
                self.library,
                cuptiPmSamplingStart {
                    pPmSamplingObject: Handle = self.object
                }
            )
        }
        .map(drop)
    }

    fn pause(&self) -> Result<(), Error> {
        // SAFETY: the object is alive.
        unsafe {
            invoke!(
                self.library,
                cuptiPmSamplingStop {
                    pPmSamplingObject: Handle = self.object
                }
            )
        }
        .map(drop)
    }

    /// Appends the samples that have been taken, and says whether some were lost because they were
    /// read too late.
    pub fn read(&mut self, samples: &mut Vec<Sample>) -> Result<bool, Error> {
        const IMAGE_IS_FULL: u32 = 1;
        const OVERFLOW: u32 = 8;
        // SAFETY: the object is alive, and the image comes with its length.
        let decoded = unsafe {
            invoke!(self.library, cuptiPmSamplingDecodeData {
                pPmSamplingObject: Handle = self.object,
                pCounterDataImage: *mut u8 = self.image.as_mut_ptr(),
                counterDataImageSize: usize = self.image.len(),
                decodeStopReason: u32 = 0,
                overflow: u8 = 0,
            })
        };
        let is_full = decoded
            .as_ref()
            .is_ok_and(|decoded| decoded.decodeStopReason == IMAGE_IS_FULL);
        let has_overflowed = match decoded {
            Ok(decoded) => decoded.overflow != 0,
            Err(Error { code: OVERFLOW, .. }) => true,
            Err(error) => return Err(error),
        };
        // SAFETY: the image comes with its length.
        let info = unsafe {
            invoke!(self.library, cuptiPmSamplingGetCounterDataInfo {
                pCounterDataImage: *const u8 = self.image.as_ptr(),
                counterDataImageSize: usize = self.image.len(),
                numTotalSamples: usize = 0,
                numPopulatedSamples: usize = 0,
                numCompletedSamples: usize = 0,
            })
        }?;
        for index in 0..info.numCompletedSamples {
            samples.extend(self.sample(index)?);
        }
        self.clear_image()?;
        if has_overflowed {
            self.pause()?;
            self.resume()?;
        }
        Ok(is_full || has_overflowed)
    }

    /// The sample with this index in the image. It is `None` if its span is not believable, as with
    /// the first of all and the first after a loss.
    fn sample(&self, index: usize) -> Result<Option<Sample>, Error> {
        /// How many intervals a sample may last. A system clock that has slowed down stretches it.
        const MAX_STRETCH: u64 = 16;
        // SAFETY: the object is alive, and the image comes with its length.
        let span = unsafe {
            invoke!(self.library, cuptiPmSamplingCounterDataGetSampleInfo {
                pPmSamplingObject: Handle = self.object,
                pCounterDataImage: *const u8 = self.image.as_ptr(),
                counterDataImageSize: usize = self.image.len(),
                sampleIndex: usize = index,
                startTimestamp: u64 = 0,
                endTimestamp: u64 = 0,
            })
        }?;
        let start_ns = clock::to_monotonic(span.startTimestamp);
        let end_ns = clock::to_monotonic(span.endTimestamp);
        if !(1..=MAX_STRETCH * self.interval_ns).contains(&end_ns.saturating_sub(start_ns)) {
            return Ok(None);
        }
        let values = self.host.evaluate(&self.image, index, &self.group.names)?;
        Ok(Some(Sample {
            start_ns,
            end_ns,
            values,
        }))
    }
}

/// NVIDIA's description of the counters that this GPU really has.
pub(super) fn availability(library: Library, gpu: &Gpu) -> Result<Vec<u8>, Error> {
    // SAFETY: the buffer is null, which asks for the size, or has `capacity` bytes.
    fetch(|buffer, capacity| unsafe {
        invoke!(library, cuptiPmSamplingGetCounterAvailability {
            deviceIndex: usize = gpu.ordinal,
            counterAvailabilityImageSize: usize = capacity,
            pCounterAvailabilityImage: *mut u8 = buffer,
        })
        .map(|image| image.counterAvailabilityImageSize)
    })
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.pause();
        // SAFETY: the object is not used again.
        let _ = unsafe {
            invoke!(
                self.library,
                cuptiPmSamplingDisable {
                    pPmSamplingObject: Handle = self.object
                }
            )
        };
    }
}
