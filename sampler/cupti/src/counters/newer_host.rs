//! A [`Host`] on CUPTI's own interface for metrics, which it has from 12.6 Update 2.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use super::host::{BaseMetric, Config, Host, Mode, SUFFIXES, pointers};
use super::library::{Handle, Library, invoke};
use super::refusal::Refusal;
use crate::error::Error;
use crate::library::text;

pub(super) struct NewerHost {
    library: Library,
    chip: CString,
    mode: Mode,
    /// Which counters this GPU really has. If it is empty, all of the chip's are assumed.
    availability: Vec<u8>,
    object: Handle,
}

impl NewerHost {
    pub fn new(
        library: Library,
        name: &str,
        mode: Mode,
        availability: Vec<u8>,
    ) -> Result<Self, Refusal> {
        let chip = CString::new(name).unwrap_or_default();
        Self::open(library, chip, mode, availability)
            .map_err(|_| Refusal::UnknownChip(name.to_owned()))
    }

    fn open(
        library: Library,
        chip: CString,
        mode: Mode,
        availability: Vec<u8>,
    ) -> Result<Self, Error> {
        let availability_image = if availability.is_empty() {
            null()
        } else {
            availability.as_ptr()
        };
        // SAFETY: the name and the image live as long as the object.
        let made = unsafe {
            invoke!(library, cuptiProfilerHostInitialize {
                profilerType: u32 = mode as u32,
                pChipName: *const c_char = chip.as_ptr(),
                pCounterAvailabilityImage: *const u8 = availability_image,
                pHostObject: Handle = null_mut(),
            })
        }?;
        Ok(NewerHost {
            library,
            chip,
            mode,
            availability,
            object: made.pHostObject,
        })
    }

    /// NVIDIA's description of a base metric.
    ///
    /// # Safety
    /// `name` must be a C string.
    unsafe fn describe(&self, name: *const c_char) -> Result<String, Error> {
        // SAFETY: the caller vouches for the name. The object is alive, and owns the description.
        unsafe {
            let found = invoke!(self.library, cuptiProfilerHostGetMetricProperties {
                pHostObject: Handle = self.object,
                pMetricName: *const c_char = name,
                pDescription: *const c_char = null(),
                pHwUnit: *const c_char = null(),
                pDimUnit: *const c_char = null(),
                metricType: u32 = 0,
            })?;
            Ok(text(found.pDescription))
        }
    }
}

impl Host for NewerHost {
    fn config(&self, names: &[CString]) -> Result<Config, Error> {
        // An object never forgets a metric that was added to it, so each configuration needs its
        // own.
        let fresh = Self::open(
            self.library,
            self.chip.clone(),
            self.mode,
            self.availability.clone(),
        )?;
        let library = self.library;
        let names = pointers(names);
        // SAFETY: the object is alive, and each pointer comes with the length of its vector.
        unsafe {
            invoke!(library, cuptiProfilerHostConfigAddMetrics {
                pHostObject: Handle = fresh.object,
                ppMetricNames: *const *const c_char = names.as_ptr(),
                numMetrics: usize = names.len(),
            })?;
            let size = invoke!(
                library,
                cuptiProfilerHostGetConfigImageSize {
                    pHostObject: Handle = fresh.object,
                    configImageSize: usize = 0
                }
            )?;
            let mut image = vec![0; size.configImageSize];
            invoke!(library, cuptiProfilerHostGetConfigImage {
                pHostObject: Handle = fresh.object,
                configImageSize: usize = image.len(),
                pConfigImage: *mut u8 = image.as_mut_ptr(),
            })?;
            let counted = invoke!(library, cuptiProfilerHostGetNumOfPasses {
                configImageSize: usize = image.len(),
                pConfigImage: *mut u8 = image.as_mut_ptr(),
                numOfPasses: usize = 0,
            })?;
            Ok(Config {
                image,
                passes: counted.numOfPasses,
            })
        }
    }

    fn evaluate(&self, image: &[u8], index: usize, names: &[CString]) -> Result<Vec<f64>, Error> {
        let names = pointers(names);
        let mut values = vec![f64::NAN; names.len()];
        // SAFETY: the object is alive, and there is room for a value for each name.
        unsafe {
            invoke!(self.library, cuptiProfilerHostEvaluateToGpuValues {
                pHostObject: Handle = self.object,
                pCounterDataImage: *const u8 = image.as_ptr(),
                counterDataImageSize: usize = image.len(),
                rangeIndex: usize = index,
                ppMetricNames: *const *const c_char = names.as_ptr(),
                numMetrics: usize = names.len(),
                pMetricValues: *mut f64 = values.as_mut_ptr(),
            })
        }?;
        Ok(values)
    }

    fn base_metrics(&self) -> Result<Vec<BaseMetric>, Error> {
        let mut metrics = Vec::new();
        for (kind, suffixes) in (0..).zip(SUFFIXES) {
            // SAFETY: the object is alive, and owns the `numMetrics` names that it lists.
            unsafe {
                let list = invoke!(self.library, cuptiProfilerHostGetBaseMetrics {
                    pHostObject: Handle = self.object,
                    metricType: u32 = kind,
                    ppMetricNames: *const *const c_char = null(),
                    numMetrics: usize = 0,
                })?;
                for index in 0..list.numMetrics {
                    let name = *list.ppMetricNames.add(index);
                    metrics.push(BaseMetric {
                        name: text(name),
                        suffixes,
                        description: self.describe(name).unwrap_or_default(),
                    });
                }
            }
        }
        Ok(metrics)
    }
}

impl Drop for NewerHost {
    fn drop(&mut self) {
        // SAFETY: the object is not used again.
        let _ = unsafe {
            invoke!(
                self.library,
                cuptiProfilerHostDeinitialize {
                    pHostObject: Handle = self.object
                }
            )
        };
    }
}
