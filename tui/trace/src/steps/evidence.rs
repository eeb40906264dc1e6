//! The sums in which a loop shows.

use std::collections::BTreeMap;

pub(crate) use loops::Owner;
use rustc_hash::FxHashMap;
use wire::ProcessId;
use wire::measure::{Span, Total};

use crate::tracks::ranges::table::Ranges;
use crate::tracks::work::totals::{WorkKey, WorkTotals};

/// The sums of the window in which steps are looked for.
#[derive(Clone, Copy)]
pub(crate) struct LoopEvidence<'a> {
    pub span: Span,
    /// The part of `span` that does not lie between turns.
    pub recorded_ns: u64,
    /// How many pauses between turns cut the loop.
    pub interruptions: u64,
    /// Whether some of the work came only as totals.
    pub lacks_work: bool,
    /// Whether work can be charged to the ranges that launched it.
    pub has_launches: bool,
    pub work: &'a FxHashMap<WorkKey, WorkTotals>,
    pub ranges: &'a Ranges,
}

impl LoopEvidence<'_> {
    /// Of the `wanted` processes, the one with the most GPU events on one device.
    pub(super) fn main_owner(&self, wanted: impl Fn(ProcessId) -> bool) -> Option<Owner> {
        let mut events = BTreeMap::<Owner, u64>::new();
        for (key, work) in self.work.iter().filter(|(key, _)| wanted(key.process)) {
            let owner = Owner {
                process: key.process,
                device: key.device,
            };
            *events.entry(owner).or_default() += work.durations.count();
        }
        events
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map(|(owner, _)| owner)
    }

    /// The sum of the durations of all work.
    pub(super) fn gpu_ns(&self) -> u64 {
        let times = self.work.values().map(|work| work.durations.total_ns());
        times.total()
    }

    /// The span with its last instant, at which work without duration may start.
    pub(super) fn window(&self) -> Span {
        Span::new(self.span.start, self.span.end + 1)
    }
}
