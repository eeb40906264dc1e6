//! Chooses a CUPTI for the first recording, and turns it on for each.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::finalize::reason_to_stay;
use cupti::records::Wanted;
use cupti::search::Places;
use cupti::{Cupti, Needs, Release, Tracing};
use wire::codes::Level;
use wire::counters::StallSampling;
use wire::probe::{KeptTime, MemoryDetail, Start};

use super::heartbeat::HEARTBEAT_CALL;
use super::leak::LeakWatch;
use super::records;
use super::translator::Translator;
use crate::collectors::counters::CounterCollector;
use crate::outbox::Outbox;
use crate::safepoint;

const TOO_LATE_FOR_WHOLE_GRAPHS: &str = "--graphs whole is ignored, because CUDA had started \
    before this recording and CUPTI would crash on a graph from then. Start the sampler before the \
    program";

const LACKS_CRASH_FIXES: &str = "its CUPTI is that of CUDA 13.0 before Update 1, which can crash \
    in a flush. The probe avoids its other known crash, in programs with graphs";

const FORKED_AFTER_CUDA: &str =
    "it was forked after CUDA had started. Start workers with spawn or exec";

const SHARED: &str = "the program has subscribed to it as well";
const AFTER_WHOLE_GRAPHS: &str = "taking it out after --graphs whole has not been shown to be safe";
const AFTER_COUNTERS: &str = "taking it out after exact counters has not been shown to be safe";

/// How the GPU is to be traced in one recording.
pub struct GpuSettings {
    /// Whether the sampler wants no CUPTI at all.
    pub(super) is_off: bool,
    /// The library or folder that the user chose.
    chosen_cupti: Option<PathBuf>,
    places: Places,
    compute_capabilities: Vec<[u32; 2]>,
    pub(super) whole_graphs: bool,
    has_exact_counters: bool,
    stalls: StallSampling,
    forces_stream_events: bool,
    records_memory: bool,
    /// Whether CUDA was running before the recording.
    is_late: bool,
    pub(super) kept_time: KeptTime,
}

impl GpuSettings {
    pub fn new(start: &Start, places: Places, is_late: bool) -> Self {
        let chosen_cupti = if start.cupti.is_empty() {
            None
        } else {
            Some(PathBuf::from(&start.cupti))
        };
        GpuSettings {
            is_off: start.no_cupti,
            chosen_cupti,
            places,
            compute_capabilities: start.compute_capabilities.clone(),
            whole_graphs: start.whole_graphs,
            has_exact_counters: !start.counters.requests.is_empty(),
            stalls: start.stalls,
            forces_stream_events: start.forces_stream_events,
            records_memory: start.memory != MemoryDetail::Off,
            is_late,
            kept_time: start.kept_time.clone(),
        }
    }

    /// Whether something is asked for that works only if CUPTI is there when CUDA starts.
    pub(super) fn needs_early_start(&self) -> bool {
        self.whole_graphs || self.has_exact_counters || self.has_stalls()
    }

    pub(super) fn has_stalls(&self) -> bool {
        self.stalls != StallSampling::Off
    }

    /// The release of the CUPTI that would be tried first. It is loaded, but not started.
    pub(super) fn best_release(&self) -> Option<Release> {
        if self.is_off {
            return None;
        }
        let needs = self.needs(Driver::loaded());
        let chosen = self.chosen_cupti.as_deref();
        let found = Cupti::start_best(chosen, &self.places, &needs, |cupti| Ok(cupti.release));
        found.ok()?.ok()
    }

    fn needs(&self, driver: Option<Driver>) -> Needs {
        Needs {
            compute_capabilities: self.compute_capabilities.clone(),
            driver: driver.and_then(Driver::release),
        }
    }

    fn wanted(&self) -> Wanted {
        // A `torch.profiler` that takes CUPTI over inherits the kinds of record that are on, and
        // would count each synchronisation as the GPU's work.
        let stream_events = self.forces_stream_events || !has_pytorch();
        let mut calls: fn(&str) -> bool = is_call_wanted;
        if stream_events {
            calls = |name| is_call_wanted(name) || records::records_event(name);
        }
        Wanted {
            calls,
            whole_graphs: self.whole_graphs && !self.is_late,
            stream_events,
            memory: self.records_memory,
        }
    }
}

/// Keeps the one CUPTI of this process from one recording to the next.
pub struct Setup {
    outbox: &'static Outbox,
    translator: &'static Translator,
    counters: &'static CounterCollector,
    tracing: OnceLock<&'static Tracing>,
    /// Whether this process has loaded a CUPTI itself, as opposed to inheriting one in a fork.
    has_tried_cupti: AtomicBool,
    /// What has happened in this process that makes it unsafe to take CUPTI out.
    unsafe_use: OnceLock<&'static str>,
}

impl Setup {
    pub fn new(
        outbox: &'static Outbox,
        translator: &'static Translator,
        counters: &'static CounterCollector,
    ) -> Self {
        Setup {
            outbox,
            translator,
            counters,
            tracing: OnceLock::new(),
            has_tried_cupti: AtomicBool::new(false),
            unsafe_use: OnceLock::new(),
        }
    }

    /// Says why CUPTI must stay in this process, in words that follow "because".
    pub fn why_cupti_must_stay(&self, tracing: &Tracing) -> Option<String> {
        let unsafe_use = self.unsafe_use.get().map(|&reason| reason.to_owned());
        reason_to_stay(tracing.cupti.release).or(unsafe_use)
    }

    /// Whether CUPTI is on from an earlier recording.
    pub fn is_still_on(&self) -> bool {
        self.tracing
            .get()
            .is_some_and(|tracing| tracing.has_started())
    }

    /// Turns tracing on after a suspension, in which CUPTI may have stayed hooked in.
    pub fn resume_tracing(
        &self,
        tracing: &Tracing,
        is_attached: bool,
        settings: &GpuSettings,
        driver: Driver,
    ) -> Result<(), cupti::Error> {
        let wanted = settings.wanted();
        let start = || start_late(tracing, wanted);
        self.begin_session();
        if is_attached {
            safepoint::with_calls_held(tracing, driver, start)
        } else {
            safepoint::with_cuda_still(tracing, driver, start)
        }
    }

    /// Has CUPTI deliver to the translator, or says why it cannot.
    pub fn start_tracing(
        &self,
        settings: &GpuSettings,
        driver: Option<Driver>,
    ) -> Result<&'static Tracing, String> {
        if settings.whole_graphs && settings.is_late {
            self.outbox.note(Level::WARNING, TOO_LATE_FOR_WHOLE_GRAPHS);
        }
        let tracing = match self.tracing.get() {
            Some(&tracing) => {
                self.turn_on(tracing, settings, driver)
                    .map_err(|error| error.to_string())?;
                tracing
            }
            None => self.install(settings, driver)?,
        };
        if tracing.cupti.lacks_crash_fixes() {
            let upgrade = cupti::upgrade_advice(settings.places.is_jetson);
            self.outbox.note(
                Level::INFO,
                &format!("{LACKS_CRASH_FIXES}. For a service, {upgrade}"),
            );
        }
        Ok(tracing)
    }

    /// Loads the best CUPTI that starts.
    fn install(
        &self,
        settings: &GpuSettings,
        driver: Option<Driver>,
    ) -> Result<&'static Tracing, String> {
        if Tracing::installed().is_some() && !self.has_tried_cupti.load(Relaxed) {
            return Err(FORKED_AFTER_CUDA.to_owned());
        }
        self.has_tried_cupti.store(true, Relaxed);

        let needs = settings.needs(driver);
        let chosen = settings.chosen_cupti.as_deref();
        let started = Cupti::start_best(chosen, &settings.places, &needs, |cupti| {
            // A recent driver reports the runtime's calls into it only to a recent CUPTI that was
            // there when CUDA started.
            let has_recent_driver = needs.driver.is_some_and(|driver| driver.0 >= 12);
            let is_blind = has_recent_driver && (settings.is_late || cupti.release.0 < 12);
            Tracing::install(cupti, is_blind, self.translator, |tracing| {
                self.turn_on(tracing, settings, driver)
            })
        });
        let tracing = started
            .map_err(|error| error.to_string())?
            .map_err(|error| error.to_string())?;

        if chosen.is_some_and(|chosen| !tracing.cupti.path.starts_with(chosen)) {
            let path = tracing.cupti.path.display();
            self.outbox.note(
                Level::INFO,
                &format!("it had already loaded {path}, so that is used in place of --cupti"),
            );
        }
        Ok(self.tracing.get_or_init(|| tracing))
    }

    fn turn_on(
        &self,
        tracing: &'static Tracing,
        settings: &GpuSettings,
        driver: Option<Driver>,
    ) -> Result<(), cupti::Error> {
        if settings.whole_graphs && !settings.is_late {
            self.unsafe_use.get_or_init(|| AFTER_WHOLE_GRAPHS);
        }
        if settings.has_exact_counters && (!settings.is_late || tracing.announces_launches_late()) {
            self.unsafe_use.get_or_init(|| AFTER_COUNTERS);
        }
        if tracing.has_started() && tracing.delivers_here(driver) {
            self.translator.begin_recording(monotonic_ns());
            tracing.resume();
            return Ok(());
        }

        self.begin_session();
        let wanted = settings.wanted();
        if !settings.is_late {
            self.check_alone(tracing)?;
            return tracing.start(wanted);
        }
        let start = || {
            self.check_alone(tracing)?;
            start_late(tracing, wanted)?;
            if self.why_cupti_must_stay(tracing).is_none() {
                self.counters.start_in_hold(tracing, settings.stalls);
            }
            Ok(())
        };
        match driver {
            Some(driver) if tracing.has_started() => {
                safepoint::with_calls_held(tracing, driver, start)
            }
            Some(driver) => safepoint::with_cuda_still(tracing, driver, start),
            None => start(),
        }
    }

    /// Readies the translator for a CUPTI that is about to start.
    fn begin_session(&self) {
        self.translator.begin_recording(monotonic_ns());
        let mut state = self.translator.lock();
        state.switches.forget_captures();
        state.recording.leak = LeakWatch::default();
    }

    fn check_alone(&self, tracing: &Tracing) -> Result<(), cupti::Error> {
        match tracing.check_alone() {
            // Some builds of PyTorch subscribe whether or not they will ever profile.
            Err(error) if error.code == cupti::Error::MULTIPLE_SUBSCRIBERS && has_pytorch() => {
                self.unsafe_use.get_or_init(|| SHARED);
                Ok(())
            }
            alone => alone,
        }
    }
}

fn start_late(tracing: &Tracing, wanted: Wanted) -> Result<(), cupti::Error> {
    tracing.start(wanted)?;
    tracing.describe_existing(wanted);
    Ok(())
}

fn is_call_wanted(name: &str) -> bool {
    name == HEARTBEAT_CALL || records::is_recorded_call(name)
}

fn has_pytorch() -> bool {
    local::loader::libraries()
        .iter()
        .any(|path| path.ends_with("libtorch_cpu.so"))
}
