//! The records of hardware counters. Exact values are metadata, so they reach a reader that joins
//! late or gets only a summary. Samples are events of kind
//! [`CounterSample`](crate::Kind::CounterSample).

use serde::{Deserialize, Serialize};

use crate::list::List;
use crate::open_enum::codes;
use crate::{CounterId, ProcessId};

/// The most counters in one recording.
pub const MAX_COUNTERS: usize = 64;

// A writer without an allocator must have room for a value of each counter.
const _: () = assert!(MAX_COUNTERS <= crate::list::FIXED_CAPACITY);

/// The suffix of NVIDIA's names for a counter's share of its peak, in percent.
pub const OF_PEAK: &str = ".avg.pct_of_peak_sustained_elapsed";

/// Describes a counter. Counters have their own series of ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter<S> {
    pub id: CounterId,
    /// NVIDIA's name for the counter.
    pub name: S,
    pub unit: S,
    /// Whether values add up over time, as bytes do. Otherwise they are averages.
    pub adds_up: bool,
    /// A sample's value is the reading times ten to this power.
    pub decimals: u8,
}

/// What was counted at one site: the launches of a kernel with one shape that follow a kernel with
/// one other shape. The predecessor tells apart the layers of a model that share a shape. A later
/// record for the site replaces it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub process: ProcessId,
    pub site: u32,
    /// The [`name_hash`] of the kernel.
    pub kernel: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The site's launches and their GPU time, up to a moment that all sites of the process share.
    pub launches: u64,
    pub gpu_ns: u64,
    /// The launches that `values` come from.
    pub measured: u32,
    /// Whether the measured launch was the shape's first, with nothing in the caches.
    pub is_cold: bool,
    /// Why some or all values are missing.
    pub skip_reason: SkipReason,
    /// Counter ids, each with its value for one launch.
    pub values: List<(CounterId, f64)>,
}

codes! {
    /// Why a site lacks values.
    SkipReason(u8) {
        NONE = 0 "complete",
        BUDGET = 1 "the time budget did not reach it: record for longer, or raise --counter-budget",
        FEW_LAUNCHES = 2 "it was launched too few times for every pass",
        CAPTURED = 3 "it was launched while a graph was being captured: use --counter-mode sampled",
        NOT_SELECTED = 4 "it does not match --counter-kernels",
        COLLECTIVE = 5 "it waits for other GPUs, so measuring it could hang the program",
        GPU_NEVER_IDLE = 6 "earlier work did not finish, so it could not run alone",
        REFUSED = 7 "the counters could not be read: see the notes",
    }
}

/// The frames' checksum of a kernel's name as CUDA gave it. Names run to kilobytes, and their ids
/// can be forgotten. A name that a slow link has cut short ends in the checksum of the whole.
pub fn name_hash(name: &str) -> u64 {
    let checksum = checksum_in_cut_name(name);
    checksum
        .unwrap_or_else(|| crate::frame::CRC.checksum(crate::limits::clip(name).as_bytes()))
        .into()
}

fn checksum_in_cut_name(name: &str) -> Option<u32> {
    let (_, digits) = name.strip_suffix(')')?.rsplit_once("... (cut, ")?;
    u32::from_str_radix(digits, 16).ok()
}

/// How a probe is to measure launches. Without requests it measures none.
#[cfg(feature = "std")]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The counters to collect. A counter's id is its position here.
    pub requests: Vec<CounterRequest>,
    /// A regular expression for the kernels to measure, or empty for all.
    pub kernels: String,
    /// The share of the program's time that measuring may take, in thousandths.
    pub budget_permille: u32,
}

/// A counter to collect if the GPU has it.
#[cfg(feature = "std")]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterRequest {
    pub name: String,
    /// The position of an earlier request, which makes this one needless if it is granted.
    pub unless: Option<usize>,
    /// Whether the counter is not worth a pass of its own.
    pub only_if_free: bool,
}

/// Makes a request wait until another counter of the same launches points to it. A request with
/// several triggers needs one of them, and one without any is always counted.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterTrigger {
    /// The position of the request that waits.
    pub request: usize,
    /// The counter that it waits for, which is a share of a peak.
    pub counter: CounterId,
    pub min_percent: u8,
}

/// Whether a probe is to sample the stalls of kernels.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StallSampling {
    #[default]
    Off,
    /// Only under the drivers that are known to go on tracing meanwhile.
    WhereSafe,
    On,
}
