//! Holds a file's GPU work against its launch calls: work that lies before its call, and calls that have no work.

use rustc_hash::FxHashMap;
use wire::codes::{CallRole, HoleCause};
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::{Span, Unreported};
use wire::record::Hole;
use wire::{Event, Kind, ProcessId};

use super::Staged;
use crate::limits;

/// When each call began, by process and correlation id. Fill it, [`sort`](Self::sort) it, and then ask.
#[derive(Default)]
pub struct CallStarts(Vec<(ProcessId, u32, i64)>);

impl CallStarts {
    pub fn add(&mut self, call: &Staged) {
        if call.correlation != 0 && self.0.len() < limits::CHECKED_CALLS {
            self.0.push((call.process, call.correlation, call.start));
        }
    }

    pub fn sort(&mut self) {
        self.0.sort_unstable();
    }

    /// Ids may repeat, so the first call counts.
    pub fn is_well_before_its_call(&self, work: &Staged) -> bool {
        let key = (work.process, work.correlation);
        let first = self.0.get(self.0.partition_point(|&(process, id, _)| (process, id) < key));
        first.is_some_and(|&(process, id, start)| {
            (process, id) == key && work.start.saturating_add_unsigned(CLOCK_SKEW_NS) < start
        })
    }
}

/// Follows the processes whose work all has correlation ids. Events come in order of their start.
pub struct Launches {
    by_process: FxHashMap<ProcessId, Unreported>,
    pub has_found: bool,
}

impl Launches {
    /// Each process comes with the spans that it is known to lack.
    pub fn new(processes: impl Iterator<Item = (ProcessId, Vec<Span>)>) -> Self {
        let watch = |(process, holes): (ProcessId, Vec<Span>)| {
            let mut unreported = Unreported::default();
            holes.into_iter().for_each(|hole| unreported.excuse(hole));
            (process, unreported)
        };
        Launches { by_process: processes.map(watch).collect(), has_found: false }
    }

    pub fn add(&mut self, process: ProcessId, event: &Event, role: Option<CallRole>) {
        let Some(unreported) = self.by_process.get_mut(&process) else { return };
        let is_launch = matches!(role, Some(CallRole::Launch | CallRole::GraphLaunch));
        match role {
            _ if event.kind.is_gpu_work() => unreported.add_work(event),
            // Without an id, nothing could show a launch's work.
            Some(role) if event.kind == Kind::Call && !(is_launch && event.correlation == 0) => {
                unreported.add_call(event, role);
            }
            _ => {}
        }
    }

    /// All events that start before `complete_ns` have been added. `None` says that all have.
    pub fn holes(&mut self, complete_ns: Option<u64>) -> Vec<Hole> {
        let mut holes = Vec::new();
        for (&process, unreported) in &mut self.by_process {
            let spans = match complete_ns {
                Some(complete_ns) => unreported.settle(complete_ns),
                None => unreported.finish(),
            };
            let cause = HoleCause::UNREPORTED;
            holes.extend(spans.iter().map(|it| Hole { process, start_ns: it.start, end_ns: it.end, cause, events: 0 }));
        }
        holes.sort_by_key(|hole| (hole.process, hole.start_ns));
        self.has_found |= !holes.is_empty();
        holes
    }
}
