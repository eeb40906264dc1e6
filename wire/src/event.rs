//! The one row type that blocks hold.

use crate::codes::codes;

codes! {
    /// What an event is, and so what its fields mean. Kinds below 16 keep a device busy, known to the reader or not.
    ///
    /// | Kind | `op` | `lane` | `correlation` | `value` |
    /// |---|---|---|---|---|
    /// | `KERNEL` | shape id | stream | of its launch call | graph id, 0, or [`MEASURED`](Event::MEASURED) |
    /// | `COPY` | [`Route`](crate::codes::Route) | stream | of its call | bytes |
    /// | `MEMSET` | [`Memory`](crate::codes::Memory) | stream | of its call | bytes |
    /// | `GRAPH` | 0 | stream | of its launch call | graph id |
    /// | `CALL` | name id | thread | its own | CUDA's result, 0 for success |
    /// | `OVERHEAD` | [`Overhead`](crate::codes::Overhead) | thread | of the call it delayed, or 0 | 0 |
    /// | `SAMPLE` | metric id | by the metric's scope | 0 | the reading, scaled |
    /// | `COUNTER_SAMPLE` | counter id | device id | 0 | the count or average from `start` to `end`, scaled |
    /// | `RANGE`, `OPEN_RANGE` | label index | thread that began it | range id | 1 if it need not nest |
    /// | `MARK` | label index | thread | 0 | 0 |
    Kind(u8) {
        KERNEL = 0 "kernel",
        COPY = 1 "copy",
        MEMSET = 2 "memset",
        /// One run of a whole graph, recorded in place of its nodes.
        GRAPH = 3 "graph",
        CALL = 16 "call",
        OVERHEAD = 17 "overhead",
        SAMPLE = 18 "sample",
        COUNTER_SAMPLE = 19 "counter sample",
        RANGE = 32 "range",
        /// A range that was still open at `end`. A `RANGE` of the same process, id and start replaces it.
        OPEN_RANGE = 33 "open range",
        MARK = 34 "mark",
    }
}

impl Kind {
    pub const fn is_gpu_work(self) -> bool {
        self.0 < 16
    }

    /// Whether `op` is the id of a definition: of a shape for a kernel, and otherwise of a name.
    pub const fn is_defined(self) -> bool {
        matches!(self.0, 0 | 12..=16 | 48..64)
    }

    /// Whether `op` is an index into the block's labels.
    pub const fn is_labelled(self) -> bool {
        matches!(self.0, 32..48)
    }
}

/// Something that happened between two times, in ns since the recording's start. [`Kind`] explains the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Event {
    pub start: u64,
    pub end: u64,
    pub value: i64,
    pub op: u32,
    pub lane: u32,
    /// Unique within a process until it wraps.
    pub correlation: u32,
    /// For a kernel, the position of its [`Overrides`](crate::Overrides) in its batch, counted from 1. It is 0 if the
    /// kernel was launched just as its shape says.
    pub overrides: u32,
    /// The id of a [`Device`](crate::record::Device), for GPU work.
    pub device: u16,
    pub kind: Kind,
}

impl Event {
    /// The value of a sample whose sensor gave no reading.
    pub const NO_READING: i64 = i64::MIN;

    /// The `value` of a range that was begun and ended by id, and so may cross threads and other ranges.
    pub const UNNESTED: i64 = 1;

    /// The `value` of a kernel that ran alone, for its counters. Its duration may not be typical.
    pub const MEASURED: i64 = -1;

    pub const fn sample(metric: u32, time: u64, value: i64) -> Self {
        Event {
            start: time,
            end: time,
            value,
            op: metric,
            lane: 0,
            correlation: 0,
            overrides: 0,
            device: 0,
            kind: Kind::SAMPLE,
        }
    }

    pub const fn duration(&self) -> u64 {
        self.end - self.start
    }

    /// The time by which a checkpoint covers it: the start of GPU work, and the end of all else.
    pub const fn due_ns(&self) -> u64 {
        if self.kind.is_gpu_work() { self.start } else { self.end }
    }

    /// Whether the times are ones that the format can carry.
    pub const fn has_valid_times(&self) -> bool {
        self.start <= self.end && self.end < crate::limits::TIME_NS
    }
}
