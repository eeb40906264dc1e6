//! When each recording starts and ends, and the thread that flushes it meanwhile.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cupti::clock::monotonic_ns;
use cupti::search::Places;
use wire::codes::Level;
use wire::probe::{CudaStarted, Start};
use wire::record::{Checkpoint, ProcessEnd};

use crate::gpu::{Ending, Gpu};
use crate::outbox::Parcel;
use crate::probe::Probe;
use crate::system::{lock, lock_unless};

/// What a killed program can lose, beside what an unfinished kernel holds back.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

/// The longest that `cuInit` waits for a sampler that runs, but is still finding out which GPUs there are.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that a process's first NVTX call waits for the sampler to have the spool. A forked worker may end at any
/// moment after that call. It usually takes well under a millisecond.
const LINK_TIMEOUT: Duration = Duration::from_millis(250);

/// The longest that a sampler's call waits for the end of the recording before.
const WAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that an exit waits, whatever for. With the exit's own work that stays within the documented 0.6 s.
const EXIT_TIMEOUT: Duration = Duration::from_millis(550);

const CUDA_BEFORE_SAMPLER: &str =
    "it started CUDA while the sampler was stopped or busy, so its kernels are missing until the sampler answered";

#[derive(Default)]
pub struct Control {
    state: Mutex<State>,
    changed: Condvar,
    /// Held across every call into CUPTI's control functions. Taken before `state`, never after.
    gpu: Mutex<Gpu>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    sampler_is_stopped: bool,
    /// Whether the link has greeted a sampler, or has found that there is none.
    link_is_settled: bool,
    /// Set once CUDA has started.
    cuda: Option<(Places, u64)>,
}

#[derive(Clone, Default, PartialEq)]
enum Phase {
    #[default]
    Connecting,
    Recording(Start),
    Ending(Ending),
    Asleep,
}

impl Control {
    fn change(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait(&self, limit: Duration, waiting: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_timeout_while(lock(&self.state), limit, waiting).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Readies a sleeping probe for a sampler that has called, and says whether it could.
    pub fn wake(&self, probe: &Probe) -> bool {
        let mut state = self.wait(WAKE_TIMEOUT, |state| state.phase != Phase::Asleep);
        let can_wake = state.phase == Phase::Asleep && !probe.is_exiting();
        if can_wake {
            (state.phase, state.sampler_is_stopped) = (Phase::Connecting, false);
            // A call that had passed the check just as the last recording ended may have left something.
            probe.forget_annotations();
            probe.outbox.open();
        }
        can_wake
    }

    pub fn link_is_settled(&self) {
        self.change(|state| state.link_is_settled = true);
    }

    pub fn wait_for_link(&self) {
        drop(self.wait(LINK_TIMEOUT, |state| !state.link_is_settled && state.phase == Phase::Connecting));
    }

    pub fn start(&self, settings: Start) {
        self.change(|state| {
            if state.phase == Phase::Connecting {
                state.phase = Phase::Recording(settings);
            }
        });
    }

    pub fn sampler_is_stopped(&self, stopped: bool) {
        self.change(|state| state.sampler_is_stopped = stopped);
    }

    pub fn sampler_is_gone(&self) {
        self.change(|state| match state.phase {
            Phase::Connecting => state.phase = Phase::Asleep,
            Phase::Recording(_) => state.phase = Phase::Ending(Ending::Stop),
            Phase::Ending(_) | Phase::Asleep => {}
        });
    }

    pub fn stop(&self) {
        self.end(Ending::Stop);
    }

    fn end(&self, ending: Ending) {
        self.change(|state| {
            if matches!(state.phase, Phase::Connecting | Phase::Recording(_)) {
                state.phase = Phase::Ending(ending);
            }
        });
    }

    /// Runs on the program's thread, inside `cuInit`.
    pub fn cuda_is_starting(&self, probe: &'static Probe, places: Places) {
        let waiting = |state: &mut State| state.phase == Phase::Connecting && !state.sampler_is_stopped;
        drop(self.wait(START_TIMEOUT, waiting));
        let mut gpu = lock(&self.gpu);
        let since_ns = monotonic_ns();
        self.change(|state| state.cuda = Some((places, since_ns)));
        self.trace_if_due(probe, &mut gpu, false);
        // The program may end before the sampler answers, which must then know that it used CUDA.
        if gpu.is_untried() && lock(&self.state).link_is_settled {
            probe.outbox.insist(&CudaStarted { since_ns, traced_ns: since_ns, cupti: String::new() });
            probe.outbox.note(Level::WARNING, CUDA_BEFORE_SAMPLER);
        }
    }

    /// Starts tracing once there are both a sampler and CUDA, whichever came last.
    fn trace_if_due(&self, probe: &'static Probe, gpu: &mut Gpu, is_late: bool) {
        let due = match &*lock(&self.state) {
            State { phase: Phase::Recording(settings), cuda: Some(cuda), .. } if gpu.is_untried() => {
                Some((settings.clone(), cuda.clone()))
            }
            _ => None,
        };
        if let Some((settings, (places, since_ns))) = due {
            if settings.watch_exit {
                crate::exit_hook::install();
            }
            let is_first = probe.tracing.get().is_none();
            let cupti = gpu.start(probe, &settings, &places, is_late);
            if let Some(tracing) = probe.tracing.get().filter(|_| is_late && is_first && !cupti.is_empty()) {
                tracing.describe_existing_devices();
            }
            let traced_ns = if is_late { monotonic_ns() } else { since_ns };
            probe.outbox.insist(&CudaStarted { since_ns, traced_ns, cupti });
        }
    }

    /// Runs on the program's exiting thread. If a signal handler called `exit`, that thread may hold any lock, so the
    /// control thread does all the work, and this only waits for it within a limit.
    pub fn exit(&self) {
        let began = Instant::now();
        if lock_unless(&self.state, |waited| waited > EXIT_TIMEOUT).is_some() {
            self.end(Ending::Exit);
            drop(self.wait(EXIT_TIMEOUT.saturating_sub(began.elapsed()), |state| state.phase != Phase::Asleep));
        }
    }

    /// Hands over the last records.
    fn finish_recording(&self, probe: &Probe, ending: Ending) {
        let time_ns = monotonic_ns();
        let mut gpu = lock(&self.gpu);
        let cuda_since_ns = lock(&self.state).cuda.as_ref().map(|&(_, since_ns)| since_ns);
        if let Some(since_ns) = cuda_since_ns.filter(|_| gpu.is_untried()) {
            probe.outbox.insist(&CudaStarted { since_ns, traced_ns: since_ns, cupti: String::new() });
            *gpu = Gpu::Blind(since_ns);
        }
        let flushed = checkpoint(probe, |now| gpu.finish(probe, now, ending)) >= time_ns;
        probe.outbox.insist(&ProcessEnd { time_ns, flushed, on_purpose: true, ..ProcessEnd::default() });
        probe.outbox.seal();
        lock(&probe.translator).sleep();
        *gpu = Gpu::Untried;
        drop(gpu);
        if probe.is_exiting() {
            probe.outbox.wait_until_safe(EXIT_TIMEOUT);
        }
        self.change(|state| state.phase = Phase::Asleep);
    }
}

/// The control thread.
pub fn run(probe: &'static Probe) {
    let control = &probe.control;
    lock(&probe.translator).control_thread = crate::threads::current_id();
    loop {
        let is_idle = |state: &mut State| matches!(state.phase, Phase::Connecting | Phase::Asleep);
        let woken = control.changed.wait_while(lock(&control.state), is_idle);
        let phase = woken.unwrap_or_else(PoisonError::into_inner).phase.clone();
        match phase {
            Phase::Connecting | Phase::Asleep => {}
            Phase::Recording(_) => {
                let mut gpu = lock(&control.gpu);
                control.trace_if_due(probe, &mut gpu, true);
                checkpoint(probe, |now| gpu.flush(probe, now));
                drop(gpu);
                drop(control.wait(FLUSH_PERIOD, |state| matches!(state.phase, Phase::Recording(_))));
            }
            Phase::Ending(ending) => control.finish_recording(probe, ending),
        }
    }
}

/// Sends all that is finished, and then how far that reaches, which it also returns.
fn checkpoint(probe: &Probe, flush_gpu: impl FnOnce(u64) -> u64) -> u64 {
    let now = monotonic_ns();
    let complete_ns = flush_gpu(now);
    if let Some(mut annotations) = probe.annotations() {
        annotations.flush(&probe.outbox);
    }
    probe.outbox.offer(Parcel::of(&Checkpoint { complete_ns, ..Checkpoint::default() }));
    complete_ns
}
