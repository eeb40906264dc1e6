//! Takes CUPTI's records through one recording, and works out how far they are complete.

use std::ops::Range;
use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use wire::codes::{HoleCause, Level};
use wire::record::Hole;

use crate::canary::{Canary, Stream};
use crate::outbox::Parcel;
use crate::probe::Probe;
use crate::system::lock;

/// A copy from pageable memory starts on the GPU long before CUPTI makes its record, which it does as the call
/// returns. Nothing shows that such a call is under way, so checkpoints stay this far behind.
const UNRECORDED_NS: u64 = 100_000_000;

/// How long the end of a recording waits for work that is under way, which would otherwise be left out.
const IN_FLIGHT_TIMEOUT: Duration = Duration::from_millis(150);

/// How long a buffer from before the recording may take to come back. Another profiler may have been given it meanwhile.
const EARLIER_BUFFER_NS: u64 = 5_000_000_000;

pub struct Session {
    pub tracing: &'static Tracing,
    canary: Canary,
    pub complete_ns: u64,
    /// When tracing began, if the program was running by then.
    joined_ns: Option<u64>,
}

impl Session {
    pub fn new(tracing: &'static Tracing, driver: Option<Driver>, complete_ns: u64, is_late: bool) -> Self {
        Session { tracing, canary: Canary::new(tracing, driver), complete_ns, joined_ns: is_late.then(monotonic_ns) }
    }

    /// Returns `false` if the records now go to someone else.
    pub fn flush(&mut self, probe: &Probe, now: u64) -> bool {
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

    /// Takes every record, finished or not. Returns `false` if some went to someone else.
    pub fn end_with_process(&self, probe: &Probe, now: u64) -> bool {
        let _ = self.tracing.flush(true);
        probe.counters.finish(probe, false);
        if !self.has_delivered(now) {
            return false;
        }
        self.report_loss(probe, HoleCause::UNTIMED);
        let last_kernel = lock(&probe.translator).untimed_last_kernel.take();
        if let Some(name) = last_kernel {
            let text = format!("the last kernel that CUPTI reported came without times: {name}");
            probe.outbox.note(Level::WARNING, &text);
        }
        true
    }

    /// Ends the recording of a program that runs on, which a forced flush would harm. Returns `false` if the records go
    /// to someone else.
    pub fn leave(&self, probe: &Probe, now: u64) -> bool {
        let is_whole = self.has_delivered(now) || self.tracing.is_heard(self.canary.driver) && self.await_delivery(now);
        if !is_whole {
            let no_delivery = self.tracing.peek(self.canary.driver);
            let mut translator = lock(&probe.translator);
            if no_delivery.is_none() && translator.has_heard_canary {
                return false;
            }
            translator.sleep();
            // Work that is still in flight lies outside the recording, and so is not counted as lost.
            self.mark(probe, HoleCause::NOT_RECORDED, 0);
        }
        probe.counters.finish(probe, true);
        self.report_loss(probe, HoleCause::NOT_RECORDED);
        true
    }

    fn has_delivered(&self, time_ns: u64) -> bool {
        self.tracing.buffers.oldest_lent_ns().is_none_or(|lent_ns| lent_ns >= time_ns)
    }

    /// Says whether all that was launched by `time_ns` came in time.
    fn await_delivery(&self, time_ns: u64) -> bool {
        let deadline = Instant::now() + IN_FLIGHT_TIMEOUT;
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

pub fn mark(probe: &Probe, span: Range<u64>, cause: HoleCause, events: u64) {
    let mut parcel = Parcel::default();
    parcel.add_hole(Hole {
        process: wire::ProcessId::NODE,
        start_ns: span.start.min(span.end),
        end_ns: span.end,
        cause,
        events,
    });
    probe.outbox.offer(parcel);
}
