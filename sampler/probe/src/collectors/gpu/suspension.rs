//! Takes CUPTI out within a recording: for the time that `--capture-range` leaves out, or for a
//! moment to end its [`leak`].

use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::finalize::MAX_FINALIZATIONS;
use cupti::profiler_start::StartWatch;
use wire::codes::{HoleCause, Level};
use wire::probe::{KeptTime, TracingResumed};

use super::leak;
use super::leaving::Backoff;
use super::session::Session;
use super::setup::GpuSettings;
use super::translator::Translator;
use super::{GpuCollector, GpuState};
use crate::collectors::collector::Ending;
use crate::collectors::demand::Demand;
use crate::safepoint::{self, Attempt, Obstacle};
use crate::system::lock;

/// The longest that an attempt may take. No checkpoint is sent meanwhile.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);

/// Tracing that is suspended.
pub struct Suspended {
    pub tracing: &'static Tracing,
    /// GPU work goes unseen from this time, which no hole covers yet.
    pub since_ns: u64,
    /// Whether CUPTI is hooked into the driver, so that tracing resumes without a wait for the GPU.
    pub is_attached: bool,
    /// Whether the start of a range could be missed, so that tracing must resume at once.
    pub may_miss_range: bool,
    pub watch: Option<StartWatch>,
}

impl Suspended {
    /// Whether a profiler inside the program has subscribed to the CUPTI that is hooked in.
    fn has_gone_to_another(&self) -> bool {
        let Some(driver) = Driver::loaded().filter(|_| self.watch.is_none()) else {
            return false;
        };
        safepoint::with_calls_held(self.tracing, driver, || self.tracing.has_other_subscriber())
    }
}

/// Suspends the tracing of one recording, whenever the sampler has no use for it or CUPTI must be
/// restarted.
pub struct Suspender {
    pub settings: GpuSettings,
    demand: &'static Demand,
    /// When the next attempt may be made, if any may.
    next_attempt: Option<Instant>,
    backoff: Backoff,
    /// The watch of the last suspension. It outlasts that, since a thread waits in its callback.
    pub spent_watch: Option<StartWatch>,
}

impl Suspender {
    pub fn new(settings: GpuSettings, demand: &'static Demand) -> Self {
        Suspender {
            settings,
            demand,
            next_attempt: Some(Instant::now()),
            backoff: Backoff::default(),
            spent_watch: None,
        }
    }

    /// Makes an attempt if one is due. `is_ending` says whether the recording is.
    pub fn try_to_suspend(
        &mut self,
        session: &Session,
        translator: &Translator,
        is_ending: &dyn Fn() -> bool,
    ) -> Option<Suspended> {
        self.spent_watch = None;
        let is_due = self.next_attempt? <= Instant::now()
            && self.has_reason(translator)
            && session.tracing.finalizations() < MAX_FINALIZATIONS
            && session.driver.is_some_and(Driver::has_started);
        if !is_due {
            return None;
        }

        self.demand.set_suspended(true);
        match self.suspend(session, translator, is_ending) {
            Ok(suspended) => {
                self.backoff = Backoff::default();
                if suspended.may_miss_range {
                    self.next_attempt = None;
                }
                Some(suspended)
            }
            Err(obstacle) => {
                self.demand.set_suspended(false);
                let pause = self.backoff.pause_after(obstacle);
                self.next_attempt = pause.map(|pause| Instant::now() + pause);
                None
            }
        }
    }

    fn has_reason(&self, translator: &Translator) -> bool {
        self.demand.is_idle(&self.settings.kept_time) || needs_restart(translator)
    }

    fn suspend(
        &self,
        session: &Session,
        translator: &Translator,
        is_ending: &dyn Fn() -> bool,
    ) -> Result<Suspended, Obstacle> {
        let tracing = session.tracing;
        let driver = session.driver.ok_or(Obstacle::UnknownDriver)?;
        let follows_profiler = self.settings.kept_time == KeptTime::ProfilerRanges;
        if follows_profiler && !safepoint::watch_profiler_start(driver, self.demand) {
            return Err(Obstacle::UnknownDriver);
        }

        let began = Instant::now();
        let attempt = Attempt {
            tracing,
            driver,
            is_capturing: &|| translator.lock().switches.is_capturing(),
            is_interrupted: &|| {
                is_ending() || !self.has_reason(translator) || began.elapsed() > ATTEMPT_TIMEOUT
            },
        };
        let safepoint = attempt.run()?;
        let since_ns = monotonic_ns();
        session.report_loss(true);
        safepoint.finalize()?;

        // A range gives no warning, so CUPTI is hooked in again while the GPU is still.
        let is_attached = tracing.attach().is_ok();
        let mut watch = None;
        if follows_profiler {
            watch = StartWatch::new(tracing, self.demand).ok();
        }
        Ok(Suspended {
            tracing,
            since_ns,
            is_attached,
            may_miss_range: follows_profiler && watch.is_none(),
            watch,
        })
    }
}

fn needs_restart(translator: &Translator) -> bool {
    translator.lock().recording.leak.needs_restart()
}

impl GpuCollector {
    /// Suspends or resumes tracing, as the demand for it has changed. An attempt to suspend it is
    /// given up once `is_ending` says that the recording is.
    pub fn follow_demand(&self, is_ending: &dyn Fn() -> bool) {
        let state = &mut *lock(&self.state);
        let Some(suspender) = &mut *lock(&self.suspender) else {
            return;
        };
        if let GpuState::Traced(session) = state
            && let Some(suspended) = suspender.try_to_suspend(session, self.translator, is_ending)
        {
            if needs_restart(self.translator) {
                self.outbox.note(Level::INFO, leak::RESTARTED);
            }
            *state = GpuState::Suspended(suspended);
        }
        if let GpuState::Suspended(suspended) = state
            && (suspended.may_miss_range || !self.demand.is_idle(&suspender.settings.kept_time))
            && (suspended.is_attached || self.can_start_late())
        {
            suspender.spent_watch = suspended.watch.take();
            *state = self.resume(suspended, &suspender.settings);
            self.demand.set_suspended(false);
        }
    }

    fn resume(&self, suspended: &Suspended, settings: &GpuSettings) -> GpuState {
        let tracing = suspended.tracing;
        let untraced = GpuState::Untraced {
            since_ns: suspended.since_ns,
        };
        let Some(driver) = Driver::loaded() else {
            return untraced;
        };
        let resumed = self
            .setup
            .resume_tracing(tracing, suspended.is_attached, settings, driver);
        if let Err(error) = resumed {
            self.warn_of_failed_start(&error);
            return untraced;
        }

        let traced_ns = monotonic_ns();
        self.translator.note_dropped_records();
        self.outbox
            .mark_hole(suspended.since_ns..traced_ns, HoleCause::NOT_RECORDED, 0);
        self.outbox.send_always(&TracingResumed {
            traced_ns,
            // CUPTI waits for the queued work only as it hooks in.
            has_unseen_work: suspended.is_attached,
            profiler_start_ns: self.demand.open_profiler_range(),
        });
        let mut session = Session::new(
            self.outbox,
            self.translator,
            tracing,
            Some(driver),
            traced_ns,
        );
        session.joined_ns = Some(traced_ns);
        GpuState::Traced(session)
    }

    /// Ends a suspension along with its recording. CUPTI can only be taken out while it traces, so
    /// one that is hooked in resumes, unless a profiler inside the program has it by now.
    pub(super) fn end_suspension(&self, state: &mut GpuState, ending: Ending) {
        let suspender = lock(&self.suspender).take();
        if let GpuState::Suspended(suspended) = state
            && let Some(suspender) = &suspender
            && ending == Ending::Stop
            && suspended.is_attached
            && !suspended.has_gone_to_another()
        {
            *state = self.resume(suspended, &suspender.settings);
        }
        self.demand.set_suspended(false);
    }
}
