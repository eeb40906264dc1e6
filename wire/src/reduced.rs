//! What a link says in place of events that it has no room for, and the traced program's output.

use serde::{Deserialize, Serialize};

use crate::list::List;
use crate::{DeviceId, Kind, ProcessId};

/// Running totals of all GPU work that starts from `since_ns` up to `until_ns`, whether or not its
/// events were sent.
///
/// Tables with one `since_ns` are a series, in which each includes the one before, so a lost one is
/// made good by the next. A table may take several records, and counts only once all have arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub since_ns: u64,
    pub until_ns: u64,
    /// The number of entries in the whole table, and the index of the first one in `work`.
    pub entries: u32,
    pub first_entry: u32,
    pub devices: List<BusyTotal>,
    pub work: List<WorkTotal>,
}

/// How long one device was busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusyTotal {
    pub device: DeviceId,
    /// The first start and the last end of the device's work.
    pub first_ns: u64,
    pub last_ns: u64,
    /// The union of the device's work, clipped to the span of the totals.
    pub busy_ns: u64,
}

/// What a total is of.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Subject {
    pub kind: Kind,
    /// For a kernel the id of its name, not of its shape. Otherwise the events' `op`.
    pub op: u32,
}

/// The total of one process's work of one subject on one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkTotal {
    pub process: ProcessId,
    pub device: DeviceId,
    pub subject: Subject,
    pub count: u64,
    pub total_ns: u64,
    /// The bytes of copies and memsets.
    pub bytes: u64,
    /// The shortest and the longest duration of the series.
    pub extremes: [u64; 2],
    /// The shortest and the longest duration since the series' previous `until_ns`, if there was
    /// any such work.
    pub recent_extremes: Option<[u64; 2]>,
}

/// How busy a device was in a span whose events were left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    pub device: DeviceId,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The length of a bin. Bins follow each other from `start_ns`, and the last ends at `end_ns`.
    pub bin_ns: u64,
    pub busy_ns: List<u64>,
    /// The longest gaps that end in the span.
    pub gaps: List<LongGap>,
}

/// A time in which a device was idle, with the work before and after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LongGap {
    pub start_ns: u64,
    pub duration_ns: u64,
    pub before: Subject,
    pub after: Subject,
}

/// Some of what the traced command wrote to its standard output and error. Lines may span records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output<S> {
    pub time_ns: u64,
    pub text: S,
}
