//! Takes CUPTI's records through one recording, and works out how far they are complete.

use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use wire::codes::{HoleCause, Level};

use super::heartbeat::{Destination, Heartbeat};
use super::translator::Translator;
use crate::outbox::Outbox;

/// How far checkpoints stay behind what has been delivered. A copy from pageable memory starts on
/// the GPU long before CUPTI makes its record, which it does as the call returns, and nothing shows
/// that such a call is under way.
const CHECKPOINT_LAG_NS: u64 = 100_000_000;

/// How long the end of a recording waits for work that is under way, which would otherwise be left
/// out.
const IN_FLIGHT_TIMEOUT: Duration = Duration::from_millis(150);

/// How long a buffer from before the recording may take to come back. Another profiler may have
/// been given it meanwhile.
const EARLIER_BUFFER_TIMEOUT_NS: u64 = 5_000_000_000;

/// The records go to another profiler now.
pub struct TakenOver;

/// The tracing of the GPU in one recording.
pub struct Session {
    outbox: &'static Outbox,
    translator: &'static Translator,
    pub tracing: &'static Tracing,
    pub driver: Option<Driver>,
    heartbeat: Heartbeat,
    /// The time up to which all records have been sent.
    pub complete_ns: u64,
    /// When tracing began, if the program was running by then.
    pub joined_ns: Option<u64>,
}

impl Session {
    pub fn new(
        outbox: &'static Outbox,
        translator: &'static Translator,
        tracing: &'static Tracing,
        driver: Option<Driver>,
        start_ns: u64,
    ) -> Self {
        let heartbeat = Heartbeat::new(tracing, driver);
        Session {
            outbox,
            translator,
            tracing,
            driver,
            heartbeat,
            complete_ns: start_ns,
            joined_ns: None,
        }
    }

    /// Has finished records delivered, and moves `complete_ns` on.
    pub fn flush(&mut self, now: u64) -> Result<(), TakenOver> {
        let has_seen_heartbeat = self.translator.lock().recording.has_seen_heartbeat;
        match self.heartbeat.flush(has_seen_heartbeat) {
            Destination::Here => {}
            Destination::Unknown => return Ok(()),
            Destination::AnotherProfiler => return Err(TakenOver),
        }

        let was_stepped = self.translator.lock().take_clock_step(self.tracing);
        if was_stepped {
            self.mark_hole(HoleCause::CLOCK_STEP, 0);
        }
        // What was under way as tracing began may have no times. It lies outside the recording, and
        // so is not lost.
        let is_joining = self
            .joined_ns
            .is_some_and(|joined_ns| self.complete_ns <= joined_ns);
        self.report_loss(!is_joining);

        let buffers = self.tracing.buffers();
        if let Some(joined_ns) = self.joined_ns
            && now > joined_ns + EARLIER_BUFFER_TIMEOUT_NS
        {
            buffers.write_off(joined_ns);
        }
        let delivered_ns = buffers
            .oldest_lent_ns()
            .map_or(now, |lent_ns| lent_ns.min(now));
        self.complete_ns = self
            .complete_ns
            .max(delivered_ns.saturating_sub(CHECKPOINT_LAG_NS));
        Ok(())
    }

    /// Takes every record, finished or not, from a program that is exiting.
    pub fn end_with_process(&self, now: u64) -> Result<(), TakenOver> {
        let _ = self.tracing.flush(true);
        if !self.tracing.has_delivered(now) {
            return Err(TakenOver);
        }
        self.report_loss(true);

        let last_kernel = self.translator.lock().recording.untimed_last_kernel.take();
        if let Some(name) = last_kernel {
            let text = format!("the last kernel that CUPTI reported came without times: {name}");
            self.outbox.note(Level::WARNING, &text);
        }
        Ok(())
    }

    /// Ends the recording of a program that runs on, which a forced flush would harm.
    pub fn leave(&self, now: u64) -> Result<(), TakenOver> {
        let is_whole = self.tracing.has_delivered(now)
            || (self.tracing.delivers_here(self.driver) && self.await_delivery(now));
        if !is_whole {
            self.take_held_records()?;
        }
        self.report_loss(false);
        Ok(())
    }

    /// Takes the finished records from the buffers that CUPTI still holds.
    fn take_held_records(&self) -> Result<(), TakenOver> {
        // The translator must sleep before deliveries go on, or those records would come twice.
        let paused = self.tracing.peek(self.driver);
        let mut state = self.translator.lock();
        if paused.is_none() && state.recording.has_seen_heartbeat {
            return Err(TakenOver);
        }
        state.recording.sleep();
        // Work that is still in flight lies outside the recording, and so is not counted as lost.
        self.mark_hole(HoleCause::NOT_RECORDED, 0);
        Ok(())
    }

    /// Flushes until all that was launched by `time_ns` has come, and says whether it came in time.
    fn await_delivery(&self, time_ns: u64) -> bool {
        let deadline = Instant::now() + IN_FLIGHT_TIMEOUT;
        while !self.tracing.has_delivered(time_ns) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
            let _ = self.tracing.flush(false);
        }
        self.tracing.has_delivered(time_ns)
    }

    /// Marks what CUPTI has dropped or left without times. At the edges of a recording, work
    /// without times lies outside it, and `untimed_is_lost` is false.
    pub fn report_loss(&self, untimed_is_lost: bool) {
        let dropped = self.tracing.take_dropped();
        if dropped > 0 {
            self.translator.note_dropped_records();
            self.mark_hole(HoleCause::CUPTI_DROPPED, dropped);
        }

        let untimed = std::mem::take(&mut self.translator.lock().recording.untimed);
        if untimed > 0 && untimed_is_lost {
            self.mark_hole(HoleCause::UNTIMED, untimed);
        } else if untimed > 0 {
            self.mark_hole(HoleCause::NOT_RECORDED, 0);
        }
    }

    /// Marks a loss without times of its own, which lies somewhere after the last checkpoint.
    fn mark_hole(&self, cause: HoleCause, events: u64) {
        self.outbox
            .mark_hole(self.complete_ns..monotonic_ns(), cause, events);
    }
}
