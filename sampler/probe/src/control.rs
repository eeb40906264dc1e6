//! Decides when each recording starts and ends, and runs the thread that flushes it meanwhile.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cupti::clock::monotonic_ns;
use cupti::search::Places;
use wire::probe::Start;
use wire::record::{Checkpoint, ProcessEnd};

use crate::collectors::gpu::{self, GpuSettings};
use crate::collectors::{Collectors, CudaStart, Ending};
use crate::exit_hook;
use crate::outbox::{Message, Outbox};
use crate::process::Process;
use crate::system::{self, Monitor, lock};

/// The time between flushes. A killed program can lose this much, beside what an unfinished kernel
/// holds back.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

/// The longest that `cuInit` waits for a sampler that runs, but is still finding out which GPUs
/// there are.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that a process's first NVTX call waits for the sampler to have the spool. A forked
/// worker may end at any moment after that call. It usually takes well under a millisecond.
const LINK_TIMEOUT: Duration = Duration::from_millis(250);

/// The longest that a sampler's call waits for the end of the recording before.
const WAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that an exit waits, whatever for. With the exit's own work that stays within the
/// documented 0.6 s.
const EXIT_TIMEOUT: Duration = Duration::from_millis(550);

/// Takes the collectors through one recording after another.
pub struct Control {
    outbox: &'static Outbox,
    process: &'static Process,
    collectors: &'static Collectors,
    /// The process's exit handler, which is registered again after CUPTI has been loaded.
    exit_handler: extern "C" fn(),
    state: Monitor<State>,
    /// Held across every call into CUPTI's control functions. It is taken before `state`, never
    /// after.
    collecting: Mutex<Collecting>,
}

#[derive(Default)]
struct Collecting {
    /// Whether the collectors that need CUDA have been started in this recording.
    has_started_with_cuda: bool,
    /// When they are to start, once there are both a sampler and CUDA.
    start_ns: Option<u64>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    sampler_is_stopped: bool,
    /// Whether the link has greeted a sampler, or has found that there is none.
    link_is_settled: bool,
    /// Whether the control thread is trying to take CUPTI out, which an exit must wait for.
    is_leaving: bool,
    /// Whether a thread of the program waits for what the next flush does.
    is_flush_due: bool,
    /// Set once CUDA has started.
    cuda: Option<CudaStart>,
}

#[derive(Clone, Default, PartialEq)]
enum Phase {
    #[default]
    Connecting,
    Recording(Start),
    Ending(Ending),
    Asleep,
}

impl Phase {
    fn is_between_recordings(&self) -> bool {
        matches!(self, Phase::Connecting | Phase::Asleep)
    }
}

impl Control {
    pub fn new(
        outbox: &'static Outbox,
        process: &'static Process,
        collectors: &'static Collectors,
        exit_handler: extern "C" fn(),
    ) -> Self {
        Control {
            outbox,
            process,
            collectors,
            exit_handler,
            state: Monitor::default(),
            collecting: Mutex::default(),
        }
    }

    /// The body of the control thread.
    pub fn run(&'static self) {
        self.collectors.demand.set_waker(Box::new(|| {
            self.state.change(|state| state.is_flush_due = true)
        }));
        self.collectors
            .gpu
            .set_control_thread(system::current_thread());
        // The time until the next attempt to take CUPTI out, if one is needed.
        let mut pause = None;
        loop {
            match self.await_work(pause) {
                Phase::Connecting | Phase::Asleep => pause = self.try_to_leave(),
                Phase::Recording(_) => {
                    self.flush();
                    self.wait(FLUSH_PERIOD, |state| {
                        let is_flush_due = std::mem::take(&mut state.is_flush_due);
                        !is_flush_due && matches!(state.phase, Phase::Recording(_))
                    });
                }
                Phase::Ending(ending) => {
                    self.finish_recording(ending);
                    pause = Some(Duration::ZERO);
                }
            }
        }
    }

    /// Waits for a recording, or until `timeout` has passed, and gives the phase.
    fn await_work(&self, timeout: Option<Duration>) -> Phase {
        let state = match timeout {
            Some(timeout) => self
                .state
                .wait_timeout_while(timeout, |state| state.phase.is_between_recordings()),
            None => self
                .state
                .wait_while(|state| state.phase.is_between_recordings()),
        };
        state.phase.clone()
    }

    fn try_to_leave(&self) -> Option<Duration> {
        let _collecting = lock(&self.collecting);
        // An exit either sees this mark and waits, or has begun and is seen here.
        self.state.change(|state| state.is_leaving = true);
        let mut pause = None;
        if !self.process.is_exiting() {
            pause = self
                .collectors
                .gpu
                .try_to_leave(&|| self.needs_cupti_left_alone());
        }
        self.state.change(|state| state.is_leaving = false);
        pause
    }

    fn needs_cupti_left_alone(&self) -> bool {
        self.process.is_exiting() || !self.state.lock().phase.is_between_recordings()
    }

    /// Readies a sleeping probe for a sampler that has called, and says whether it could.
    pub fn wake(&self) -> bool {
        let mut state = self
            .state
            .wait_timeout_while(WAKE_TIMEOUT, |state| state.phase != Phase::Asleep);
        if state.phase != Phase::Asleep || self.process.is_exiting() {
            return false;
        }
        state.phase = Phase::Connecting;
        state.sampler_is_stopped = false;
        // A call that had passed the check just as the last recording ended may have left
        // something.
        self.collectors.nvtx.forget();
        self.outbox.open();
        true
    }

    pub fn link_is_settled(&self) {
        self.state.change(|state| state.link_is_settled = true);
    }

    pub fn wait_for_link(&self) {
        self.wait(LINK_TIMEOUT, |state| {
            !state.link_is_settled && state.phase == Phase::Connecting
        });
    }

    pub fn start(&self, settings: Start) {
        self.state.change(|state| {
            if state.phase == Phase::Connecting {
                state.phase = Phase::Recording(settings);
            }
        });
    }

    pub fn set_sampler_stopped(&self, is_stopped: bool) {
        self.state
            .change(|state| state.sampler_is_stopped = is_stopped);
    }

    pub fn sampler_is_gone(&self) {
        self.state.change(|state| match state.phase {
            Phase::Connecting => state.phase = Phase::Asleep,
            Phase::Recording(_) => state.phase = Phase::Ending(Ending::Stop),
            Phase::Ending(_) | Phase::Asleep => {}
        });
    }

    pub fn stop(&self) {
        self.end(Ending::Stop);
    }

    /// Ends the recording from the program's exiting thread. If a signal handler called `exit`,
    /// that thread may hold any lock, so the control thread does all the work, and this only waits
    /// for it within a limit.
    pub fn exit(&self) {
        let began = Instant::now();
        if self.state.is_lockable_within(EXIT_TIMEOUT) {
            self.end(Ending::Exit);
            self.wait(EXIT_TIMEOUT.saturating_sub(began.elapsed()), |state| {
                state.phase != Phase::Asleep || state.is_leaving
            });
        }
    }

    /// Starts tracing if a sampler is there. It runs on the program's thread, inside `cuInit`.
    pub fn cuda_is_starting(&self, places: Places) {
        self.wait(START_TIMEOUT, |state| {
            state.phase == Phase::Connecting && !state.sampler_is_stopped
        });

        let mut collecting = lock(&self.collecting);
        let since_ns = monotonic_ns();
        self.state
            .change(|state| state.cuda = Some(CudaStart { places, since_ns }));
        self.start_with_cuda_if_due(&mut collecting, false);
        // The program may end before the sampler answers, which must then know that it used CUDA.
        if collecting.start_ns.is_none() && self.state.lock().link_is_settled {
            self.collectors.gpu.warn_of_early_start(since_ns);
        }
    }

    /// Notes that CUDA has started without calling the probe. The next flush starts tracing.
    pub fn cuda_has_started(&self, cuda: CudaStart) {
        self.state.lock().cuda.get_or_insert(cuda);
    }

    fn wait(&self, timeout: Duration, must_wait: impl FnMut(&mut State) -> bool) {
        drop(self.state.wait_timeout_while(timeout, must_wait));
    }

    fn end(&self, ending: Ending) {
        self.state.change(|state| {
            if matches!(state.phase, Phase::Connecting | Phase::Recording(_)) {
                state.phase = Phase::Ending(ending);
            }
        });
    }

    /// Starts the collectors that need CUDA, once there are both a sampler and CUDA. It `is_late`
    /// if CUDA came first.
    fn start_with_cuda_if_due(&self, collecting: &mut Collecting, is_late: bool) {
        if collecting.has_started_with_cuda {
            return;
        }
        let state = self.state.lock();
        let Phase::Recording(settings) = state.phase.clone() else {
            return;
        };
        let Some(cuda) = state.cuda.clone() else {
            return;
        };
        drop(state);

        let start_ns = *collecting.start_ns.get_or_insert_with(|| {
            gpu::start_time_ns(&GpuSettings::new(&settings, cuda.places.clone(), is_late))
        });
        let must_wait = monotonic_ns() < start_ns
            || (is_late && !settings.no_cupti && !self.collectors.gpu.can_start_late());
        if must_wait {
            return self.collectors.gpu.mark_untraced(cuda.since_ns);
        }
        collecting.has_started_with_cuda = true;
        if settings.watch_exit {
            exit_hook::install();
        }
        self.collectors.start_with_cuda(&settings, &cuda, is_late);
        if self.collectors.gpu.tracing().is_some() {
            // The last flush must come before the teardown of the libraries that were just loaded.
            system::at_exit(self.exit_handler);
        }
        self.collectors.gpu.announce_start(cuda.since_ns, is_late);
    }

    /// Sends all that is finished, and then how far that reaches.
    fn flush(&self) {
        let mut collecting = lock(&self.collecting);
        self.start_with_cuda_if_due(&mut collecting, true);
        self.collectors
            .gpu
            .follow_demand(&|| !matches!(self.state.lock().phase, Phase::Recording(_)));
        let complete_ns = self.collectors.flush(monotonic_ns());
        self.send_checkpoint(complete_ns);
    }

    /// Hands over the last records, and puts the probe to sleep.
    fn finish_recording(&self, ending: Ending) {
        let time_ns = monotonic_ns();
        let mut collecting = lock(&self.collecting);
        let cuda_since_ns = self.state.lock().cuda.as_ref().map(|cuda| cuda.since_ns);
        if let Some(since_ns) = cuda_since_ns
            && !collecting.has_started_with_cuda
        {
            self.collectors.gpu.mark_untraced(since_ns);
        }

        let complete_ns = self.collectors.stop(monotonic_ns(), ending);
        self.send_checkpoint(complete_ns);
        let flushed = complete_ns >= time_ns;
        self.outbox.send_always(&ProcessEnd {
            time_ns,
            flushed,
            on_purpose: true,
            ..ProcessEnd::default()
        });
        self.outbox.seal();
        *collecting = Collecting::default();
        drop(collecting);

        if self.process.is_exiting() {
            self.outbox.wait_until_safe(EXIT_TIMEOUT);
        }
        self.state.change(|state| state.phase = Phase::Asleep);
    }

    /// A checkpoint that finds no room is no loss, since the next one replaces it.
    fn send_checkpoint(&self, complete_ns: u64) {
        self.outbox.try_send(Message::of(&Checkpoint {
            complete_ns,
            ..Checkpoint::default()
        }));
    }
}
