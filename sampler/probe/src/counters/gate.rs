//! What happens on the program's threads. While one launch is measured, the others wait at a gate: the profiler
//! counts whichever kernel comes next, and cannot start during a graph capture.

use std::cell::Cell;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::counters::{Call, Launch, Listener, Purpose};
use cupti::driver::Context;
use wire::block::RowBlock;
use wire::codes::Overhead;
use wire::counters::SkipReason;
use wire::{Event, Kind};

use super::schedule::Ticket;
use super::worker::Worker;
use super::{Counters, State};
use crate::outbox::Parcel;
use crate::probe::Probe;
use crate::system::lock;
use crate::threads;

/// For earlier work to finish. It may be waiting for the very launch that we hold up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// For launches that other threads have begun.
const OTHERS_TIMEOUT: Duration = Duration::from_millis(200);
/// For the profiler to get ready, which the first time can take seconds on a small board.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// For the measured kernel, which may be waiting for the program, and likewise at the gate.
const KERNEL_TIMEOUT: Duration = Duration::from_secs(5);
/// For all of those.
const PASS_TIMEOUT: Duration = Duration::from_secs(28);

/// The token of a call that passed the gate. That of a measured one is the time at which it was held up.
const PASSED: u64 = 1;
const IGNORED: u64 = 0;

/// CUDA's results for a `cuStreamEndCapture` after which the capture goes on.
const CAPTURE_GOES_ON: [u32; 2] = [904, 908];

thread_local! {
    /// The shape that this thread launched last.
    static PREVIOUS: Cell<u32> = const { Cell::new(u32::MAX) };
}

#[derive(Default)]
pub struct Gate {
    is_closed: bool,
    /// A thread grew tired of waiting, so until it opens the gate holds no launch.
    was_forced: bool,
    /// Likewise for captures.
    is_stuck: bool,
    /// Launches that have passed and not yet returned.
    passing: u32,
    /// The streams on which a capture was begun.
    captures: Vec<usize>,
}

impl Gate {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn was_forced(&self) -> bool {
        self.was_forced
    }

    /// Closes the gate for the worker's own purposes, if nothing is going on.
    pub fn close_if_quiet(&mut self) -> bool {
        let is_quiet = !self.is_closed && self.passing == 0 && self.captures.is_empty();
        self.is_closed |= is_quiet;
        is_quiet
    }

    pub fn open(&mut self) {
        (self.is_closed, self.was_forced, self.is_stuck) = (false, false, false);
    }
}

impl Probe {
    fn mark_stall(&self, start: u64, correlation: u32) {
        let (op, lane, end) = (Overhead::COUNTERS.0, threads::current_id(), monotonic_ns());
        let (mut rows, mut parcel) = (RowBlock::<128>::new(wire::ProcessId::NODE), Parcel::default());
        if rows.push(&Event { kind: Kind::Overhead, start, end, op, lane, correlation, ..Event::default() }) {
            parcel.take_rows(&mut rows);
            self.outbox.offer(parcel);
        }
    }
}

impl Listener for Probe {
    fn enter(&self, call: &Call<'_>) -> u64 {
        let counters = &self.counters;
        if !self.is_this_process() || super::worker::is_current_thread() {
            return IGNORED;
        }
        let mut state = counters.pass_gate(self, call);
        match &call.purpose {
            Purpose::Launch(launch) if counters.is_on.load(Relaxed) => {
                let (now, is_capturing) = (monotonic_ns(), !state.gate.captures.is_empty());
                let (site, shape) = state.schedule.saw_launch(call, launch, PREVIOUS.get(), now);
                PREVIOUS.set(shape);
                if let Some(site) = site.filter(|_| is_capturing) {
                    state.schedule.pass_over(site, SkipReason::CAPTURED);
                } else if let Some(site) = site.filter(|_| !state.gate.is_closed)
                    && state.worker.as_ref().is_some_and(Worker::is_idle)
                    && let Some(ticket) = state.schedule.choose(site, now)
                    && let Some(worker) = state.worker.clone()
                {
                    state.gate.is_closed = true;
                    drop(state);
                    return counters.hold_up(self, &worker, call, launch, ticket, now);
                }
            }
            Purpose::BeginCapture(stream) => state.gate.captures.push(*stream),
            _ => {}
        }
        state.gate.passing += 1;
        PASSED
    }

    fn leave(&self, call: &Call<'_>, token: u64, status: u32) {
        if token == IGNORED || !self.is_this_process() {
            return;
        }
        let mut state = lock(&self.counters.state);
        if token != PASSED {
            let worker = state.worker.clone();
            drop(state);
            worker.inspect(|worker| worker.end_pass(status == 0, KERNEL_TIMEOUT));
            return self.mark_stall(token, call.correlation);
        }
        let gate = &mut state.gate;
        let ended = match call.purpose {
            Purpose::BeginCapture(stream) if status != 0 => Some(stream),
            Purpose::EndCapture(stream) if !CAPTURE_GOES_ON.contains(&status) => Some(stream),
            _ => None,
        };
        if let Some(index) = ended.and_then(|stream| gate.captures.iter().position(|open| *open == stream)) {
            gate.captures.swap_remove(index);
        }
        gate.passing = gate.passing.saturating_sub(1);
        if gate.is_closed {
            self.counters.changed.notify_all();
        }
    }

    fn context_is_ending(&self, context: Context) {
        let worker = self.is_this_process().then(|| lock(&self.counters.state).worker.clone()).flatten();
        worker.inspect(|worker| worker.forget(context, KERNEL_TIMEOUT));
    }
}

impl Counters {
    /// A launch that forces its way only spoils a pass, but a capture would be broken. So that outwaits the whole pass.
    fn pass_gate(&self, probe: &Probe, call: &Call<'_>) -> MutexGuard<'_, State> {
        let begins_capture = matches!(call.purpose, Purpose::BeginCapture(_));
        let patience = if begins_capture { PASS_TIMEOUT } else { KERNEL_TIMEOUT };
        let must_wait = |State { gate, .. }: &mut State| {
            gate.is_closed && !if begins_capture { gate.is_stuck } else { gate.was_forced }
        };
        let mut state = lock(&self.state);
        if must_wait(&mut state) {
            drop(state);
            let start = monotonic_ns();
            state = self.wait(patience, must_wait);
            state.gate.was_forced = state.gate.is_closed;
            state.gate.is_stuck |= state.gate.is_closed && begins_capture;
            probe.mark_stall(start, call.correlation);
        }
        state
    }

    /// With the gate closed, gets the profiler ready for this launch. Returns the call's token.
    fn hold_up(
        &self,
        probe: &Probe,
        worker: &Worker,
        call: &Call<'_>,
        launch: &Launch<'_>,
        ticket: Ticket,
        now: u64,
    ) -> u64 {
        let site = ticket.site;
        let is_alone = self.wait(OTHERS_TIMEOUT, |state| state.gate.passing > 0).gate.passing == 0;
        let lack = if worker.cuda.is_capturing(launch.stream) {
            SkipReason::CAPTURED
        } else if !is_alone || !worker.drain(call.context, DRAIN_TIMEOUT) {
            lock(&self.state).schedule.back_off(now, monotonic_ns());
            SkipReason::GPU_NEVER_IDLE
        } else if worker.begin_pass(call.context, launch.function, ticket, BEGIN_TIMEOUT) {
            lock(&self.state).schedule.mark_measured(call.correlation);
            return now;
        } else {
            SkipReason::REFUSED
        };
        self.change(|state| {
            state.schedule.pass_over(site, lack);
            state.gate.open();
            state.gate.passing += 1;
        });
        probe.mark_stall(now, call.correlation);
        PASSED
    }
}
