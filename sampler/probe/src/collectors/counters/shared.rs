//! The state that the program's threads, the worker and the control thread share.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use wire::codes::Level;

use super::gate::Gate;
use super::jobs::WorkerHandle;
use super::schedule::Schedule;
use super::stalls::StallSampler;
use crate::outbox::Outbox;
use crate::system::Monitor;

pub struct SharedCounters {
    pub outbox: &'static Outbox,
    pub state: Monitor<CounterState>,
    pub stalls: StallSampler,
    /// The id of the latest worker thread, or 0.
    pub worker_thread: AtomicU32,
    is_on: AtomicBool,
}

#[derive(Default)]
pub struct CounterState {
    /// The worker, from the start of a recording until it has let go of CUPTI.
    pub worker: Option<WorkerHandle>,
    pub gate: Gate,
    pub schedule: Schedule,
    pub last_warning: String,
}

impl SharedCounters {
    pub fn new(outbox: &'static Outbox) -> Self {
        SharedCounters {
            outbox,
            state: Monitor::default(),
            stalls: StallSampler::new(outbox),
            worker_thread: AtomicU32::new(0),
            is_on: AtomicBool::new(false),
        }
    }

    /// Whether a recording with counters is under way.
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn set_on(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    /// With the gate closed, waits for the calls that have passed it, and says whether they have
    /// all returned.
    pub fn await_other_threads(&self, timeout: Duration) -> bool {
        let state = self
            .state
            .wait_timeout_while(timeout, |state| state.gate.has_calls_under_way());
        !state.gate.has_calls_under_way()
    }

    /// With the gate closed, says whether the work of each sampled context has ended in time.
    pub fn drain_sampled(&self, worker: &WorkerHandle, timeout: Duration) -> bool {
        let contexts = self.state.lock().schedule.sampled_contexts();
        contexts
            .into_iter()
            .all(|context| worker.drain(context, timeout))
    }

    /// Tells the user why counters cannot be read, unless that was the last reason too.
    pub fn warn(&self, reason: &str) {
        let last_reason = std::mem::replace(&mut self.state.lock().last_warning, reason.to_owned());
        if last_reason != reason {
            self.outbox.note(
                Level::WARNING,
                &format!("counters cannot be read: {reason}"),
            );
        }
    }
}
