//! The record of what a kernel's warps were doing when the GPU sampled them. It is metadata, like
//! the exact [`Counts`](crate::counters::Counts).

use serde::{Deserialize, Serialize};

use crate::ProcessId;
use crate::list::List;
use crate::open_enum::codes;

/// The most spots that a writer gives a kernel. It keeps those with the most samples.
pub const MAX_SPOTS: usize = 256;

/// The most places that a writer gives a kernel.
pub const MAX_PLACES: usize = 512;

/// The most files that a writer gives a kernel.
pub const MAX_FILES: usize = 32;

/// The most bytes in the path of such a file.
pub const MAX_PATH_BYTES: usize = 1024;

/// The samples of one kernel in one process so far. A later record for both replaces it.
///
/// An empty record of process 0 says that the recording was asked for stalls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stalls<S> {
    pub process: ProcessId,
    /// The [`name_hash`](crate::counters::name_hash) of the kernel.
    pub kernel: u64,
    /// How many samples found a warp in each state.
    pub reasons: List<(StallReason, u64)>,
    /// Whether the kernel's code was at hand.
    pub code: Code,
    /// The most bytes that one instruction loads from global memory for one thread.
    pub load_bytes: u8,
    /// The same for a store.
    pub store_bytes: u8,
    pub files: List<S>,
    /// The source lines that `spots` refer to. They are numbered from 1, and 0 stands for none.
    pub places: List<Place>,
    /// Where in the code the samples fell. Those with the fewest samples may be left out.
    pub spots: List<Spot>,
}

impl<S> Stalls<S> {
    /// Whether the lists are no longer than a writer makes them.
    pub fn is_within_limits(&self) -> bool {
        self.reasons.len() <= usize::from(u8::MAX)
            && self.files.len() <= MAX_FILES
            && self.places.len() <= MAX_PLACES
            && self.spots.len() <= MAX_SPOTS
    }
}

/// A line of a kernel's source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The file's position among the record's files, from 0.
    pub file: u32,
    pub line: u32,
    /// The number of the place at which this line's function was inlined. It is an earlier one.
    pub caller: u32,
}

/// The instructions of one operation on one line.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Instructions {
    /// The number of the place.
    pub place: u32,
    pub operation: Operation,
}

/// The samples that found a warp at the same instructions for the same reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spot {
    /// What the warp was to run next.
    pub at: Instructions,
    pub reason: StallReason,
    /// The earlier instruction that it waited for, such as the load of a value that it uses.
    pub awaited: Option<Instructions>,
    pub samples: u64,
}

codes! {
    /// What a sampled warp was doing. The names are NVIDIA's.
    StallReason(u8) {
        SELECTED = 1 "selected",
        NOT_SELECTED = 2 "not_selected",
        LONG_SCOREBOARD = 3 "long_scoreboard",
        SHORT_SCOREBOARD = 4 "short_scoreboard",
        WAIT = 5 "wait",
        BARRIER = 6 "barrier",
        MEMBAR = 7 "membar",
        DRAIN = 8 "drain",
        LG_THROTTLE = 9 "lg_throttle",
        MIO_THROTTLE = 10 "mio_throttle",
        TEX_THROTTLE = 11 "tex_throttle",
        MATH_PIPE_THROTTLE = 12 "math_pipe_throttle",
        BRANCH_RESOLVING = 13 "branch_resolving",
        NO_INSTRUCTIONS = 14 "no_instructions",
        IMC_MISS = 15 "imc_miss",
        DISPATCH_STALL = 16 "dispatch_stall",
        SLEEPING = 17 "sleeping",
        WARPGROUP_ARRIVE = 18 "warpgroup_arrive",
        MISC = 19 "misc",
    }
}

impl StallReason {
    /// The reason with this name. Any that is not known counts as [`MISC`](Self::MISC).
    pub fn named(name: &str) -> Self {
        let mut known = (1..Self::MISC.0).map(StallReason);
        known
            .find(|reason| reason.name() == name)
            .unwrap_or(Self::MISC)
    }
}

codes! {
    /// What an instruction does.
    Operation(u8) {
        OTHER = 0 "other",
        GLOBAL_LOAD = 1 "global load",
        GLOBAL_STORE = 2 "global store",
        GLOBAL_ATOMIC = 3 "global atomic",
        SHARED_LOAD = 4 "shared load",
        SHARED_STORE = 5 "shared store",
        SHARED_ATOMIC = 6 "shared atomic",
        LOCAL_LOAD = 7 "local load",
        LOCAL_STORE = 8 "local store",
        DOUBLE = 9 "double-precision arithmetic",
        DOUBLE_CONVERSION = 10 "conversion between float and double",
        BARRIER = 11 "barrier",
    }
}

codes! {
    /// What was known of a kernel's code. The names say why it has no lines.
    Code(u8) {
        UNSEEN = 0 "its code was loaded before the recording began, or is too large to keep",
        WITHOUT_LINES = 1 "it was compiled without -lineinfo",
        WITH_LINES = 2 "its samples fell on code without a line",
    }
}
