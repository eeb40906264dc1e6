//! GPU work that was left out because its times are wrong, and the time in which it must really have run.

use rustc_hash::FxHashMap;
use wire::codes::HoleCause;
use wire::record::Hole;
use wire::{Event, Kind, ProcessId};

use crate::limits;

/// For one process. Such work lies before its call, so it has been added by the time that its call is followed.
#[derive(Default)]
pub struct Misplaced {
    /// How much there is with each correlation id.
    by_call: FxHashMap<u32, u64>,
    /// How much no hole has counted yet.
    uncounted: u64,
    /// From the return of a call whose work is missing, with the id of the latest such call.
    open: Option<(Hole, u32)>,
}

impl Misplaced {
    pub fn add(&mut self, correlation: u32) {
        self.uncounted += 1;
        if correlation != 0 && self.by_call.len() < limits::CHECKED_CALLS {
            *self.by_call.entry(correlation).or_default() += 1;
        }
    }

    /// Takes the process's events in order of start. A hole ends where work that was launched later begins.
    pub fn follow(&mut self, process: ProcessId, event: &Event) -> Option<Hole> {
        if event.kind == Kind::Call
            && let Some(events) = self.by_call.remove(&event.correlation)
        {
            let first = Hole { process, start_ns: event.end, end_ns: event.end, cause: HoleCause::UNTIMED, events: 0 };
            let hole = self.open.map_or(first, |(hole, _)| hole);
            self.open = Some((Hole { events: hole.events + events, ..hole }, event.correlation));
            self.uncounted -= events;
        }
        let is_later_work = |id: u32| event.kind.is_gpu_work() && event.correlation.wrapping_sub(id) as i32 > 0;
        let (hole, _) = self.open.take_if(|&mut (_, id)| is_later_work(id))?;
        Some(Hole { end_ns: event.start.max(hole.start_ns), ..hole })
    }

    /// The hole that reaches the file's end, and one without a length for the work whose calls are not known.
    pub fn finish(&self, process: ProcessId, end_ns: u64) -> impl Iterator<Item = Hole> {
        let rest = Hole { process, start_ns: end_ns, end_ns, cause: HoleCause::UNTIMED, events: self.uncounted };
        self.open.map(|(hole, _)| Hole { end_ns, ..hole }).into_iter().chain((rest.events > 0).then_some(rest))
    }
}
