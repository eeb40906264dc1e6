//! A [`Host`] on NVIDIA's metrics library itself, as CUPTI before 12.6 Update 2 requires.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use super::host::{BaseMetric, Config, Host, SUFFIXES};
use super::library::{Handle, Library, fetch, invoke, params};
use super::refusal::Refusal;
use crate::error::Error;
use crate::library::text;

/// The space for an `NVPW_MetricEvalRequest`: an index, and four bytes that choose type, rollup and
/// submetric.
type Request = [u64; 2];

/// The size of a request without its padding.
const REQUEST_BYTES: usize = 12;

/// NVIDIA's number for the metrics that are plain counters, which alone have descriptions here.
const COUNTER_TYPE: u8 = 0;

pub(super) struct OlderHost {
    library: Library,
    chip: CString,
    evaluator: Handle,
    /// The memory in which the evaluator lives.
    _scratch: Vec<u8>,
}

impl OlderHost {
    pub fn new(library: Library, name: &str) -> Result<Self, Refusal> {
        let chip = CString::new(name).unwrap_or_default();
        // SAFETY: the name and the scratch buffer live as long as the evaluator.
        unsafe {
            invoke!(library, NVPW_InitializeHost {})?;
            let size = invoke!(library, NVPW_CUDA_MetricsEvaluator_CalculateScratchBufferSize {
                pChipName: *const c_char = chip.as_ptr(),
                pCounterAvailabilityImage: *const u8 = null(),
                scratchBufferSize: usize = 0,
            })
            .map_err(|error| refusal(error, library, name))?;
            let mut scratch = vec![0; size.scratchBufferSize];
            let made = invoke!(library, NVPW_CUDA_MetricsEvaluator_Initialize {
                pScratchBuffer: *mut u8 = scratch.as_mut_ptr(),
                scratchBufferSize: usize = scratch.len(),
                pChipName: *const c_char = chip.as_ptr(),
                pCounterAvailabilityImage: *const u8 = null(),
                pCounterDataImage: *const u8 = null(),
                counterDataImageSize: usize = 0,
                pMetricsEvaluator: Handle = null_mut(),
            })
            .map_err(|error| refusal(error, library, name))?;
            Ok(OlderHost {
                library,
                chip,
                evaluator: made.pMetricsEvaluator,
                _scratch: scratch,
            })
        }
    }

    /// Translates metrics' names into the form that the evaluator takes.
    fn requests(&self, names: &[CString]) -> Result<Vec<Request>, Error> {
        let mut requests = Vec::with_capacity(names.len());
        for name in names {
            let mut request = Request::default();
            // SAFETY: the evaluator is alive, and the request has room for `REQUEST_BYTES`.
            unsafe {
                invoke!(self.library, NVPW_MetricsEvaluator_ConvertMetricNameToMetricEvalRequest {
                    pMetricsEvaluator: Handle = self.evaluator,
                    pMetricName: *const c_char = name.as_ptr(),
                    pMetricEvalRequest: *mut Request = &mut request,
                    metricEvalRequestStructSize: usize = REQUEST_BYTES,
                })
            }?;
            requests.push(request);
        }
        Ok(requests)
    }

    /// Writes the names of the hardware counters that `requests` need to `names`, and returns their
    /// number. Without `names` it only counts them.
    fn list_dependencies(
        &self,
        requests: &[Request],
        names: Option<&mut [*const c_char]>,
    ) -> Result<usize, Error> {
        let capacity = names.as_ref().map_or(0, |names| names.len());
        let names = names.map_or(null_mut(), |names| names.as_mut_ptr());
        // SAFETY: the evaluator is alive, and `names` is null or has room for `capacity` names.
        let listed = unsafe {
            invoke!(self.library, NVPW_MetricsEvaluator_GetMetricRawDependencies {
                pMetricsEvaluator: Handle = self.evaluator,
                pMetricEvalRequests: *const Request = requests.as_ptr(),
                numMetricEvalRequests: usize = requests.len(),
                metricEvalRequestStructSize: usize = REQUEST_BYTES,
                metricEvalRequestStrideSize: usize = size_of::<Request>(),
                ppRawDependencies: *mut *const c_char = names,
                numRawDependencies: usize = capacity,
                ppOptionalRawDependencies: *mut *const c_char = null_mut(),
                numOptionalRawDependencies: usize = 0,
            })
        }?;
        Ok(listed.numRawDependencies)
    }

    /// An array of `NVPA_RawMetricRequest` for the hardware counters that the metrics are computed
    /// from.
    fn raw_counters(&self, names: &[CString]) -> Result<Vec<impl Sized + use<>>, Error> {
        let requests = self.requests(names)?;
        let count = self.list_dependencies(&requests, None)?;
        let mut counter_names = vec![null(); count];
        self.list_dependencies(&requests, Some(&mut counter_names))?;

        let mut counters = Vec::with_capacity(count);
        for name in counter_names {
            counters.push(params!(NVPA_RawMetricRequest {
                pMetricName: *const c_char = name,
                isolated: u8 = 1,
                keepInstances: u8 = 1,
            }));
        }
        Ok(counters)
    }

    /// Has the library divide the metrics' counters into passes.
    ///
    /// # Safety
    /// `config` must be a fresh `NVPA_RawMetricsConfig`.
    unsafe fn schedule(&self, config: Handle, names: &[CString]) -> Result<Config, Error> {
        let library = self.library;
        let counters = self.raw_counters(names)?;
        // SAFETY: the caller vouches for `config`, and each pointer comes with the length of its
        // vector.
        unsafe {
            invoke!(
                library,
                NVPW_RawMetricsConfig_BeginPassGroup {
                    pRawMetricsConfig: Handle = config,
                    maxPassCount: usize = 0
                }
            )?;
            invoke!(library, NVPW_RawMetricsConfig_AddMetrics {
                pRawMetricsConfig: Handle = config,
                pRawMetricRequests: *const u8 = counters.as_ptr().cast(),
                numMetricRequests: usize = counters.len(),
            })?;
            invoke!(
                library,
                NVPW_RawMetricsConfig_EndPassGroup {
                    pRawMetricsConfig: Handle = config
                }
            )?;
            invoke!(
                library,
                NVPW_RawMetricsConfig_GenerateConfigImage {
                    pRawMetricsConfig: Handle = config,
                    mergeAllPassGroups: u8 = 0
                }
            )?;
            let counted = invoke!(
                library,
                NVPW_RawMetricsConfig_GetNumPasses {
                    pRawMetricsConfig: Handle = config,
                    numPipelinedPasses: usize = 0,
                    numIsolatedPasses: usize = 0,
                }
            )?;
            let image = fetch(|buffer, capacity| {
                invoke!(library, NVPW_RawMetricsConfig_GetConfigImage {
                    pRawMetricsConfig: Handle = config,
                    bytesAllocated: usize = capacity,
                    pBuffer: *mut u8 = buffer,
                    bytesCopied: usize = 0,
                })
                .map(|copy| copy.bytesCopied)
            })?;
            Ok(Config {
                image,
                passes: counted.numPipelinedPasses + counted.numIsolatedPasses,
            })
        }
    }

    /// The prefix of an image for the counters that have been added to `builder`.
    ///
    /// # Safety
    /// `builder` must be a living `NVPA_CounterDataBuilder`.
    unsafe fn built_prefix(&self, builder: Handle) -> Result<Vec<u8>, Error> {
        fetch(|buffer, capacity| {
            // SAFETY: the caller vouches for the builder, and the buffer is null or has `capacity`
            // bytes.
            let copied = unsafe {
                invoke!(self.library, NVPW_CounterDataBuilder_GetCounterDataPrefix {
                    pCounterDataBuilder: Handle = builder,
                    bytesAllocated: usize = capacity,
                    pBuffer: *mut u8 = buffer,
                    bytesCopied: usize = 0,
                })
            }?;
            Ok(copied.bytesCopied)
        })
    }

    /// NVIDIA's description of the plain counter with this index.
    fn describe_counter(&self, index: usize) -> Result<String, Error> {
        // SAFETY: the evaluator is alive, and owns the description.
        unsafe {
            let found = invoke!(self.library, NVPW_MetricsEvaluator_GetCounterProperties {
                pMetricsEvaluator: Handle = self.evaluator,
                counterIndex: usize = index,
                pDescription: *const c_char = null(),
                hwUnit: u32 = 0,
            })?;
            Ok(text(found.pDescription))
        }
    }
}

/// Why the metrics library could not be set up for the chip with this name.
fn refusal(error: Error, library: Library, chip: &str) -> Refusal {
    match error.code {
        Error::NOT_IMPLEMENTED => Refusal::OldCupti(library.cupti.release),
        _ => Refusal::UnknownChip(chip.to_owned()),
    }
}

impl Host for OlderHost {
    fn config(&self, names: &[CString]) -> Result<Config, Error> {
        const FOR_THE_PROFILER: u32 = 1;
        // SAFETY: the configuration is used only between its creation and its end.
        unsafe {
            let made = invoke!(self.library, NVPW_CUDA_RawMetricsConfig_Create_V2 {
                activityKind: u32 = FOR_THE_PROFILER,
                pChipName: *const c_char = self.chip.as_ptr(),
                pCounterAvailabilityImage: *const u8 = null(),
                pRawMetricsConfig: Handle = null_mut(),
            })?;
            let config = self.schedule(made.pRawMetricsConfig, names);
            invoke!(
                self.library,
                NVPW_RawMetricsConfig_Destroy {
                    pRawMetricsConfig: Handle = made.pRawMetricsConfig
                }
            )?;
            config
        }
    }

    fn evaluate(&self, image: &[u8], index: usize, names: &[CString]) -> Result<Vec<f64>, Error> {
        let requests = self.requests(names)?;
        let mut values = vec![f64::NAN; names.len()];
        // SAFETY: the evaluator is alive, and there is room for a value for each request.
        unsafe {
            invoke!(self.library, NVPW_MetricsEvaluator_SetDeviceAttributes {
                pMetricsEvaluator: Handle = self.evaluator,
                pCounterDataImage: *const u8 = image.as_ptr(),
                counterDataImageSize: usize = image.len(),
            })?;
            invoke!(self.library, NVPW_MetricsEvaluator_EvaluateToGpuValues {
                pMetricsEvaluator: Handle = self.evaluator,
                pMetricEvalRequests: *const Request = requests.as_ptr(),
                numMetricEvalRequests: usize = requests.len(),
                metricEvalRequestStructSize: usize = REQUEST_BYTES,
                metricEvalRequestStrideSize: usize = size_of::<Request>(),
                pCounterDataImage: *const u8 = image.as_ptr(),
                counterDataImageSize: usize = image.len(),
                rangeIndex: usize = index,
                isolated: u8 = 1,
                pMetricValues: *mut f64 = values.as_mut_ptr(),
            })?;
        }
        Ok(values)
    }

    fn base_metrics(&self) -> Result<Vec<BaseMetric>, Error> {
        let mut metrics = Vec::new();
        for (kind, suffixes) in (0..).zip(SUFFIXES) {
            // SAFETY: the evaluator is alive, and owns the text and the `numMetrics` offsets into
            // it.
            unsafe {
                let list = invoke!(self.library, NVPW_MetricsEvaluator_GetMetricNames {
                    pMetricsEvaluator: Handle = self.evaluator,
                    metricType: u8 = kind,
                    pMetricNames: *const c_char = null(),
                    pMetricNameBeginIndices: *const usize = null(),
                    numMetrics: usize = 0,
                })?;
                for index in 0..list.numMetrics {
                    let offset = *list.pMetricNameBeginIndices.add(index);
                    let name = text(list.pMetricNames.add(offset));
                    let description = match kind {
                        COUNTER_TYPE => self.describe_counter(index).unwrap_or_default(),
                        _ => String::new(),
                    };
                    metrics.push(BaseMetric {
                        name,
                        suffixes,
                        description,
                    });
                }
            }
        }
        Ok(metrics)
    }

    fn image_prefix(&self, names: &[CString]) -> Result<Vec<u8>, Error> {
        let library = self.library;
        let counters = self.raw_counters(names)?;
        // SAFETY: the builder is used only between its creation and its end, and pointers come with
        // their lengths.
        unsafe {
            let builder = invoke!(library, NVPW_CUDA_CounterDataBuilder_Create {
                pChipName: *const c_char = self.chip.as_ptr(),
                pCounterAvailabilityImage: *const u8 = null(),
                pCounterDataBuilder: Handle = null_mut(),
            })?
            .pCounterDataBuilder;
            let added = invoke!(library, NVPW_CounterDataBuilder_AddMetrics {
                pCounterDataBuilder: Handle = builder,
                pRawMetricRequests: *const u8 = counters.as_ptr().cast(),
                numMetricRequests: usize = counters.len(),
            });
            // The builder is destroyed even if one of these fails.
            let prefix = added.and_then(|_| self.built_prefix(builder));
            invoke!(
                library,
                NVPW_CounterDataBuilder_Destroy {
                    pCounterDataBuilder: Handle = builder
                }
            )?;
            prefix
        }
    }
}

impl Drop for OlderHost {
    fn drop(&mut self) {
        // SAFETY: the evaluator is not used again.
        let _ = unsafe {
            invoke!(
                self.library,
                NVPW_MetricsEvaluator_Destroy {
                    pMetricsEvaluator: Handle = self.evaluator
                }
            )
        };
    }
}
