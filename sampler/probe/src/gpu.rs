//! Drives CUPTI through one recording, and works out how far its records are complete.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::records::Records;
use cupti::search::Places;
use cupti::{Cupti, Needs, Receiver, Tracing};
use wire::codes::{HoleCause, Level};
use wire::probe::Start;
use wire::record::Hole;

use crate::canary::{Canary, Stream};
use crate::outbox::Parcel;
use crate::probe::{self, Probe};
use crate::system::{self, lock};

/// A copy from pageable memory starts on the GPU long before CUPTI makes its record, which it does as the call
/// returns. Nothing shows that such a call is under way, so checkpoints stay this far behind.
const UNRECORDED_NS: u64 = 100_000_000;

/// How long the end of a recording waits for work that is under way, which would otherwise come without times.
const IN_FLIGHT_PATIENCE: Duration = Duration::from_millis(150);

/// How long a buffer from before the recording may take to come back. Another profiler may have been given it meanwhile.
const EARLIER_BUFFER_NS: u64 = 5_000_000_000;

const TAKEN_OVER: &str = "a profiler inside the program, such as torch.profiler, took CUPTI over, so its kernels \
    are missing from here on. Turn that profiler off to record them; ranges and sensors go on";

const TOO_LATE_FOR_WHOLE_GRAPHS: &str = "--graphs whole is ignored, because CUDA had started before this recording and \
    CUPTI would crash on a graph from then. Start the sampler before the program";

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

pub struct Session {
    tracing: &'static Tracing,
    canary: Canary,
    complete_ns: u64,
    /// When tracing began, if the program was running by then.
    joined_ns: Option<u64>,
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
                let (canary, joined_ns) = (Canary::new(tracing, driver), is_late.then(monotonic_ns));
                *self = Gpu::Traced(Session { tracing, canary, complete_ns: now, joined_ns });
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

    /// Like [`flush`](Self::flush), but takes unfinished records too and ends the recording.
    pub fn finish(&mut self, probe: &Probe, now: u64, ending: Ending) -> u64 {
        if ending == Ending::Stop {
            lock(&probe.translator).end_at(now);
        }
        let complete_ns = self.flush(probe, now);
        let Gpu::Traced(session) = std::mem::replace(self, Gpu::Blind(complete_ns)) else { return complete_ns };
        if ending == Ending::Exit || !session.await_delivery(now) {
            let _ = session.tracing.flush(true);
        }
        probe.counters.finish(probe, ending == Ending::Stop);
        if !session.has_delivered(now) {
            return self.stand_down(probe, session.tracing, complete_ns..now);
        }
        // Work still in flight when the recording was asked to stop lies outside it, and so is not counted as lost.
        let untimed = if ending == Ending::Stop { HoleCause::NOT_RECORDED } else { HoleCause::UNTIMED };
        session.report_loss(probe, untimed);
        let last_kernel = lock(&probe.translator).untimed_last_kernel.take();
        if let Some(name) = last_kernel.filter(|_| ending == Ending::Exit) {
            probe
                .outbox
                .note(Level::WARNING, &format!("the last kernel that CUPTI reported came without times: {name}"));
        }
        now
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
    let tracing = match probe.tracing.get() {
        Some(tracing) => tracing,
        None => install(probe, settings, places, driver, is_late)?,
    };
    match tracing.check_alone() {
        // Some builds of PyTorch subscribe whether or not they will ever profile.
        Err(error) if error.code == cupti::Error::MULTIPLE_SUBSCRIBERS && has_pytorch() => {}
        alone => alone.map_err(|error| error.to_string())?,
    }
    if settings.whole_graphs && is_late {
        probe.outbox.note(Level::WARNING, TOO_LATE_FOR_WHOLE_GRAPHS);
    }
    let has_calls = tracing.has_started() && Canary::new(tracing, driver).is_heard(tracing);
    lock(&probe.translator).begin(probe, monotonic_ns());
    let wanted = (!has_calls).then_some(is_selected as fn(&str) -> bool);
    tracing.start(wanted, settings.whole_graphs && !is_late).map_err(|error| error.to_string())?;
    Ok(tracing)
}

fn install(
    probe: &'static Probe,
    settings: &Start,
    places: &Places,
    driver: Option<Driver>,
    is_late: bool,
) -> Result<&'static Tracing, String> {
    if Tracing::installed().is_some() {
        return Err("it was forked after CUDA had started. Start workers with spawn or exec".to_owned());
    }
    let needs =
        Needs { compute_capabilities: settings.compute_capabilities.clone(), driver: driver.and_then(Driver::release) };
    let chosen = Some(Path::new(&settings.cupti)).filter(|_| !settings.cupti.is_empty());
    let cupti = Cupti::load_best(chosen, places, &needs).map_err(|error| error.to_string())?;
    if chosen.is_some_and(|chosen| !cupti.path.starts_with(chosen)) {
        let path = cupti.path.display();
        probe.outbox.note(Level::INFO, &format!("it had already loaded {path}, so that is used in place of --cupti"));
    }
    // A recent driver reports the runtime's calls into it only to a recent CUPTI that was there when CUDA started.
    let is_blind_below_runtime = needs.driver.is_some_and(|driver| driver.0 >= 12) && (is_late || cupti.release.0 < 12);
    let tracing = Tracing::install(cupti, is_blind_below_runtime, probe).map_err(|error| error.to_string())?;
    Ok(probe.tracing.get_or_init(|| tracing))
}

fn is_selected(call: &str) -> bool {
    call == Canary::CALL || crate::activity::is_recorded(call)
}

fn has_pytorch() -> bool {
    cupti::loaded_libraries().iter().any(|path| path.ends_with("libtorch_cpu.so"))
}

impl Session {
    /// Returns `false` if the records now go to someone else.
    fn flush(&mut self, probe: &Probe, now: u64) -> bool {
        let (buffers, canary_works) = (&self.tracing.buffers, lock(&probe.translator).has_heard_canary);
        match self.canary.flush(self.tracing, canary_works) {
            Stream::Ours => {}
            Stream::Silent => return true,
            Stream::Taken => return false,
        }
        let was_stepped = lock(&probe.translator).take_clock_step(self.tracing);
        if was_stepped {
            self.mark(probe, HoleCause::CLOCK_STEP, 0);
        }
        // What was under way as tracing began may have no times. It lies outside the recording, and so is not lost.
        let is_joining = self.joined_ns.is_some_and(|joined_ns| self.complete_ns <= joined_ns);
        self.report_loss(probe, if is_joining { HoleCause::NOT_RECORDED } else { HoleCause::UNTIMED });
        if let Some(joined_ns) = self.joined_ns.filter(|joined_ns| now > joined_ns + EARLIER_BUFFER_NS) {
            buffers.write_off(joined_ns);
        }
        let delivered_ns = buffers.oldest_lent_ns().map_or(now, |lent_ns| lent_ns.min(now));
        self.complete_ns = self.complete_ns.max(delivered_ns.saturating_sub(UNRECORDED_NS));
        true
    }

    fn has_delivered(&self, time_ns: u64) -> bool {
        self.tracing.buffers.oldest_lent_ns().is_none_or(|lent_ns| lent_ns >= time_ns)
    }

    /// Says whether all that was launched by `time_ns` came in time.
    fn await_delivery(&self, time_ns: u64) -> bool {
        let deadline = Instant::now() + IN_FLIGHT_PATIENCE;
        while !self.has_delivered(time_ns) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
            let _ = self.tracing.flush(false);
        }
        self.has_delivered(time_ns)
    }

    fn report_loss(&self, probe: &Probe, untimed_cause: HoleCause) {
        let (dropped, untimed) = (self.tracing.take_dropped(), lock(&probe.translator).take_untimed());
        if dropped > 0 {
            self.mark(probe, HoleCause::CUPTI_DROPPED, dropped);
        }
        if untimed > 0 {
            self.mark(probe, untimed_cause, if untimed_cause == HoleCause::UNTIMED { untimed } else { 0 });
        }
    }

    /// A loss without times of its own lies somewhere after the last checkpoint.
    fn mark(&self, probe: &Probe, cause: HoleCause, events: u64) {
        mark(probe, self.complete_ns..monotonic_ns(), cause, events);
    }
}

fn mark(probe: &Probe, span: Range<u64>, cause: HoleCause, events: u64) {
    let mut parcel = Parcel::default();
    parcel.add_hole(Hole { process: 0, start_ns: span.start.min(span.end), end_ns: span.end, cause, events });
    probe.outbox.offer(parcel);
}

impl Receiver for Probe {
    fn receive(&self, records: Records<'_>) {
        if let Some(tracing) = Tracing::installed().filter(|_| self.is_this_process() && self.outbox.is_open()) {
            lock(&self.translator).translate(self, tracing, records);
        }
    }
}
