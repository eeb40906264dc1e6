//! The table of event kinds: what the fields of each mean, and what may be done with it.
//!
//! Code that handles events of every kind reads this table, or matches on [`Kind`] with no wildcard
//! arm. So a new row either just works, or the compiler names each place that must decide about it.

use core::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::codes::HoleCause;

/// What an event's `op` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpField {
    /// The id of a [`Shape`](crate::record::Shape). Whoever rewrites a stream must carry the
    /// definition along.
    Shape,
    /// The id of a [`Name`](crate::record::Name), which must be carried along too.
    Name,
    /// An index into the labels of the event's batch.
    Label,
    /// The id of a [`Metric`](crate::record::Metric).
    Metric,
    /// The id of a [`Counter`](crate::record::Counter).
    Counter,
    /// A number that refers to nothing else in the stream, such as a copy's
    /// [`Route`](crate::codes::Route).
    Code,
}

/// What an event's `lane` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneField {
    /// A stream of the event's process, on the event's `device`.
    Stream,
    /// A thread of the event's process.
    Thread,
    /// The id of a device.
    Device,
    /// Nothing. The event is about the memory of the event's `device`.
    Memory,
    /// Whatever the [`Scope`](crate::codes::Scope) of the event's metric says.
    MetricScope,
    /// Something that this release does not know.
    Unknown,
}

impl LaneField {
    /// Whether the event's `device` says which GPU it is about.
    #[inline]
    pub const fn has_device(self) -> bool {
        matches!(self, LaneField::Stream | LaneField::Memory)
    }
}

/// What an event's `correlation` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CorrelationField {
    /// The id of a CUDA call: the event's own, or that of the call which caused it.
    Call,
    /// The id of a call that the event belongs to, or 0 if there is none.
    CallIfAny,
    /// The id of a range.
    Range,
    /// Nothing, or something that this release does not know.
    Unused,
}

/// What an event's `value` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueField {
    /// The id of the graph that the work is part of. It is part of none if this is not positive.
    Graph,
    /// A size in bytes.
    Bytes,
    /// CUDA's result, which is 0 for success.
    Result,
    /// A reading, times ten to the power of its metric's or counter's `decimals`.
    Reading,
    /// [`Event::UNNESTED`](crate::Event::UNNESTED) or 0.
    Nesting,
    /// The id that CUPTI gave a CUDA event.
    CudaEvent,
    /// How many samples the event stands for.
    Samples,
    /// How many groups of page faults the driver served.
    Faults,
    /// Nothing, or something that this release does not know.
    Unused,
}

/// The groups in which a link that is over its budget leaves events out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropClass {
    /// Left out first.
    Calls,
    /// Left out when even GPU work without its calls does not fit.
    Ranges,
    /// Left out last, and totals then stand in for it.
    Work,
    /// Thinned out within a share of their own.
    Samples,
}

impl DropClass {
    /// The cause of the hole that marks what was left out.
    pub const fn hole_cause(self) -> HoleCause {
        match self {
            DropClass::Calls => HoleCause::NO_CALLS,
            DropClass::Ranges => HoleCause::NO_RANGES,
            DropClass::Work => HoleCause::TOTALS_ONLY,
            DropClass::Samples => HoleCause::FEWER_SAMPLES,
        }
    }
}

/// One row of the table of kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KindInfo {
    /// What reports call the kind.
    pub name: &'static str,
    pub op: OpField,
    pub lane: LaneField,
    pub correlation: CorrelationField,
    pub value: ValueField,
    pub drop_class: DropClass,
}

macro_rules! kinds {
    ($(
        $(#[$doc:meta])*
        $kind:ident = $code:literal, $name:literal {
            op: $op:ident, lane: $lane:ident, correlation: $correlation:ident,
            value: $value:ident, drop: $drop:ident
        }
    )*) => {
        /// What an event is. It travels as its [`code`](Kind::code), and [`info`](Kind::info)
        /// explains its fields.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(from = "u8", into = "u8")]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
            /// A kind from a later release, with its code. Only [`Kind::from_code`] should make
            /// one.
            Unknown(u8),
        }

        impl Kind {
            /// Every kind that this release knows.
            pub const KNOWN: &[Kind] = &[$(Kind::$kind),*];

            #[inline]
            pub const fn from_code(code: u8) -> Kind {
                match code {
                    $($code => Kind::$kind,)*
                    code => Kind::Unknown(code),
                }
            }

            /// The number that stands for the kind in a stream.
            #[inline]
            pub const fn code(self) -> u8 {
                match self {
                    $(Kind::$kind => $code,)*
                    Kind::Unknown(code) => code,
                }
            }

            /// The kind's row in the table.
            #[inline]
            pub const fn info(self) -> KindInfo {
                match self {
                    $(Kind::$kind => KindInfo {
                        name: $name,
                        op: OpField::$op,
                        lane: LaneField::$lane,
                        correlation: CorrelationField::$correlation,
                        value: ValueField::$value,
                        drop_class: DropClass::$drop,
                    },)*
                    Kind::Unknown(code) => KindInfo::of_unknown(code),
                }
            }
        }
    };
}

// A new kind takes a code from the range that tells older readers the truth about it: see
// `KindInfo::of_unknown`.
kinds! {
    /// A kernel's `value` is [`Event::MEASURED`](crate::Event::MEASURED) if it ran alone for its
    /// counters.
    Kernel = 0, "kernel" {
        op: Shape, lane: Stream, correlation: Call, value: Graph, drop: Work
    }
    /// A copy's `op` is its [`Route`](crate::codes::Route).
    Copy = 1, "copy" {
        op: Code, lane: Stream, correlation: Call, value: Bytes, drop: Work
    }
    /// A memset's `op` is the kind of its [`Memory`](crate::codes::Memory).
    Memset = 2, "memset" {
        op: Code, lane: Stream, correlation: Call, value: Bytes, drop: Work
    }
    /// One run of a whole graph, recorded in place of its nodes.
    Graph = 3, "graph" {
        op: Code, lane: Stream, correlation: Call, value: Graph, drop: Work
    }
    /// A call of CUDA's driver or runtime.
    Call = 16, "call" {
        op: Name, lane: Thread, correlation: Call, value: Result, drop: Calls
    }
    /// Time in which a thread was held up. Its `op` is an [`Overhead`](crate::codes::Overhead).
    Overhead = 17, "overhead" {
        op: Code, lane: Thread, correlation: CallIfAny, value: Unused, drop: Calls
    }
    /// A sensor's reading at one moment.
    Sample = 18, "sample" {
        op: Metric, lane: MetricScope, correlation: Unused, value: Reading, drop: Samples
    }
    /// A hardware counter's total or average from `start` to `end`.
    CounterSample = 19, "counter sample" {
        op: Counter, lane: Device, correlation: Unused, value: Reading, drop: Samples
    }
    /// A call told a stream to record a CUDA event after its earlier work. The times are the
    /// call's.
    EventRecord = 20, "event record" {
        op: Code, lane: Stream, correlation: Call, value: CudaEvent, drop: Calls
    }
    /// A call told a stream to wait for the latest record of a CUDA event. The times are the
    /// call's.
    StreamWait = 21, "stream wait" {
        op: Code, lane: Stream, correlation: Call, value: CudaEvent, drop: Calls
    }
    /// A time in which every sample of a thread had the same stack and
    /// [`HostActivity`](crate::stack::HostActivity), which is its `op`.
    HostSample = 22, "host sample" {
        op: Code, lane: Thread, correlation: Unused, value: Samples, drop: Calls
    }
    /// The driver moved pages of managed memory, with hardly a pause. Its `op` is a
    /// [`Move`](crate::memory::Move).
    Migration = 23, "migration" {
        op: Code, lane: Memory, correlation: Unused, value: Bytes, drop: Calls
    }
    /// The driver served the GPU's faults on managed memory, with hardly a pause.
    PageFaults = 24, "page faults" {
        op: Code, lane: Memory, correlation: Unused, value: Faults, drop: Calls
    }
    /// A block of memory was allocated. Its `op` is its [`Heap`](crate::memory::Heap).
    Allocation = 25, "allocation" {
        op: Code, lane: Memory, correlation: Unused, value: Bytes, drop: Calls
    }
    /// Such a block was freed. The event has the stack that allocated it.
    Release = 26, "release" {
        op: Code, lane: Memory, correlation: Unused, value: Bytes, drop: Calls
    }
    /// A range that has ended. Its lane is the thread that began it.
    Range = 32, "range" {
        op: Label, lane: Thread, correlation: Range, value: Nesting, drop: Ranges
    }
    /// A range that was still open at `end`. A `Range` of the same process, id and start replaces
    /// it.
    OpenRange = 33, "open range" {
        op: Label, lane: Thread, correlation: Range, value: Nesting, drop: Ranges
    }
    /// A moment with a label.
    Mark = 34, "mark" {
        op: Label, lane: Thread, correlation: Unused, value: Unused, drop: Ranges
    }
}

impl KindInfo {
    /// What the format promises about a kind by the range of its code alone.
    const fn of_unknown(code: u8) -> KindInfo {
        let op = match code {
            12..=16 | 48..64 => OpField::Name,
            32..48 => OpField::Label,
            _ => OpField::Code,
        };
        let mut info = KindInfo {
            name: "unknown",
            op,
            lane: LaneField::Unknown,
            correlation: CorrelationField::Unused,
            value: ValueField::Unused,
            drop_class: DropClass::Calls,
        };
        if code < 16 {
            info.lane = LaneField::Stream;
            info.correlation = CorrelationField::Call;
            info.drop_class = DropClass::Work;
        } else if matches!(op, OpField::Label) {
            info.drop_class = DropClass::Ranges;
        }
        info
    }
}

impl Kind {
    /// What reports call the kind.
    pub const fn name(self) -> &'static str {
        self.info().name
    }

    /// Whether an event of this kind keeps its device busy.
    #[inline]
    pub const fn is_gpu_work(self) -> bool {
        matches!(self.info().drop_class, DropClass::Work)
    }

    /// Whether `op` is the id of a definition: a shape or a name.
    #[inline]
    pub const fn is_defined(self) -> bool {
        matches!(self.info().op, OpField::Shape | OpField::Name)
    }

    /// Whether `op` is an index into the labels of the event's batch.
    #[inline]
    pub const fn is_labelled(self) -> bool {
        matches!(self.info().op, OpField::Label)
    }
}

/// The kind of code 0, as a field that a stream leaves out reads.
impl Default for Kind {
    fn default() -> Self {
        Kind::from_code(0)
    }
}

/// Kinds are hashed once for each event, and a derived hash would take a whole word for the
/// variant.
impl Hash for Kind {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u8(self.code());
    }
}

impl From<u8> for Kind {
    #[inline]
    fn from(code: u8) -> Self {
        Kind::from_code(code)
    }
}

impl From<Kind> for u8 {
    #[inline]
    fn from(kind: Kind) -> Self {
        kind.code()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_comes_back() {
        for code in 0..=u8::MAX {
            assert_eq!(Kind::from_code(code).code(), code);
        }
    }

    #[test]
    fn each_code_is_in_the_range_that_tells_an_older_reader_the_truth() {
        // Every release knows the kernel, whose `op` is a shape.
        for &kind in Kind::KNOWN.iter().filter(|&&kind| kind != Kind::Kernel) {
            let as_unknown = Kind::Unknown(kind.code());
            assert_eq!(kind.is_gpu_work(), as_unknown.is_gpu_work(), "{kind:?}");
            assert_eq!(kind.is_defined(), as_unknown.is_defined(), "{kind:?}");
            assert_eq!(kind.is_labelled(), as_unknown.is_labelled(), "{kind:?}");
        }
    }
}
