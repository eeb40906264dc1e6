//! Leaves out GPU work that seems to start before the call that launched it.
//!
//! From 12.6 Update 2 to 13.0, CUPTI can give kernels times that look sound, but lie well before
//! their own launch. The records of a call's work come directly before or after the call's own.

use std::ops::Range;

use wire::limits::CLOCK_SKEW_NS;
use wire::{Event, Kind};

#[derive(Default)]
pub struct LaunchOrder {
    /// Work with one correlation id, whose call may come next.
    held: Vec<Event>,
    last_call: Option<Event>,
    /// The start of the call of each piece of work that was left out.
    mistimed: Vec<u64>,
}

impl LaunchOrder {
    /// Gives `keep` the events in their order, without the work that has wrong times.
    #[inline]
    pub fn take(&mut self, event: Event, mut keep: impl FnMut(Event)) {
        if event.kind.is_gpu_work() {
            if self
                .held
                .first()
                .is_some_and(|held| held.correlation != event.correlation)
            {
                self.finish(keep);
            }
            self.held.push(event);
            return;
        }
        if event.kind == Kind::Call {
            self.last_call = Some(event);
            self.finish(&mut keep);
        }
        keep(event);
    }

    /// Judges the work that is held, by the last call.
    #[inline]
    pub fn finish(&mut self, mut keep: impl FnMut(Event)) {
        for work in self.held.drain(..) {
            if let Some(call) = self.last_call
                && call.correlation == work.correlation
                && work.start.saturating_add(CLOCK_SKEW_NS) < call.start
            {
                self.mistimed.push(call.start);
            } else {
                keep(work);
            }
        }
    }

    /// How much of the work that was launched in `recording` has been left out since the last call.
    pub fn take_mistimed(&mut self, recording: Range<u64>) -> u64 {
        self.mistimed
            .drain(..)
            .filter(|launched_ns| recording.contains(launched_ns))
            .count() as u64
    }
}
