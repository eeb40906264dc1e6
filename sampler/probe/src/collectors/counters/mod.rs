//! Collects exact counters: a few launches are held up and run alone, each for one pass.
//!
//! ```text
//! launching thread   enter: gate, schedule ── waits ──── launch ── leave: waits ──── goes on
//! worker thread                               drain, begin pass    end pass, evaluate
//! ```
//!
//! Only the worker calls the profiler, and every wait for it has a limit, so a stuck pass cannot
//! hold the program.

mod budget;
mod gate;
mod jobs;
mod launches;
mod pass;
mod schedule;
mod selection;
mod shared;
mod sites;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::counters::{Library, Refusal, Subscription};
use cupti::driver::Driver;
use cupti::records::Work;
use cupti::records::kernel::Kernel;
use wire::ThreadId;
use wire::counters::{MAX_COUNTERS, Policy};

use self::launches::LaunchListener;
use self::schedule::Schedule;
use self::shared::{CounterState, SharedCounters};
use super::collector::{Collector, Ending};
use crate::outbox::{Message, Outbox};
use crate::process::Process;

/// How long after a late start nothing is measured. A capture that began before we were listening
/// is invisible, and waiting for the GPU would break it.
const LATE_START_DELAY_NS: u64 = 2_000_000_000;

/// How long an exit, or the next recording, waits for a pass that is under way.
const END_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a stop waits for such a pass. The sampler does not listen for long after a stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);

const NO_LAUNCHES: &str = "CUPTI told of no launch that could be measured. If all kernels are in \
    graphs, use --counter-mode sampled. Otherwise this CUPTI is too old for the driver: name a \
    newer one with --cupti";

const TOO_LATE: &str = "CUDA had started before CUPTI was loaded, so launches cannot be held up. \
    Use --counter-mode sampled, or start the program under the sampler";

/// What is to be counted in one recording.
pub struct CounterSettings {
    pub tracing: &'static Tracing,
    pub policy: Policy,
    /// Whether CUDA was running before the recording.
    pub is_late: bool,
}

pub struct CounterCollector {
    shared: &'static SharedCounters,
    listener: LaunchListener,
}

impl CounterCollector {
    pub fn new(outbox: &'static Outbox, process: &'static Process) -> Self {
        let shared: &SharedCounters = Box::leak(Box::new(SharedCounters::new(outbox)));
        CounterCollector {
            shared,
            listener: LaunchListener { shared, process },
        }
    }

    /// Whether this is the worker thread, whose calls into CUDA are not the program's.
    pub fn is_own_thread(&self, thread: ThreadId) -> bool {
        thread.0 != 0 && self.shared.worker_thread.load(Relaxed) == thread.0
    }

    /// Whether this is the kernel with which the profiler follows each measured launch, under the
    /// same correlation id.
    pub fn is_own_kernel(&self, kernel: &Kernel<'_>) -> bool {
        self.shared.is_on() && kernel.block == [1; 3] && kernel.name.read() == "WaitNs"
    }

    /// Takes note of a kernel that has run, and says whether it was measured.
    pub fn saw_kernel(&self, work: &Work, kernel: &Kernel<'_>) -> bool {
        if !self.shared.is_on() {
            return false;
        }
        let duration_ns = if work.is_timed() {
            work.end.saturating_sub(work.start)
        } else {
            0
        };
        self.shared
            .state
            .lock()
            .schedule
            .saw_kernel(work.correlation, duration_ns, || kernel.name.read())
    }

    fn try_start(&'static self, settings: CounterSettings) -> Result<(), String> {
        let CounterSettings {
            tracing,
            mut policy,
            is_late,
        } = settings;
        // Launches and graph captures that go unseen would spoil the counts, and be broken by the
        // waits.
        if is_late && tracing.is_blind_below_runtime {
            return Err(TOO_LATE.to_owned());
        }
        let library = Library::load(&tracing.cupti).map_err(|refusal| refusal.to_string())?;
        let cuda = Driver::load().map_err(|error| Refusal::from(error).to_string())?;
        let delay_ns = if is_late { LATE_START_DELAY_NS } else { 0 };
        let schedule = Schedule::new(&policy, monotonic_ns() + delay_ns)?;

        let has_worker = self
            .shared
            .state
            .wait_timeout_while(END_TIMEOUT, |state| state.worker.is_some())
            .worker
            .is_some();
        if has_worker {
            return Err("a measurement of the last recording has not ended".to_owned());
        }

        policy.requests.truncate(MAX_COUNTERS);
        let subscription =
            Subscription::new(tracing, &self.listener).map_err(|error| error.to_string())?;
        let mut state = self.shared.state.lock();
        let worker = worker::spawn(self.shared, library, cuda, policy.requests, subscription);
        let worker = worker.ok_or("a thread cannot be started")?;
        *state = CounterState {
            worker: Some(worker),
            schedule,
            ..CounterState::default()
        };
        self.shared.set_on(true);
        Ok(())
    }

    /// Sends the counts that have changed. If they are dropped, they come again with the next.
    fn send_counts(&self, is_last: bool) {
        let mut message = Message::default();
        self.shared
            .state
            .lock()
            .schedule
            .report(monotonic_ns(), is_last, |counts| message.add(counts));
        if !self.shared.outbox.try_send(message) {
            self.shared.state.lock().schedule.report_was_lost();
        }
    }
}

impl Collector for CounterCollector {
    type Settings = CounterSettings;

    fn start(&'static self, settings: CounterSettings) {
        if !settings.policy.requests.is_empty()
            && let Err(reason) = self.try_start(settings)
        {
            self.shared.warn(&reason);
        }
    }

    /// Counts are not events, so they never hold a checkpoint back.
    fn flush(&self, now: u64) -> u64 {
        if self.shared.is_on() {
            self.send_counts(false);
        }
        now
    }

    /// Sends the last values. If the program runs on, CUPTI and the counters are given back.
    fn stop(&self, now: u64, ending: Ending) -> u64 {
        if !self.shared.is_on() {
            return now;
        }
        let timeout = match ending {
            Ending::Exit => END_TIMEOUT,
            Ending::Stop => STOP_TIMEOUT,
        };
        self.shared.state.lock().schedule.close();
        drop(
            self.shared
                .state
                .wait_timeout_while(timeout, |state| state.gate.is_closed()),
        );

        self.send_counts(true);
        let is_blind = self.shared.state.lock().schedule.is_blind();
        if is_blind {
            self.shared.warn(NO_LAUNCHES);
        }
        self.shared.set_on(false);
        if let Some(worker) = &self.shared.state.lock().worker {
            worker.retire(ending);
        }
        now
    }
}
