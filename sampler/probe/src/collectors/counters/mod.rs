//! Collects exact counters: a few launches are held up and run alone, each for one pass.
//!
//! ```text
//! launching thread   enter: gate, schedule ── waits ──── launch ── leave: waits ──── goes on
//! worker thread                               drain, begin pass    end pass, evaluate
//! ```
//!
//! Only the worker calls the profiler, and every wait for it has a limit, so a stuck pass cannot
//! hold the program.
//!
//! Between passes it samples [`stalls`]. The worker starts and ends that behind the same gate, in
//! [`turns`]. After a late start no launch is announced, so the program is held at the driver's
//! entrance to start it, and it ends as CUPTI is taken out.

mod budget;
mod claim;
mod gate;
mod jobs;
mod launches;
mod pass;
mod schedule;
mod selection;
mod shared;
mod sites;
mod stalls;
mod turns;
mod worker;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::counters::{Library, PcSampler, Refusal, Subscription, Topics};
use cupti::driver::Driver;
use cupti::records::Work;
use cupti::records::kernel::Kernel;
use cupti::{Release, Tracing};
use wire::ThreadId;
use wire::codes::Level;
use wire::counters::{CounterTrigger, MAX_COUNTERS, Policy, StallSampling};

use self::launches::LaunchListener;
use self::pass::Wishes;
use self::schedule::Schedule;
use self::shared::{CounterState, SharedCounters};
use self::turns::Turns;
use super::collector::{Collector, Ending};
use crate::outbox::{Message, Outbox};
use crate::process::Process;
use crate::safepoint;
use crate::system::lock;

/// How long after a late start nothing is measured. A capture that began before we were listening
/// is invisible, and waiting for the GPU would break it.
const LATE_START_DELAY_NS: u64 = 2_000_000_000;

/// How long an exit, or the next recording, waits for a pass that is under way.
const END_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a stop waits for such a pass. The sampler does not listen for long after a stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);

/// How long the end of a recording waits at each step for the last samples of stalls.
const LAST_SAMPLES_TIMEOUT: Duration = Duration::from_millis(100);

/// The newest driver under which kernels are known to be traced while stalls are sampled, which is
/// 580. From 590 on, CUPTI has been reported to hold their records back.
const NEWEST_SAFE_DRIVER: Release = Release(13, 0);

const UNTRIED_DRIVER: &str = "under this driver that may cost the timeline its kernels, so the \
    default set leaves them out. To try it, use --counters default,stalls";

const TOO_LATE_FOR_STALLS: &str = "CUDA had started before CUPTI was loaded, and here sampling \
    could not be ended safely. Start the program under the sampler";

const NO_PRIMARY_CONTEXT: &str = "after a late start only the contexts that CUDA's runtime already \
    has can be found, and there is none. Start the program under the sampler";

const NO_LAUNCHES: &str = "CUPTI told of no launch that could be measured. If all kernels are in \
    graphs, use --counter-mode sampled. Otherwise this CUPTI is too old for the driver: name a \
    newer one with --cupti";

const TOO_LATE: &str = "CUDA had started before CUPTI was loaded, so launches cannot be held up. \
    Use --counter-mode sampled, or start the program under the sampler";

/// What is to be counted in one recording.
pub struct CounterSettings {
    pub tracing: &'static Tracing,
    pub policy: Policy,
    pub triggers: Vec<CounterTrigger>,
    pub stalls: StallSampling,
    /// Whether CUDA was running before the recording.
    pub is_late: bool,
    /// Whether CUPTI will be taken out after the recording.
    pub will_leave: bool,
}

impl CounterSettings {
    /// Whether CUPTI tells of each launch and graph capture. Those that go unseen would spoil the
    /// counts, and be broken by the waits.
    fn announces_launches(&self) -> bool {
        !self.is_late || self.tracing.announces_launches_late()
    }
}

pub struct CounterCollector {
    shared: &'static SharedCounters,
    listener: LaunchListener,
    /// The subscription of a recording that samples stalls without a worker.
    late_subscription: Mutex<Option<Subscription>>,
}

impl CounterCollector {
    pub fn new(outbox: &'static Outbox, process: &'static Process) -> Self {
        let shared: &SharedCounters = Box::leak(Box::new(SharedCounters::new(outbox)));
        CounterCollector {
            shared,
            listener: LaunchListener { shared, process },
            late_subscription: Mutex::default(),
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

    /// Whether the last recording's worker has let go of CUPTI, which cannot be taken out before.
    /// Samples that nobody wants any more are thrown away.
    pub fn prepare_to_leave(&self) -> bool {
        self.shared.stalls.read();
        self.shared.state.lock().worker.is_none()
    }

    /// Whether stalls are sampled after a late start, so that no worker can take the last samples.
    pub fn samples_late(&self) -> bool {
        lock(&self.late_subscription).is_some()
    }

    /// Takes those samples. The GPU must be still, and the program held.
    pub fn pause_sampling(&self) {
        self.shared.stalls.pause();
    }

    /// Ends the sampling that a late start has begun. The GPU must be still, and the program held.
    pub fn leave(&self) {
        self.shared.stalls.end();
    }

    /// Whether a start of sampling has failed in a way that makes CUPTI stop tracing.
    pub fn has_sampling_ended_tracing(&self) -> bool {
        self.shared.stalls.has_ended_tracing()
    }

    /// Stops for good, since another profiler has taken CUPTI over.
    pub fn give_way(&self, now: u64) {
        let has_worker = self.shared.state.lock().worker.is_some();
        if !has_worker {
            self.shared.stalls.abandon();
        }
        self.stop(now, Ending::Stop);
    }

    /// Starts to sample stalls in the very hold in which CUPTI starts late, before the program can
    /// launch a graph. CUPTI must be one that will be taken out.
    pub fn start_in_hold(&'static self, tracing: &'static Tracing, stalls: StallSampling) {
        if self.admits_stalls(tracing, stalls, true) {
            self.start_sampling_late(tracing, &|start| start());
        }
    }

    /// Says whether stalls are to be sampled, and tells the user if they cannot be.
    fn admits_stalls(&self, tracing: &Tracing, stalls: StallSampling, can_end: bool) -> bool {
        let level = match stalls {
            StallSampling::Off => return false,
            StallSampling::WhereSafe => Level::INFO,
            StallSampling::On => Level::WARNING,
        };
        let driver = Driver::loaded().and_then(Driver::release);
        let reason = if let Err(refusal) = PcSampler::check_release(tracing.cupti.release) {
            refusal.to_string()
        } else if stalls == StallSampling::WhereSafe && driver > Some(NEWEST_SAFE_DRIVER) {
            UNTRIED_DRIVER.to_owned()
        } else if !can_end {
            TOO_LATE_FOR_STALLS.to_owned()
        } else {
            return true;
        };
        self.shared.stalls.warn(level, &reason);
        false
    }

    /// Loads the libraries, once the last recording has let go of them.
    fn prepare(&self, tracing: &'static Tracing) -> Result<(Library, Driver), String> {
        let library = Library::load(&tracing.cupti).map_err(|refusal| refusal.to_string())?;
        let cuda = Driver::load().map_err(|error| Refusal::from(error).to_string())?;
        let has_worker = self
            .shared
            .state
            .wait_timeout_while(END_TIMEOUT, |state| state.worker.is_some())
            .worker
            .is_some();
        if has_worker {
            return Err("a measurement of the last recording has not ended".to_owned());
        }
        Ok((library, cuda))
    }

    /// Starts a worker, for exact counters, stalls or both.
    fn start_worker(
        &'static self,
        settings: CounterSettings,
        has_stalls: bool,
    ) -> Result<(), String> {
        let CounterSettings {
            tracing,
            mut policy,
            triggers,
            is_late,
            ..
        } = settings;
        let (library, cuda) = self.prepare(tracing)?;
        let delay_ns = if is_late { LATE_START_DELAY_NS } else { 0 };
        let mut schedule = Schedule::new(&policy, monotonic_ns() + delay_ns)?;
        if has_stalls {
            schedule.sample_stalls();
            self.shared.stalls.begin_recording(library);
        }

        policy.requests.truncate(MAX_COUNTERS);
        let wishes = Wishes {
            requests: policy.requests,
            triggers,
        };
        let topics = Topics {
            launches: true,
            modules: has_stalls,
        };
        let subscribe = || Subscription::new(tracing, &self.listener, topics);
        // Subscribing while a launch is under way can crash CUPTI.
        let subscription = if is_late {
            safepoint::with_calls_held(tracing, cuda, subscribe)
        } else {
            subscribe()
        };
        let subscription = subscription.map_err(|error| error.to_string())?;
        let mut state = self.shared.state.lock();
        // An earlier recording's late start may have left sampling on.
        for context in self.shared.stalls.contexts() {
            schedule
                .turns
                .get_or_insert_with(Turns::never)
                .has_started(context, monotonic_ns());
        }
        let worker = worker::spawn(self.shared, library, cuda, wishes, subscription);
        let worker = worker.ok_or("a thread cannot be started")?;
        *state = CounterState {
            worker: Some(worker),
            schedule,
            ..CounterState::default()
        };
        self.shared.set_on(true);
        Ok(())
    }

    /// Starts to sample stalls in a program that is running, unless this recording has already.
    /// `hold` runs its argument while the program's calls are held.
    fn start_sampling_late(&'static self, tracing: &'static Tracing, hold: &dyn Fn(&dyn Fn())) {
        if self.samples_late() {
            return;
        }
        let warn = |reason: String| self.shared.stalls.warn(Level::WARNING, &reason);
        match self.prepare(tracing) {
            Ok((library, cuda)) => {
                self.shared.stalls.begin_recording(library);
                hold(&|| {
                    self.sample_primary_contexts(tracing, library, cuda)
                        .unwrap_or_else(warn)
                });
            }
            Err(reason) => warn(reason),
        }
    }

    fn sample_primary_contexts(
        &'static self,
        tracing: &'static Tracing,
        library: Library,
        cuda: Driver,
    ) -> Result<(), String> {
        let topics = Topics {
            launches: false,
            modules: true,
        };
        let subscription = Subscription::new(tracing, &self.listener, topics);
        *lock(&self.late_subscription) = Some(subscription.map_err(|error| error.to_string())?);

        let mut has_context = false;
        let visited = cuda.in_primary_contexts(&mut |context| {
            has_context = true;
            // The user has been told of a refusal, and the next GPU may still work.
            let _ = self.shared.stalls.start(library, cuda, context);
            Ok(())
        });
        visited.map_err(|error| error.to_string())?;
        if has_context {
            Ok(())
        } else {
            Err(NO_PRIMARY_CONTEXT.to_owned())
        }
    }

    /// Has CUPTI hand over the samples that it has not decoded yet, if the program and the GPU are
    /// still within a moment. If not, those of the last 0.2 s are left out.
    fn take_last_samples(&self, ending: Ending) {
        let mut state = self.shared.state.lock();
        let Some(worker) = state.worker.clone().filter(|worker| worker.is_idle()) else {
            return;
        };
        let is_sampling = !state.schedule.sampled_contexts().is_empty();
        if !is_sampling || state.gate.is_closed() || state.gate.has_captures() {
            return;
        }
        state.gate.close();
        drop(state);

        if self.shared.await_other_threads(LAST_SAMPLES_TIMEOUT)
            && self.shared.drain_sampled(&worker, LAST_SAMPLES_TIMEOUT)
        {
            worker.end_sampling(ending, LAST_SAMPLES_TIMEOUT);
        } else {
            self.shared.state.change(|state| state.gate.open());
        }
    }

    /// Sends the last values. If the program runs on, the worker gives CUPTI and the counters back.
    fn stop_worker(&self, ending: Ending) {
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
        self.take_last_samples(ending);
        let is_blind = self.shared.state.lock().schedule.is_blind();
        if is_blind {
            self.shared.warn(NO_LAUNCHES);
        }
        self.shared.set_on(false);
        if let Some(worker) = &self.shared.state.lock().worker {
            worker.retire(ending);
        }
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
        let tracing = settings.tracing;
        let can_end = settings.announces_launches() || settings.will_leave;
        let has_stalls = self.admits_stalls(tracing, settings.stalls, can_end);
        let mut has_exact = !settings.policy.requests.is_empty();
        if has_exact && !settings.announces_launches() {
            self.shared.warn(TOO_LATE);
            has_exact = false;
        }

        if has_exact {
            if let Err(reason) = self.start_worker(settings, has_stalls) {
                self.shared.warn(&reason);
            }
        } else if has_stalls && settings.is_late && settings.will_leave {
            if let Some(cuda) = Driver::loaded() {
                self.start_sampling_late(tracing, &|start| {
                    safepoint::with_calls_held(tracing, cuda, start)
                });
            }
        } else if has_stalls && let Err(reason) = self.start_worker(settings, has_stalls) {
            self.shared.stalls.warn(Level::WARNING, &reason);
        }
    }

    /// Counts and stalls are not events, so they never hold a checkpoint back.
    fn flush(&self, now: u64) -> u64 {
        if self.shared.is_on() {
            self.send_counts(false);
        }
        self.shared.stalls.flush(now);
        now
    }

    fn stop(&self, now: u64, ending: Ending) -> u64 {
        self.shared.stalls.read();
        if self.shared.is_on() {
            self.stop_worker(ending);
        }
        self.shared.stalls.end_recording();
        let subscription = lock(&self.late_subscription).take();
        if ending == Ending::Exit {
            // CUDA is being torn down, and must not be called any more.
            std::mem::forget(subscription);
        }
        now
    }
}
