//! What is known about a chip's metrics without touching a GPU: their names, the passes that they
//! take, and how to compute them from raw counts. NVIDIA calls this the host side of profiling.

use std::ffi::{CString, c_char};

use wire::counters::OF_PEAK;

use crate::error::Error;

/// How counters are collected. The numbers are CUPTI's profiler types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Each measurement is of one launch.
    Exact = 0,
    /// The whole GPU is read at a fixed interval.
    Sampled = 1,
}

/// A configuration, which tells the hardware what to count in each pass.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The configuration in NVIDIA's own encoding.
    pub(super) image: Vec<u8>,
    /// How many launches it takes to count everything once.
    pub passes: usize,
}

/// A name that needs one of its suffixes to be a metric.
pub struct BaseMetric {
    pub name: String,
    /// The suffixes that are usual for a metric of its type.
    pub suffixes: &'static [&'static str],
    pub description: String,
}

/// The usual suffixes for each of NVIDIA's metric types: counter, ratio and throughput.
pub(super) const SUFFIXES: [&[&str]; 3] = [
    &[
        ".sum",
        ".avg",
        ".min",
        ".max",
        ".sum.per_second",
        ".avg.per_second",
        ".avg.per_cycle_active",
        OF_PEAK,
        ".avg.pct_of_peak_sustained_active",
    ],
    &[".pct", ".ratio"],
    &[OF_PEAK, ".avg.pct_of_peak_sustained_active"],
];

/// The knowledge of one chip's metrics.
pub trait Host {
    /// Makes the configuration that counts these metrics. It fails if the chip lacks one.
    fn config(&self, names: &[CString]) -> Result<Config, Error>;

    /// Computes the metrics for the launch or sample with this index in `image`, which is a buffer
    /// of raw counts. A metric whose counts are missing is NaN.
    fn evaluate(&self, image: &[u8], index: usize, names: &[CString]) -> Result<Vec<f64>, Error>;

    /// Lists all that the chip can count.
    fn base_metrics(&self) -> Result<Vec<BaseMetric>, Error>;

    /// The description of the metrics from which the older interface lays out an image. It is empty
    /// for the newer one, which takes their names.
    fn image_prefix(&self, _names: &[CString]) -> Result<Vec<u8>, Error> {
        Ok(Vec::new())
    }
}

/// The names as an array for C. The pointers are valid for as long as `names` is.
pub(super) fn pointers(names: &[CString]) -> Vec<*const c_char> {
    names.iter().map(|name| name.as_ptr()).collect()
}
