//! GPU work that was left out because its times are wrong, and the time in which it must really
//! have run.

use rustc_hash::FxHashMap;
use wire::codes::HoleCause;
use wire::record::Hole;
use wire::{Event, Kind, ProcessId};

use crate::limits;

/// The misplaced work of one process. It lies before its call, so it has been added by the time
/// that the call is met.
#[derive(Default)]
pub struct MisplacedWork {
    /// How many events there are with each correlation id.
    by_call: FxHashMap<u32, u64>,
    /// How many events no hole has counted yet.
    uncounted: u64,
    open: Option<OpenHole>,
}

/// A hole that began when a call whose work is missing returned, and whose end is not known yet.
#[derive(Clone, Copy)]
struct OpenHole {
    hole: Hole,
    /// The correlation id of the latest call whose work is missing.
    last_call: u32,
}

impl MisplacedWork {
    pub fn add(&mut self, correlation: u32) {
        self.uncounted += 1;
        if correlation != 0 && self.by_call.len() < limits::CHECKED_CALLS {
            *self.by_call.entry(correlation).or_default() += 1;
        }
    }

    /// Takes the process's events in order of start. Returns a hole when work that was launched
    /// later ends it.
    pub fn follow(&mut self, process: ProcessId, event: &Event) -> Option<Hole> {
        if event.kind == Kind::Call
            && let Some(events) = self.by_call.remove(&event.correlation)
        {
            let mut hole = self
                .open
                .map_or(empty_hole(process, event.end), |open| open.hole);
            hole.events += events;
            self.uncounted -= events;
            self.open = Some(OpenHole {
                hole,
                last_call: event.correlation,
            });
        }
        let open = self.open?;
        // Correlation ids wrap around.
        let was_launched_later = event.correlation.wrapping_sub(open.last_call) as i32 > 0;
        if !event.kind.is_gpu_work() || !was_launched_later {
            return None;
        }
        self.open = None;
        Some(Hole {
            end_ns: event.start.max(open.hole.start_ns),
            ..open.hole
        })
    }

    /// The hole that reaches the file's end, and one without a length for the work whose calls are
    /// not known.
    pub fn remaining_holes(&self, process: ProcessId, end_ns: u64) -> Vec<Hole> {
        let mut holes = Vec::new();
        if let Some(open) = self.open {
            holes.push(Hole {
                end_ns,
                ..open.hole
            });
        }
        if self.uncounted > 0 {
            holes.push(Hole {
                events: self.uncounted,
                ..empty_hole(process, end_ns)
            });
        }
        holes
    }
}

fn empty_hole(process: ProcessId, time_ns: u64) -> Hole {
    Hole {
        process,
        start_ns: time_ns,
        end_ns: time_ns,
        cause: HoleCause::UNTIMED,
        events: 0,
    }
}
