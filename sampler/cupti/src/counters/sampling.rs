//! PM sampling: a whole GPU's counters at a fixed interval, whoever runs on it. It needs no context.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::ptr::null_mut;
use std::time::Duration;

use wire::counters::CounterRequest;

use super::host::{Host, Mode, NewerHost, pointers};
use super::library::{Handle, invoke};
use super::older_host::fetch;
use super::{Group, Library, Plan, Refusal};
use crate::driver::Gpu;
use crate::library::call;
use crate::{Error, clock};

/// Decoding drops the samples that the image has no room for. So it holds this much time, within the limits on
/// samples, each of which takes up to 31 KB of the host's memory.
const IMAGE_NS: u64 = 500_000_000;
const IMAGE_SAMPLES: (u64, u64) = (16, 5000);

/// The hardware's buffer holds about a second of samples this large, within the limits.
const SAMPLE_BYTES: u64 = 16 << 10;
const BUFFER_BYTES: (u64, u64) = (8 << 20, 256 << 20);

/// Counts between two times of the monotonic clock, in the order of the group's wishes.
pub struct Sample {
    pub start_ns: u64,
    pub end_ns: u64,
    pub values: Vec<f64>,
}

pub struct Sampler {
    library: Library,
    host: NewerHost,
    object: Handle,
    image: Vec<u8>,
    pub interval_ns: u64,
    /// The wishes that fit the one pass that sampling has.
    pub group: Group,
}

impl Sampler {
    pub fn start(library: Library, gpu: &Gpu, wishes: &[CounterRequest], interval: Duration) -> Result<Self, Refusal> {
        let chip = library.chip_of(gpu)?;
        library.check_sampling()?;
        let host = NewerHost::new(library, &chip, Mode::Sampled, availability(library, gpu)?)?;
        let group = Plan::new(&host, wishes).groups.into_iter().find(|group| group.passes() == 1);
        let group = group.ok_or(Refusal::NothingToCount)?;
        clock::align();
        // SAFETY: the type is that of cupti_activity.h. Without this call times are the wall clock's, which ours follows.
        let _ = unsafe {
            call!(library.cupti, cuptiActivityRegisterTimestampCallback(clock::timestamp => extern "C" fn() -> u64))
        };
        // SAFETY: it takes no pointer.
        let enabled = unsafe {
            invoke!(
                library,
                cuptiPmSamplingEnable { deviceIndex: usize = gpu.ordinal, pPmSamplingObject: Handle = null_mut() }
            )
        }?;
        let (object, interval_ns) = (enabled.pPmSamplingObject, interval.as_nanos() as u64);
        let mut sampler = Sampler { library, host, object, image: Vec::new(), interval_ns, group };
        // Some GPUs can only count cycles of their system clock, which last about a nanosecond.
        const BY_CYCLES: u32 = 0;
        const BY_TIME: u32 = 1;
        sampler.configure(BY_TIME).or_else(|_| sampler.configure(BY_CYCLES))?;
        sampler.make_image()?;
        sampler.resume()?;
        Ok(sampler)
    }

    fn configure(&self, trigger: u32) -> Result<(), Error> {
        let buffer_bytes = (SAMPLE_BYTES * 1_000_000_000 / self.interval_ns).next_power_of_two();
        // SAFETY: the object is alive, and the configuration lives as long.
        unsafe {
            invoke!(self.library, cuptiPmSamplingSetConfig {
                pPmSamplingObject: Handle = self.object,
                configSize: usize = self.group.config.image.len(),
                pConfig: *const u8 = self.group.config.image.as_ptr(),
                hardwareBufferSize: usize = buffer_bytes.clamp(BUFFER_BYTES.0, BUFFER_BYTES.1) as usize,
                samplingInterval: u64 = self.interval_ns,
                triggerMode: u32 = trigger,
            })
        }
        .map(drop)
    }

    fn capacity(&self) -> u64 {
        (IMAGE_NS / self.interval_ns).clamp(IMAGE_SAMPLES.0, IMAGE_SAMPLES.1)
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
        unsafe { invoke!(self.library, cuptiPmSamplingStart { pPmSamplingObject: Handle = self.object }) }.map(drop)
    }

    fn pause(&self) -> Result<(), Error> {
        // SAFETY: the object is alive.
        unsafe { invoke!(self.library, cuptiPmSamplingStop { pPmSamplingObject: Handle = self.object }) }.map(drop)
    }

    /// Appends the samples that have been taken, and says whether some were lost because it came too late.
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
        let (is_full, has_overflowed) = match decoded {
            Ok(decoded) => (decoded.decodeStopReason == IMAGE_IS_FULL, decoded.overflow != 0),
            Err(Error { code: OVERFLOW, .. }) => (false, true),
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
            self.pause().and_then(|()| self.resume())?;
        }
        Ok(is_full || has_overflowed)
    }

    /// `None` for a sample without a believable span: the first of all, and the first after a loss.
    fn sample(&self, index: usize) -> Result<Option<Sample>, Error> {
        /// A system clock that has slowed down stretches the interval.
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
        let [start_ns, end_ns] = [span.startTimestamp, span.endTimestamp].map(clock::to_monotonic);
        if !(1..=MAX_STRETCH * self.interval_ns).contains(&end_ns.saturating_sub(start_ns)) {
            return Ok(None);
        }
        Ok(Some(Sample { start_ns, end_ns, values: self.host.evaluate(&self.image, index, &self.group.names)? }))
    }
}

fn availability(library: Library, gpu: &Gpu) -> Result<Vec<u8>, Error> {
    // SAFETY: the buffer is null, which asks for the size, or has `room` bytes.
    fetch(|buffer, room| unsafe {
        invoke!(library, cuptiPmSamplingGetCounterAvailability {
            deviceIndex: usize = gpu.ordinal,
            counterAvailabilityImageSize: usize = room,
            pCounterAvailabilityImage: *mut u8 = buffer,
        })
        .map(|image| image.counterAvailabilityImageSize)
    })
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.pause();
        // SAFETY: the object is not used again.
        let _ = unsafe { invoke!(self.library, cuptiPmSamplingDisable { pPmSamplingObject: Handle = self.object }) };
    }
}
