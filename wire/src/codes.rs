//! Enumerations. They travel as integers, and a reader keeps a value that it has no name for.

pub use crate::calls::{CallClass, CallRole};
use crate::open_enum::codes;

codes! {
    /// Where a copy goes. The numbers are CUPTI's.
    Direction(u8) {
        HOST_TO_DEVICE = 1 "host to device",
        DEVICE_TO_HOST = 2 "device to host",
        HOST_TO_ARRAY = 3 "host to array",
        ARRAY_TO_HOST = 4 "array to host",
        ARRAY_TO_ARRAY = 5 "array to array",
        ARRAY_TO_DEVICE = 6 "array to device",
        DEVICE_TO_ARRAY = 7 "device to array",
        DEVICE_TO_DEVICE = 8 "device to device",
        HOST_TO_HOST = 9 "host to host",
        PEER_TO_PEER = 10 "peer to peer",
    }
}

codes! {
    /// The memory at one end of a copy. The numbers are CUPTI's.
    Memory(u8) {
        PAGEABLE = 1 "pageable",
        PINNED = 2 "pinned",
        DEVICE = 3 "device",
        ARRAY = 4 "array",
        MANAGED = 5 "managed",
        DEVICE_STATIC = 6 "device static",
        MANAGED_STATIC = 7 "managed static",
    }
}

/// What a copy's `op` holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    pub direction: Direction,
    pub source: Memory,
    pub destination: Memory,
}

impl Route {
    pub const fn from_op(op: u32) -> Self {
        let [direction, source, destination, _] = op.to_le_bytes();
        Route {
            direction: Direction(direction),
            source: Memory(source),
            destination: Memory(destination),
        }
    }

    pub const fn to_op(self) -> u32 {
        u32::from_le_bytes([self.direction.0, self.source.0, self.destination.0, 0])
    }
}

codes! {
    /// What an overhead event's `op` holds. Values from 16 to 63 are the profiler's stalls, the
    /// rest the program's own.
    Overhead(u32) {
        JIT = 1 "just-in-time compilation",
        MODULE_LOAD = 2 "module load",
        FUNCTION_LOAD = 3 "lazy function load",
        COMMAND_BUFFER_FULL = 4 "command buffer full",
        /// A function that a stream or a graph runs on the host, and waits for.
        HOST_FUNCTION = 5 "host function",
        FLUSH = 16 "profiler: flush",
        INSTRUMENTATION = 17 "profiler: instrumentation",
        RESOURCE = 18 "profiler: resources",
        BUFFER_REQUEST = 19 "profiler: buffer request",
        COUNTERS = 20 "profiler: reading counters",
    }
}

impl Overhead {
    /// Whether the thread would not have been held up without the profiler.
    pub const fn is_profiler(self) -> bool {
        matches!(self.0, 16..64)
    }

    /// Translates CUPTI's overhead kind, which other tools' files carry too.
    pub const fn from_cupti(kind: u32) -> Self {
        match (kind >> 16, kind & 0xffff) {
            (0, 1) => Self::JIT,
            (1, 0) => Self::FLUSH,
            (2, 0) => Self::INSTRUMENTATION,
            (3, 0) => Self::RESOURCE,
            (4, 0) => Self::MODULE_LOAD,
            (5, 0) => Self::FUNCTION_LOAD,
            (6, 0) => Self::COMMAND_BUFFER_FULL,
            (7, 0) => Self::BUFFER_REQUEST,
            _ => Self(0),
        }
    }
}

codes! {
    /// Why a span lacks events. Values from 10 to 47 are reductions, of which 11 to 31 leave GPU
    /// work in.
    HoleCause(u32) {
        CUPTI_DROPPED = 1 "CUPTI dropped records",
        UNTIMED = 2 "records came without usable times",
        PROBE_QUEUE = 3 "the sampler did not keep up with the program",
        SLOW_OUTPUT = 4 "the output was too slow",
        DISK_FULL = 5 "the disk was full",
        NOT_RECORDED = 6 "not recorded",
        /// Frames were lost. A reader infers this from checkpoints, and only a program that
        /// rewrites a trace writes it.
        DAMAGE = 7 "frames are damaged or missing",
        /// A process or stream ended without a last flush. A reader infers this too.
        TAIL = 8 "the last records never arrived",
        CLOCK_STEP = 9 "the wall clock was stepped",
        /// `Totals` count the GPU work, and an `Outline` tells how busy the device was.
        TOTALS_ONLY = 10 "the link had room for totals only",
        NO_CALLS = 11 "the link had no room for calls",
        NO_RANGES = 12 "the link had no room for ranges",
        FEWER_SAMPLES = 13 "the link had room for only some samples",
        /// The tables of memory are whole all the same.
        NO_ALLOCATIONS = 14 "there was no room for every allocation",
        UNREPORTED = 48 "GPU work was launched and waited for, but not reported",
    }
}

impl HoleCause {
    /// Whether a link left the events out to keep within its budget. They are not counted as lost.
    pub const fn is_reduction(self) -> bool {
        matches!(self.0, 10..48)
    }

    /// Whether a link left calls out there.
    pub const fn hides_calls(self) -> bool {
        matches!(self, Self::TOTALS_ONLY | Self::NO_CALLS)
    }

    /// Whether events of GPU work may be among those missing.
    pub const fn hides_gpu_work(self) -> bool {
        !matches!(self.0, 11..32)
    }
}

codes! {
    /// What set a snapshot off.
    TriggerKind(u8) {
        REQUEST = 1 "request",
        CRASH = 2 "crash",
        RANGE = 3 "slow range",
        PERIOD = 4 "late kernel",
        GAP = 5 "gap",
        METRIC = 6 "metric",
        OUT_OF_MEMORY = 7 "out of memory",
    }
}

codes! {
    /// How much a note matters.
    Level(u8) {
        INFO = 0 "note",
        /// Something the user asked for is missing from the trace.
        WARNING = 1 "warning",
    }
}

codes! {
    /// What the `lane` of a metric's samples means.
    Scope(u8) {
        /// The lane means nothing, as the metric is one series.
        SINGLE = 0 "single",
        /// The pid, as the sampler sees it.
        PER_PID = 1 "per pid",
        /// A thread of the block's process.
        PER_THREAD = 2 "per thread",
    }
}
