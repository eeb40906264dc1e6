//! The one row type that blocks hold.

use serde::{Deserialize, Serialize};

use crate::{CounterId, DefinitionId, DeviceId, Kind, MetricId, StreamId, ThreadId};

/// Something that happened between two times, in ns since the recording's start.
///
/// What `op`, `lane`, `correlation` and `value` mean depends on the kind: see [`Kind::info`].
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Event {
    pub start: u64,
    pub end: u64,
    pub value: i64,
    pub op: u32,
    pub lane: u32,
    /// The id of the call or range that the event belongs to. It is unique within a process until
    /// it wraps.
    pub correlation: u32,
    /// For a kernel, the position of its [`Overrides`](crate::Overrides) in its batch, counted from
    /// 1. It is 0 if the kernel was launched just as its shape says.
    pub overrides: u32,
    /// The stack of a call or a host sample, or [`DefinitionId::NONE`]. GPU work has one only if it
    /// is a graph's node whose capture was seen; otherwise that of its launch call stands for it.
    pub stack: DefinitionId,
    /// The device of an event whose lane is a stream.
    pub device: DeviceId,
    pub kind: Kind,
}

impl Event {
    /// The value of a sample whose sensor gave no reading.
    pub const NO_READING: i64 = i64::MIN;

    /// The `value` of a range that was begun and ended by id, and so may cross threads and other
    /// ranges.
    pub const UNNESTED: i64 = 1;

    /// The `value` of a kernel that ran alone, for its counters. Its duration may not be typical.
    pub const MEASURED: i64 = -1;

    /// Makes the event of one reading of a metric.
    pub const fn sample(metric: MetricId, time: u64, value: i64) -> Self {
        Event {
            start: time,
            end: time,
            value,
            op: metric.0,
            lane: 0,
            correlation: 0,
            overrides: 0,
            stack: DefinitionId::NONE,
            device: DeviceId(0),
            kind: Kind::Sample,
        }
    }

    /// The thread, for a kind whose `lane` is one.
    #[inline]
    pub const fn thread(&self) -> ThreadId {
        ThreadId(self.lane)
    }

    /// The stream, for a kind whose `lane` is one.
    #[inline]
    pub const fn stream(&self) -> StreamId {
        StreamId(self.lane)
    }

    /// The name or shape, for a kind whose `op` is one.
    #[inline]
    pub const fn definition(&self) -> DefinitionId {
        DefinitionId(self.op)
    }

    /// The metric, for a kind whose `op` is one.
    #[inline]
    pub const fn metric(&self) -> MetricId {
        MetricId(self.op)
    }

    /// The counter, for a kind whose `op` is one.
    #[inline]
    pub const fn counter(&self) -> CounterId {
        CounterId(self.op)
    }

    pub const fn duration(&self) -> u64 {
        self.end - self.start
    }

    /// The time by which a checkpoint covers the event: the start of GPU work, and the end of all
    /// else.
    pub const fn due_ns(&self) -> u64 {
        if self.kind.is_gpu_work() {
            self.start
        } else {
            self.end
        }
    }

    /// Whether the times are ones that the format can carry.
    pub const fn has_valid_times(&self) -> bool {
        self.start <= self.end && self.end < crate::limits::TIME_NS
    }
}
