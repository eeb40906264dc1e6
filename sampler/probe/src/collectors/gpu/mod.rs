//! Collects CUPTI's activity records, and marks the time in which the GPU cannot be traced.
//!
//! ```text
//! CUPTI ─ translator ─ records/* ─ sink: checks times ─ output ─ outbox
//! ```

mod delay;
mod graph_stacks;
mod heartbeat;
mod late_start;
mod launch_order;
mod leak;
mod leaving;
mod neighbours;
mod records;
mod session;
mod setup;
mod sink;
mod stalls;
mod suspension;
mod switches;
mod translator;

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use wire::ThreadId;
use wire::codes::{HoleCause, Level};
use wire::probe::CudaStarted;

pub use self::delay::start_time_ns;
use self::late_start::LateStart;
use self::leaving::Leaving;
pub use self::neighbours::Neighbours;
use self::session::{Session, TakenOver};
pub use self::setup::GpuSettings;
use self::setup::Setup;
use self::suspension::{Suspended, Suspender};
use self::translator::Translator;
use super::collector::{Collector, Ending};
use super::counters::CounterCollector;
use super::demand::Demand;
use crate::outbox::Outbox;
use crate::safepoint;
use crate::system::lock;

const TAKEN_OVER: &str = "a profiler inside the program, such as torch.profiler, took CUPTI over, \
    so its kernels are missing from here on. Turn that profiler off to record them; ranges and \
    sensors go on";

const ENDED_BY_REFUSAL: &str = "CUPTI stopped tracing when the sampling of stalls failed to start, \
    so its kernels are missing from here on. Another tool may have taken the GPU's counters at that \
    very moment. Stop that tool, and record again";

const CUDA_BEFORE_SAMPLER: &str = "it started CUDA while the sampler was stopped or busy, so its \
    kernels are missing until the sampler answered";

pub struct GpuCollector {
    outbox: &'static Outbox,
    counters: &'static CounterCollector,
    translator: &'static Translator,
    demand: &'static Demand,
    setup: Setup,
    /// Taken before the translator's lock, and never by a callback of CUPTI.
    state: Mutex<GpuState>,
    late_start: Mutex<LateStart>,
    leaving: Mutex<Leaving>,
    /// It is there while a recording may suspend tracing.
    suspender: Mutex<Option<Suspender>>,
}

#[derive(Default)]
enum GpuState {
    /// CUDA has not started, so there can be no GPU work to miss.
    #[default]
    NotStarted,
    Traced(Session),
    Suspended(Suspended),
    /// GPU work goes unseen from this time, which no hole covers yet.
    Untraced {
        since_ns: u64,
    },
}

impl GpuCollector {
    pub fn new(neighbours: Neighbours) -> Self {
        let Neighbours {
            outbox,
            counters,
            demand,
            ..
        } = neighbours;
        let translator: &Translator = Box::leak(Box::new(Translator::new(neighbours)));
        GpuCollector {
            outbox,
            counters,
            translator,
            demand,
            setup: Setup::new(outbox, translator, counters),
            state: Mutex::default(),
            late_start: Mutex::default(),
            leaving: Mutex::default(),
            suspender: Mutex::default(),
        }
    }

    /// Names the thread that flushes, whose calls and stalls are not the program's.
    pub fn set_control_thread(&self, thread: ThreadId) {
        self.translator.lock().recording.control_thread = thread;
    }

    /// CUPTI, if it is delivering to this recording.
    pub fn tracing(&self) -> Option<&'static Tracing> {
        match &*lock(&self.state) {
            GpuState::Traced(session) => Some(session.tracing),
            GpuState::NotStarted | GpuState::Suspended(_) | GpuState::Untraced { .. } => None,
        }
    }

    /// Tells the sampler that CUDA has run `since_ns`, and from when its work is seen. Call it once
    /// all that uses CUPTI has started, since work that runs meanwhile may lose its times.
    pub fn announce_start(&self, since_ns: u64, is_late: bool) {
        let traced_ns = if is_late { monotonic_ns() } else { since_ns };
        let mut cupti = String::new();
        if let GpuState::Traced(session) = &mut *lock(&self.state) {
            let library = &session.tracing.cupti;
            cupti = format!("{} {}", library.release, library.path.display());
            if is_late {
                session.joined_ns = Some(traced_ns);
            }
        }
        self.outbox.send_always(&CudaStarted {
            since_ns,
            traced_ns,
            cupti,
        });
    }

    /// Tells a sampler that has not answered yet that CUDA has started without it.
    pub fn warn_of_early_start(&self, since_ns: u64) {
        self.announce_untraced(since_ns);
        self.outbox.note(Level::WARNING, CUDA_BEFORE_SAMPLER);
    }

    /// Marks all GPU work `since_ns` as unseen, for as long as this has not started.
    pub fn mark_untraced(&self, since_ns: u64) {
        let mut state = lock(&self.state);
        if matches!(*state, GpuState::NotStarted) {
            self.announce_untraced(since_ns);
            *state = GpuState::Untraced { since_ns };
        }
    }

    /// Says whether tracing can start in a program that is running. If not, ask again later.
    pub fn can_start_late(&self) -> bool {
        self.setup.is_still_on()
            || Driver::loaded()
                .is_none_or(|driver| lock(&self.late_start).is_safe(driver, self.outbox))
    }

    /// Whether CUPTI is to be taken out after this recording.
    pub fn will_leave(&self, tracing: &Tracing) -> bool {
        self.setup.why_cupti_must_stay(tracing).is_none()
    }

    fn warn_of_failed_start(&self, reason: &dyn std::fmt::Display) {
        let text = format!("its kernels cannot be recorded: {reason}");
        self.outbox.note(Level::WARNING, &text);
    }

    /// Tries to take CUPTI out between recordings, and gives the pause before the next attempt if
    /// one is needed. It is given up as soon as it can be once `is_interrupted` says so.
    pub fn try_to_leave(&self, is_interrupted: &dyn Fn() -> bool) -> Option<Duration> {
        lock(&self.leaving).attempt(self.translator, self.counters, is_interrupted)
    }

    fn announce_untraced(&self, since_ns: u64) {
        self.outbox.send_always(&CudaStarted {
            since_ns,
            traced_ns: since_ns,
            cupti: String::new(),
        });
    }

    fn flush_state(&self, state: &mut GpuState, now: u64) -> u64 {
        match state {
            GpuState::NotStarted => now,
            GpuState::Untraced { since_ns } | GpuState::Suspended(Suspended { since_ns, .. }) => {
                // Nothing is on its way, so nobody should wait for it.
                self.outbox
                    .mark_hole(*since_ns..now, HoleCause::NOT_RECORDED, 0);
                *since_ns = now;
                now
            }
            GpuState::Traced(session) => match session.flush(now) {
                Ok(()) => session.complete_ns,
                Err(TakenOver) => {
                    self.yield_cupti(session.tracing, session.complete_ns..now);
                    *state = GpuState::Untraced { since_ns: now };
                    now
                }
            },
        }
    }

    /// After a late start, only the hold that CUPTI starts in lets the sampling of stalls pause.
    fn take_last_samples(&self, session: &Session) {
        if let Some(driver) = session.driver.filter(|_| self.counters.samples_late()) {
            safepoint::if_gpu_gets_still(session.tracing, driver, || {
                let is_capturing = self.translator.lock().switches.is_capturing();
                if !is_capturing {
                    self.counters.pause_sampling();
                }
            });
        }
    }

    /// Leaves CUPTI to the profiler that has taken it over. It is not touched from here on, as
    /// flushing or disabling would disturb that profiler.
    fn yield_cupti(&self, tracing: &Tracing, unseen: Range<u64>) {
        let reason = if self.counters.has_sampling_ended_tracing() {
            ENDED_BY_REFUSAL
        } else {
            TAKEN_OVER
        };
        self.outbox.note(Level::WARNING, reason);
        self.counters.give_way(unseen.end);
        tracing.buffers().write_off(monotonic_ns());
        self.outbox.mark_hole(unseen, HoleCause::NOT_RECORDED, 0);
    }
}

impl Collector for GpuCollector {
    type Settings = GpuSettings;

    fn start(&'static self, settings: GpuSettings) {
        let now = monotonic_ns();
        let mut state = lock(&self.state);
        *state = GpuState::Untraced { since_ns: now };
        if settings.is_off {
            return;
        }

        lock(&self.leaving).cancel(self.outbox);
        let driver = Driver::loaded();
        match self.setup.start_tracing(&settings, driver) {
            Ok(tracing) => {
                *state = GpuState::Traced(Session::new(
                    self.outbox,
                    self.translator,
                    tracing,
                    driver,
                    now,
                ));
                // Neither whole graphs nor the sampling of stalls would come back after a suspension.
                if self.will_leave(tracing) && !settings.whole_graphs && !settings.has_stalls() {
                    *lock(&self.suspender) = Some(Suspender::new(settings, self.demand));
                }
            }
            Err(reason) => self.warn_of_failed_start(&reason),
        }
    }

    fn flush(&self, now: u64) -> u64 {
        self.flush_state(&mut lock(&self.state), now)
    }

    /// Also takes what it can of the buffers that have unfinished records.
    fn stop(&self, now: u64, ending: Ending) -> u64 {
        let mut state = lock(&self.state);
        lock(&self.late_start).end_recording();
        self.end_suspension(&mut state, ending);
        if ending == Ending::Stop {
            self.translator.lock().recording.end_at(now);
        }
        let complete_ns = self.flush_state(&mut state, now);

        if let GpuState::Traced(session) = std::mem::take(&mut *state) {
            let outcome = match ending {
                Ending::Exit => session.end_with_process(now),
                Ending::Stop => session.leave(now),
            };
            if outcome.is_err() {
                // At an exit the counters must not be given back, as `yield_cupti` would do.
                self.counters.stop(now, ending);
                self.yield_cupti(session.tracing, complete_ns..now);
            } else if ending == Ending::Stop {
                self.take_last_samples(&session);
                let reason = self.setup.why_cupti_must_stay(session.tracing);
                lock(&self.leaving).plan(session.tracing, reason, self.outbox);
            }
        }
        self.translator.lock().recording.sleep();
        now
    }
}
