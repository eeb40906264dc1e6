//! What a recording asks CUPTI for.

use crate::calls::Calls;
use crate::library::Cupti;

/// What is to be recorded beside GPU work and overhead.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// Says by its name whether a function's calls are to be recorded.
    pub calls: fn(&str) -> bool,
    /// Whether a run of a graph is to be one record, in place of its nodes. The program must have
    /// no graph yet: CUPTI 13.0 crashes on the next launch of one.
    pub whole_graphs: bool,
    /// Whether to record the CUDA events that streams record and wait for.
    pub stream_events: bool,
    /// Whether to record the driver's allocations.
    pub memory: bool,
}

/// All that the module of an activity needs to decide which of its kinds to turn on.
pub(crate) struct Request<'a> {
    pub cupti: &'a Cupti,
    pub calls: &'a Calls,
    pub wanted: Wanted,
    /// Whether the calls of CUDA's runtime are recorded as well as the driver's.
    pub records_runtime: bool,
}

impl Request<'_> {
    /// Turns these kinds on where CUPTI agrees. A kind that some release refuses must not cost the
    /// others.
    pub fn try_enable(&self, kinds: &[u32]) {
        for &kind in kinds {
            let _ = self.cupti.enable(kind);
        }
    }
}
