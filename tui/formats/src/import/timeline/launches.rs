//! Compares a file's GPU work with its launch calls, to find work that lies before its call and
//! calls without work.

use rustc_hash::FxHashMap;
use wire::codes::{CallRole, HoleCause};
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::{Span, Unreported};
use wire::record::Hole;
use wire::{Event, ProcessId};

use super::event::StagedEvent;
use crate::limits;

/// When each call began. Fill it, [`sort`](Self::sort) it, and then ask.
#[derive(Default)]
pub struct CallStarts {
    calls: Vec<CallStart>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CallStart {
    key: CallKey,
    start: i64,
}

/// What a call has in common with the work that it launched.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CallKey {
    correlation: u32,
    process: ProcessId,
}

impl CallKey {
    fn of(event: &StagedEvent) -> Self {
        CallKey {
            process: event.process,
            correlation: event.correlation,
        }
    }
}

impl CallStarts {
    pub fn add(&mut self, call: &StagedEvent) {
        if call.correlation != 0 && self.calls.len() < limits::CHECKED_CALLS {
            self.calls.push(CallStart {
                key: CallKey::of(call),
                start: call.start,
            });
        }
    }

    pub fn sort(&mut self) {
        self.calls.sort_unstable();
        // Ids may repeat, and the first call with each counts.
        self.calls.dedup_by(|later, first| later.key == first.key);
    }

    /// The processes that have a call with the work's id, early enough to have launched it.
    pub fn possible_callers(&self, work: &StagedEvent) -> impl Iterator<Item = ProcessId> {
        let correlation = work.correlation;
        let latest_start = work.start.saturating_add_unsigned(CLOCK_SKEW_NS);
        let first = self
            .calls
            .partition_point(|call| call.key.correlation < correlation);
        self.calls[first..]
            .iter()
            .take_while(move |call| call.key.correlation == correlation)
            .filter(move |call| call.start <= latest_start)
            .map(|call| call.key.process)
    }

    /// Whether the work starts further ahead of its call than the skew between clocks could
    /// explain.
    pub fn is_well_before_its_call(&self, work: &StagedEvent) -> bool {
        let key = CallKey::of(work);
        let first = self
            .calls
            .get(self.calls.partition_point(|call| call.key < key));
        first.is_some_and(|call| {
            call.key == key && work.start.saturating_add_unsigned(CLOCK_SKEW_NS) < call.start
        })
    }
}

/// Finds the spans in which work was launched and waited for, but is not in the file.
#[derive(Default)]
pub struct UnreportedWork {
    by_process: FxHashMap<ProcessId, Unreported>,
    was_found: bool,
}

impl UnreportedWork {
    /// Includes a process in the search. All its work must have correlation ids.
    pub fn watch(&mut self, process: ProcessId, known_holes: impl Iterator<Item = Span>) {
        let unreported = self.by_process.entry(process).or_default();
        for hole in known_holes {
            unreported.excuse(hole);
        }
    }

    /// Takes the events in order of start. Only a call has a `role`.
    pub fn add(&mut self, process: ProcessId, event: &Event, role: Option<CallRole>) {
        let Some(unreported) = self.by_process.get_mut(&process) else {
            return;
        };
        if event.kind.is_gpu_work() {
            unreported.add_work(event);
        } else if let Some(role) = role {
            // Without an id, nothing could show a launch's work.
            let is_launch = matches!(role, CallRole::Launch | CallRole::GraphLaunch);
            if !is_launch || event.correlation != 0 {
                unreported.add_call(event, role);
            }
        }
    }

    /// The new holes that are certain once all events that start before `complete_ns` have been
    /// added.
    pub fn holes_before(&mut self, complete_ns: u64) -> Vec<Hole> {
        self.take_holes(|unreported| unreported.settle(complete_ns))
    }

    /// The rest of the holes, once all events have been added.
    pub fn remaining_holes(&mut self) -> Vec<Hole> {
        self.take_holes(Unreported::finish)
    }

    /// Whether any hole has been given out.
    pub fn was_found(&self) -> bool {
        self.was_found
    }

    fn take_holes(
        &mut self,
        mut take_spans: impl FnMut(&mut Unreported) -> Vec<Span>,
    ) -> Vec<Hole> {
        let mut holes = Vec::new();
        for (&process, unreported) in &mut self.by_process {
            for Span { start, end } in take_spans(unreported) {
                holes.push(Hole {
                    process,
                    start_ns: start,
                    end_ns: end,
                    cause: HoleCause::UNREPORTED,
                    events: 0,
                });
            }
        }
        holes.sort_by_key(|hole| (hole.process, hole.start_ns));
        self.was_found |= !holes.is_empty();
        holes
    }
}
