//! Holds GPU work against the call that launched it.
//!
//! From 12.6 Update 2 to 13.0, CUPTI can give kernels times that look sound, but lie well before their own launch. The
//! records of a call's work come directly before or after the call's own.

use std::ops::Range;

use wire::limits::CLOCK_SKEW_NS;
use wire::{Event, Kind};

#[derive(Default)]
pub struct OwnCalls {
    /// Work with one correlation id, whose call may come next.
    held: Vec<Event>,
    last_call: Option<Event>,
    /// The start of the call of each piece of work that was left out.
    mistimed: Vec<u64>,
}

impl OwnCalls {
    /// Gives `pass` the events in their order, without the work that has wrong times.
    #[inline]
    pub fn take(&mut self, event: Event, mut pass: impl FnMut(Event)) {
        if event.kind == Kind::Call {
            self.last_call = Some(event);
            self.finish(&mut pass);
        } else if event.kind.is_gpu_work() {
            if self.held.first().is_some_and(|held| held.correlation != event.correlation) {
                self.finish(pass);
            }
            return self.held.push(event);
        }
        pass(event);
    }

    #[inline]
    pub fn finish(&mut self, mut pass: impl FnMut(Event)) {
        for work in self.held.drain(..) {
            let own_call = self.last_call.filter(|call| call.correlation == work.correlation);
            match own_call.filter(|call| work.start.saturating_add(CLOCK_SKEW_NS) < call.start) {
                Some(call) => self.mistimed.push(call.start),
                None => pass(work),
            }
        }
    }

    /// How much of the work that was launched in `recording` has been left out since the last call.
    pub fn take_mistimed(&mut self, recording: Range<u64>) -> u64 {
        self.mistimed.drain(..).filter(|launched| recording.contains(launched)).count() as u64
    }
}
