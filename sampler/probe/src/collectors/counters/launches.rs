//! What happens on the program's threads, before and after each launch and capture.

use std::cell::Cell;
use std::sync::MutexGuard;
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::counters::{Call, Launch, Listener, Purpose};
use cupti::driver::Context;
use wire::codes::Overhead;
use wire::counters::SkipReason;
use wire::{Event, Kind};

use super::jobs::WorkerHandle;
use super::pass::Ticket;
use super::shared::{CounterState, SharedCounters};
use super::turns::Switch;
use super::worker;
use crate::collectors::collector::Ending;
use crate::outbox::{EventBlock, Message};
use crate::process::Process;
use crate::system;

/// How long a launch waits for earlier work to finish. That work may be waiting for the very launch
/// that we hold up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a launch waits for the launches that other threads have begun.
const OTHER_THREADS_TIMEOUT: Duration = Duration::from_millis(200);

/// How long a launch waits for the profiler to get ready, which the first time can take seconds on
/// a small board.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a thread waits for the measured kernel, which may be waiting for the program. It is
/// also how long a launch waits at the gate.
const KERNEL_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that a whole pass can take: a little more than the four timeouts above together.
const PASS_TIMEOUT: Duration = Duration::from_secs(28);

/// The token of a call that the gate has not counted.
const IGNORED: u64 = 0;

/// The token of a call that passed the gate. The token of a measured launch is the time at which it
/// was held up.
const PASSED: u64 = 1;

/// CUDA's results for a `cuStreamEndCapture` after which the capture goes on.
const CAPTURE_GOES_ON: [u32; 2] = [904, 908];

thread_local! {
    /// The shape that this thread launched last.
    static PREVIOUS_SHAPE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Gets CUPTI's callbacks, and holds up the launches that the schedule chooses.
pub struct LaunchListener {
    pub shared: &'static SharedCounters,
    pub process: &'static Process,
}

/// A launch that has been chosen to be measured.
struct Measurement {
    worker: WorkerHandle,
    ticket: Ticket,
    held_since_ns: u64,
}

impl Listener for LaunchListener {
    fn enter(&self, call: &Call<'_>) -> u64 {
        if self.process.has_forked() || worker::is_current_thread() {
            return IGNORED;
        }
        let mut state = self.wait_at_gate(call);
        match &call.purpose {
            Purpose::Launch(launch) => {
                state.schedule.change_turns(|turns| turns.saw_launch());
                if let Some(measurement) = self.choose(&mut state, call, launch) {
                    state.gate.close();
                    drop(state);
                    return self.hold_up(call, launch, measurement);
                }
                state = self.switch_sampling_if_due(state, call);
            }
            &Purpose::LaunchGraph(graph) => {
                state.schedule.change_turns(|turns| turns.saw_graph(graph));
                state = self.switch_sampling_if_due(state, call);
            }
            &Purpose::DestroyGraph(graph) => state
                .schedule
                .change_turns(|turns| turns.forget_graph(graph)),
            Purpose::BeginCapture(stream) => state.gate.begin_capture(*stream),
            Purpose::OtherLaunch | Purpose::EndCapture(_) => {}
        }
        state.gate.call_has_passed();
        PASSED
    }

    fn leave(&self, call: &Call<'_>, token: u64, status: u32) {
        if token == IGNORED || self.process.has_forked() {
            return;
        }
        if token != PASSED {
            if let Some(worker) = self.worker() {
                worker.end_pass(status == 0, KERNEL_TIMEOUT);
            }
            self.mark_stall(token, call.correlation);
            return;
        }

        let gate = &mut self.shared.state.lock().gate;
        match call.purpose {
            Purpose::BeginCapture(stream) if status != 0 => gate.end_capture(stream),
            Purpose::EndCapture(stream) if !CAPTURE_GOES_ON.contains(&status) => {
                gate.end_capture(stream)
            }
            _ => {}
        }
        gate.call_has_returned();
        if gate.is_closed() {
            self.shared.state.notify();
        }
    }

    fn context_is_ending(&self, context: Context) {
        if self.process.has_forked() {
            return;
        }
        match self.worker() {
            Some(worker) => worker.forget_context(context, KERNEL_TIMEOUT),
            None => self.shared.stalls.forget(context),
        }
    }

    fn module_is_loaded(&self, image: &[u8]) {
        if self.process.has_forked() {
            return;
        }
        self.shared.stalls.saw_module(image);
        let schedule = &mut self.shared.state.lock().schedule;
        schedule.change_turns(|turns| turns.saw_module(image.len()));
    }
}

impl LaunchListener {
    fn worker(&self) -> Option<WorkerHandle> {
        self.shared.state.lock().worker.clone()
    }

    /// Waits until the gate opens, within a limit. A launch that forces its way only spoils a pass,
    /// but a capture would be broken, so a capture outwaits the whole pass.
    fn wait_at_gate(&self, call: &Call<'_>) -> MutexGuard<'_, CounterState> {
        let begins_capture = matches!(call.purpose, Purpose::BeginCapture(_));
        let state = self.shared.state.lock();
        if !state.gate.holds(begins_capture) {
            return state;
        }
        drop(state);

        let timeout = if begins_capture {
            PASS_TIMEOUT
        } else {
            KERNEL_TIMEOUT
        };
        let start_ns = monotonic_ns();
        let mut state = self
            .shared
            .state
            .wait_timeout_while(timeout, |state| state.gate.holds(begins_capture));
        state.gate.stop_waiting(begins_capture);
        self.mark_stall(start_ns, call.correlation);
        state
    }

    /// Counts a launch, and decides whether to measure it.
    fn choose(
        &self,
        state: &mut CounterState,
        call: &Call<'_>,
        launch: &Launch<'_>,
    ) -> Option<Measurement> {
        if !self.shared.is_on() || !state.schedule.has_exact() {
            return None;
        }
        let now = monotonic_ns();
        let placement = state
            .schedule
            .saw_launch(call, launch, PREVIOUS_SHAPE.get(), now);
        PREVIOUS_SHAPE.set(placement.shape);

        let site = placement.site?;
        if state.gate.has_captures() {
            state.schedule.skip(site, SkipReason::CAPTURED);
            return None;
        }
        let worker = state.worker.as_ref()?;
        if state.gate.is_closed() || !worker.is_idle() {
            return None;
        }
        let ticket = state.schedule.choose(site, now)?;
        Some(Measurement {
            worker: worker.clone(),
            ticket,
            held_since_ns: now,
        })
    }

    /// Starts or ends the sampling of stalls before a launch, if that is due and can be done now.
    fn switch_sampling_if_due<'a>(
        &'a self,
        mut state: MutexGuard<'a, CounterState>,
        call: &Call<'_>,
    ) -> MutexGuard<'a, CounterState> {
        if state.schedule.turns.is_none() || state.gate.is_closed() || state.gate.has_captures() {
            return state;
        }
        let held_since_ns = monotonic_ns();
        let Some(switch) = state.schedule.due_switch(call.context, held_since_ns) else {
            return state;
        };
        let Some(worker) = state.worker.clone().filter(WorkerHandle::is_idle) else {
            return state;
        };
        state.gate.close();
        drop(state);

        let is_ready = self.shared.await_other_threads(OTHER_THREADS_TIMEOUT)
            && (switch == Switch::Start || self.shared.drain_sampled(&worker, DRAIN_TIMEOUT));
        match switch {
            Switch::Start if is_ready => worker.start_sampling(call.context, BEGIN_TIMEOUT),
            Switch::End if is_ready => worker.end_sampling(Ending::Stop, KERNEL_TIMEOUT),
            Switch::Start | Switch::End => self.shared.state.change(|state| {
                state
                    .schedule
                    .change_turns(|turns| turns.try_again_later(monotonic_ns()));
                state.gate.open();
            }),
        }
        self.mark_stall(held_since_ns, call.correlation);
        // Another thread may have closed the gate since it was opened.
        self.wait_at_gate(call)
    }

    /// With the gate closed, gets the profiler ready for this launch. Returns the call's token.
    fn hold_up(&self, call: &Call<'_>, launch: &Launch<'_>, measurement: Measurement) -> u64 {
        let site = measurement.ticket.site;
        let held_since_ns = measurement.held_since_ns;
        let Err(reason) = self.begin_pass(call, launch, measurement) else {
            self.shared
                .state
                .lock()
                .schedule
                .mark_measured(call.correlation);
            return held_since_ns;
        };

        self.shared.state.change(|state| {
            state.schedule.skip(site, reason);
            state.gate.open();
            state.gate.call_has_passed();
        });
        self.mark_stall(held_since_ns, call.correlation);
        PASSED
    }

    fn begin_pass(
        &self,
        call: &Call<'_>,
        launch: &Launch<'_>,
        measurement: Measurement,
    ) -> Result<(), SkipReason> {
        let Measurement {
            worker,
            ticket,
            held_since_ns,
        } = measurement;
        let is_alone = self.shared.await_other_threads(OTHER_THREADS_TIMEOUT);
        if worker.cuda.is_capturing(launch.stream) {
            return Err(SkipReason::CAPTURED);
        }
        let is_drained = is_alone
            && worker.drain(call.context, DRAIN_TIMEOUT)
            && self.shared.drain_sampled(&worker, DRAIN_TIMEOUT);
        if !is_drained {
            self.shared
                .state
                .lock()
                .schedule
                .back_off(held_since_ns, monotonic_ns());
            return Err(SkipReason::GPU_NEVER_IDLE);
        }
        if !worker.begin_pass(call.context, launch.function, ticket, BEGIN_TIMEOUT) {
            return Err(SkipReason::REFUSED);
        }
        Ok(())
    }

    /// Records that the calling thread has been held up since `start_ns`.
    fn mark_stall(&self, start_ns: u64, correlation: u32) {
        let stall = Event {
            kind: Kind::Overhead,
            start: start_ns,
            end: monotonic_ns(),
            op: Overhead::COUNTERS.0,
            lane: system::current_thread().0,
            correlation,
            ..Event::default()
        };
        let mut block = EventBlock::<128>::default();
        if block.push(&stall) {
            let mut message = Message::default();
            message.take_events(&mut block);
            self.shared.outbox.try_send(message);
        }
    }
}
