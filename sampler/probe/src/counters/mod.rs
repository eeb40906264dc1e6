//! Exact counters: a few launches are held up and run alone, each for one pass.
//!
//! ```text
//! launching thread   enter: gate, schedule ── waits ─────────── launch ── leave: waits ───────── goes on
//! worker thread                               drain, begin pass                  end pass, evaluate
//! ```
//!
//! Only the worker calls the profiler, and every wait for it has a limit, so a stuck pass cannot hold the program.

mod budget;
mod gate;
mod schedule;
mod selection;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cupti::counters::{Library, Refusal, Subscription};
use cupti::driver::Driver;
use cupti::records::{Kernel, Work};
use cupti::{Tracing, clock::monotonic_ns};
use wire::codes::Level;
use wire::counters::Policy;

use crate::outbox::Parcel;
use crate::probe::Probe;
use crate::system::lock;
use gate::Gate;
use schedule::Schedule;
use worker::Worker;

/// A capture that began before we were listening is invisible, and waiting for the GPU would break it.
const QUIET_AFTER_LATE_START_NS: u64 = 2_000_000_000;

/// How long an exit, or the next recording, waits for a pass that is under way.
const END_TIMEOUT: Duration = Duration::from_secs(1);

/// The same for a stop, after which the sampler does not listen for long.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);

const NO_LAUNCHES: &str = "CUPTI told of no launch that could be measured. If all kernels are in graphs, use \
    --counter-mode sampled. Otherwise this CUPTI is too old for the driver: name a newer one with --cupti";

/// Launches and graph captures that go unseen would spoil the counts, and be broken by the waits.
const TOO_LATE: &str = "CUDA had started before CUPTI was loaded, so launches cannot be held up. Use --counter-mode \
    sampled, or start the program under the sampler";

#[derive(Default)]
pub struct Counters {
    is_on: AtomicBool,
    /// Its calls into CUDA are not the program's.
    worker_thread: AtomicU32,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The worker, from the start of a recording until it has let go of CUPTI.
    worker: Option<Worker>,
    gate: Gate,
    schedule: Schedule,
    last_complaint: String,
}

impl Counters {
    /// A failure becomes a note, and tracing goes on.
    pub fn start(&self, probe: &'static Probe, tracing: &'static Tracing, policy: &Policy, is_late: bool) {
        if !policy.requests.is_empty()
            && let Err(reason) = self.try_start(probe, tracing, policy, is_late)
        {
            self.complain(probe, &reason);
        }
    }

    fn try_start(
        &self,
        probe: &'static Probe,
        tracing: &'static Tracing,
        policy: &Policy,
        is_late: bool,
    ) -> Result<(), String> {
        if is_late && tracing.is_blind_below_runtime {
            return Err(TOO_LATE.to_owned());
        }
        let library = Library::load(&tracing.cupti).map_err(|refusal| refusal.to_string())?;
        let cuda = Driver::load().map_err(|error| Refusal::from(error).to_string())?;
        let schedule = Schedule::new(policy, monotonic_ns() + u64::from(is_late) * QUIET_AFTER_LATE_START_NS)?;
        if self.wait(END_TIMEOUT, |state| state.worker.is_some()).worker.is_some() {
            return Err("a measurement of the last recording has not ended".to_owned());
        }
        let wishes = policy.requests.iter().take(wire::counters::MAX_COUNTERS).cloned().collect();
        let subscription = Subscription::new(tracing, probe).map_err(|error| error.to_string())?;
        let mut state = lock(&self.state);
        let worker = Worker::start(probe, library, cuda, wishes, subscription).ok_or("a thread cannot be started")?;
        *state = State { worker: Some(worker), schedule, ..State::default() };
        self.is_on.store(true, Relaxed);
        Ok(())
    }

    pub fn is_own_thread(&self, thread: u32) -> bool {
        thread != 0 && self.worker_thread.load(Relaxed) == thread
    }

    /// The profiler follows each measured launch with a kernel of its own, under the same correlation id.
    pub fn is_own_kernel(&self, kernel: &Kernel<'_>) -> bool {
        self.is_on.load(Relaxed) && kernel.block == [1; 3] && kernel.name.read() == "WaitNs"
    }

    /// Takes note of a kernel that has run, and says whether it was measured.
    pub fn saw_kernel(&self, work: &Work, kernel: &Kernel<'_>) -> bool {
        let duration_ns = if work.is_timed() { work.end.saturating_sub(work.start) } else { 0 };
        self.is_on.load(Relaxed)
            && lock(&self.state).schedule.saw_kernel(work.correlation, duration_ns, || kernel.name.read())
    }

    /// Sends what has changed. Call it after each flush.
    pub fn report(&self, probe: &Probe) {
        self.send(probe, false);
    }

    fn send(&self, probe: &Probe, is_last: bool) {
        if self.is_on.load(Relaxed) {
            let mut parcel = Parcel::default();
            lock(&self.state).schedule.report(monotonic_ns(), is_last, |counts| parcel.add(counts));
            if !probe.outbox.offer(parcel) {
                lock(&self.state).schedule.report_was_lost();
            }
        }
    }

    /// Sends the last values. If the program `runs_on`, CUPTI and the counters are given back.
    pub fn finish(&self, probe: &Probe, runs_on: bool) {
        if self.is_on.load(Relaxed) {
            lock(&self.state).schedule.close();
            drop(self.wait(if runs_on { STOP_TIMEOUT } else { END_TIMEOUT }, |state| state.gate.is_closed()));
            self.send(probe, true);
            if lock(&self.state).schedule.is_blind() {
                self.complain(probe, NO_LAUNCHES);
            }
            self.is_on.store(false, Relaxed);
            lock(&self.state).worker.iter().for_each(|worker| worker.retire(runs_on));
        }
    }

    fn complain(&self, probe: &Probe, reason: &str) {
        if std::mem::replace(&mut lock(&self.state).last_complaint, reason.to_owned()) != reason {
            probe.outbox.note(Level::WARNING, &format!("counters cannot be read: {reason}"));
        }
    }

    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let result = edit(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn wait(&self, limit: Duration, waiting: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_timeout_while(lock(&self.state), limit, waiting).unwrap_or_else(PoisonError::into_inner).0
    }
}
