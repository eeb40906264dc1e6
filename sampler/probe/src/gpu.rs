//! Starts tracing the GPU for a recording, and marks the time in which it cannot be traced.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::records::Records;
use cupti::search::Places;
use cupti::{Cupti, Needs, Receiver, Tracing};
use wire::codes::{HoleCause, Level};
use wire::probe::Start;

use crate::canary::Canary;
use crate::probe::{self, Probe};
use crate::session::{Session, mark};
use crate::system::{self, lock};

const TAKEN_OVER: &str = "a profiler inside the program, such as torch.profiler, took CUPTI over, so its kernels \
    are missing from here on. Turn that profiler off to record them; ranges and sensors go on";

const TOO_LATE_FOR_WHOLE_GRAPHS: &str = "--graphs whole is ignored, because CUDA had started before this recording and \
    CUPTI would crash on a graph from then. Start the sampler before the program";

const LACKS_CRASH_FIXES: &str = "its CUPTI is that of CUDA 13.0 before Update 1, which can crash in a flush. The probe \
    avoids its other known crash, in programs with graphs";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The program is exiting.
    Exit,
    /// The program runs on.
    Stop,
}

#[derive(Default)]
pub enum Gpu {
    /// CUDA has not started, so there can be no GPU work to miss.
    #[default]
    Untried,
    Traced(Session),
    /// GPU work goes unseen from this time, which has not been marked yet.
    Blind(u64),
}

impl Gpu {
    pub fn is_untried(&self) -> bool {
        matches!(self, Gpu::Untried)
    }

    /// Returns a description of the library in use, which is empty if there is none. A failure becomes a note.
    pub fn start(&mut self, probe: &'static Probe, settings: &Start, places: &Places, is_late: bool) -> String {
        let now = monotonic_ns();
        *self = Gpu::Blind(now);
        if settings.no_cupti {
            return String::new();
        }
        let driver = Driver::loaded();
        match begin(probe, settings, places, driver, is_late) {
            Ok(tracing) => {
                probe.counters.start(probe, tracing, &settings.counters, is_late);
                system::at_exit(probe::exiting);
                *self = Gpu::Traced(Session::new(tracing, driver, now, is_late));
                format!("{} {}", tracing.cupti.release, tracing.cupti.path.display())
            }
            Err(reason) => {
                probe.outbox.note(Level::WARNING, &format!("its kernels cannot be recorded: {reason}"));
                String::new()
            }
        }
    }

    /// Has finished records delivered, and returns the time up to which they are complete.
    pub fn flush(&mut self, probe: &Probe, now: u64) -> u64 {
        match self {
            Gpu::Untried => now,
            Gpu::Blind(since) => {
                // Nothing is on its way, so nobody should wait for it.
                mark(probe, std::mem::replace(since, now)..now, HoleCause::NOT_RECORDED, 0);
                now
            }
            Gpu::Traced(session) => {
                let still_ours = session.flush(probe, now);
                let (tracing, complete_ns) = (session.tracing, session.complete_ns);
                probe.counters.report(probe);
                if still_ours { complete_ns } else { self.stand_down(probe, tracing, complete_ns..now) }
            }
        }
    }

    /// Like [`flush`](Self::flush), but takes what it can of the buffers with unfinished records, and ends the recording.
    pub fn finish(&mut self, probe: &Probe, now: u64, ending: Ending) -> u64 {
        if ending == Ending::Stop {
            lock(&probe.translator).end_at(now);
        }
        let complete_ns = self.flush(probe, now);
        let Gpu::Traced(session) = std::mem::replace(self, Gpu::Blind(complete_ns)) else { return complete_ns };
        let still_ours = match ending {
            Ending::Exit => session.end_with_process(probe, now),
            Ending::Stop => session.leave(probe, now),
        };
        if still_ours { now } else { self.stand_down(probe, session.tracing, complete_ns..now) }
    }

    /// CUPTI is left untouched from here: flushing or disabling would disturb the other profiler.
    fn stand_down(&mut self, probe: &Probe, tracing: &Tracing, unseen: Range<u64>) -> u64 {
        probe.outbox.note(Level::WARNING, TAKEN_OVER);
        probe.counters.finish(probe, true);
        tracing.buffers.write_off(monotonic_ns());
        *self = Gpu::Blind(unseen.start);
        self.flush(probe, unseen.end)
    }
}

fn begin(
    probe: &'static Probe,
    settings: &Start,
    places: &Places,
    driver: Option<Driver>,
    is_late: bool,
) -> Result<&'static Tracing, String> {
    if settings.whole_graphs && is_late {
        probe.outbox.note(Level::WARNING, TOO_LATE_FOR_WHOLE_GRAPHS);
    }
    let turn_on = |tracing: &'static Tracing| turn_on(probe, tracing, driver, settings.whole_graphs && !is_late);
    let tracing = match probe.tracing.get() {
        Some(&tracing) => turn_on(tracing).map(|()| tracing).map_err(|error| error.to_string())?,
        None => install(probe, settings, places, driver, is_late, turn_on)?,
    };
    if tracing.cupti.lacks_crash_fixes() {
        let upgrade = cupti::upgrade_advice(places.is_jetson);
        probe.outbox.note(Level::INFO, &format!("{LACKS_CRASH_FIXES}. For a service, {upgrade}"));
    }
    Ok(tracing)
}

fn turn_on(probe: &Probe, tracing: &Tracing, driver: Option<Driver>, whole_graphs: bool) -> Result<(), cupti::Error> {
    match tracing.check_alone() {
        // Some builds of PyTorch subscribe whether or not they will ever profile.
        Err(error) if error.code == cupti::Error::MULTIPLE_SUBSCRIBERS && has_pytorch() => {}
        alone => alone?,
    }
    let is_still_ours = tracing.has_started() && tracing.is_heard(driver);
    lock(&probe.translator).begin(probe, monotonic_ns());
    if is_still_ours {
        tracing.resume();
        return Ok(());
    }
    tracing.start(is_selected, whole_graphs)
}

fn install(
    probe: &'static Probe,
    settings: &Start,
    places: &Places,
    driver: Option<Driver>,
    is_late: bool,
    turn_on: impl Fn(&'static Tracing) -> Result<(), cupti::Error>,
) -> Result<&'static Tracing, String> {
    if Tracing::installed().is_some() && !probe.has_tried_cupti.load(Relaxed) {
        return Err("it was forked after CUDA had started. Start workers with spawn or exec".to_owned());
    }
    probe.has_tried_cupti.store(true, Relaxed);
    let needs =
        Needs { compute_capabilities: settings.compute_capabilities.clone(), driver: driver.and_then(Driver::release) };
    let chosen = Some(Path::new(&settings.cupti)).filter(|_| !settings.cupti.is_empty());
    let started = Cupti::start_best(chosen, places, &needs, |cupti| {
        // A recent driver reports the runtime's calls into it only to a recent CUPTI that was there when CUDA started.
        let is_blind = needs.driver.is_some_and(|driver| driver.0 >= 12) && (is_late || cupti.release.0 < 12);
        Tracing::install(cupti, is_blind, probe, &turn_on)
    });
    let tracing = started.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
    if chosen.is_some_and(|chosen| !tracing.cupti.path.starts_with(chosen)) {
        let path = tracing.cupti.path.display();
        probe.outbox.note(Level::INFO, &format!("it had already loaded {path}, so that is used in place of --cupti"));
    }
    Ok(probe.tracing.get_or_init(|| tracing))
}

fn is_selected(call: &str) -> bool {
    call == Canary::CALL || crate::activity::is_recorded(call)
}

fn has_pytorch() -> bool {
    cupti::loaded_libraries().iter().any(|path| path.ends_with("libtorch_cpu.so"))
}

impl Receiver for Probe {
    fn receive(&self, records: Records<'_>) {
        if let Some(tracing) = Tracing::installed().filter(|_| self.is_this_process() && self.outbox.is_open()) {
            lock(&self.translator).translate(self, tracing, records);
        }
    }
}
