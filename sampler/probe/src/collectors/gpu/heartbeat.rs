//! Tells an idle program from one whose records go to another profiler.
//!
//! `torch.profiler` replaces our callbacks without a word, and both cases are then silence. So the
//! probe makes a harmless driver call of its own, the heartbeat, and sees whether its record comes
//! back.

use cupti::Tracing;
use cupti::driver::Driver;

pub const HEARTBEAT_CALL: &str = "cuDriverGetVersion";

/// After this many silent periods, CUPTI is flushed only once in as many: if another profiler does
/// get the records, every flush costs it one of its few buffers.
const SILENT_PERIODS: u32 = 10;

/// How many heartbeats are made to learn whether this CUPTI records them at all.
const MAX_TRIALS: u32 = 10;

/// Where CUPTI's records went in one period.
pub enum Destination {
    Here,
    /// Nothing is known about this period, so it may not be called complete.
    Unknown,
    AnotherProfiler,
}

pub struct Heartbeat {
    tracing: &'static Tracing,
    driver: Option<Driver>,
    /// CUPTI's count of exchanged buffers when it was last heard from.
    exchanges: u64,
    silent_periods: u32,
    trials: u32,
}

impl Heartbeat {
    pub fn new(tracing: &'static Tracing, driver: Option<Driver>) -> Self {
        Heartbeat {
            tracing,
            driver,
            exchanges: tracing.buffers().exchanges(),
            silent_periods: 0,
            trials: 0,
        }
    }

    /// Flushes CUPTI. A missing heartbeat only counts as proof once one `has_been_recorded`.
    pub fn flush(&mut self, has_been_recorded: bool) -> Destination {
        let is_due = self.silent_periods < SILENT_PERIODS
            || self.silent_periods.is_multiple_of(SILENT_PERIODS);
        if is_due || !self.is_silent() {
            if !has_been_recorded && self.trials < MAX_TRIALS {
                self.trials += 1;
                self.beat();
            }
            let _ = self.tracing.flush(false);
            if has_been_recorded && self.is_silent() && self.is_beat_lost() {
                return Destination::AnotherProfiler;
            }
        }

        if self.is_silent() {
            self.silent_periods += 1;
            return Destination::Unknown;
        }
        self.exchanges = self.tracing.buffers().exchanges();
        self.silent_periods = 0;
        Destination::Here
    }

    fn is_silent(&self) -> bool {
        self.tracing.buffers().exchanges() == self.exchanges
    }

    /// Makes the call, and says whether it could.
    fn beat(&self) -> bool {
        self.driver.and_then(Driver::release).is_some()
    }

    /// Makes the call, and says whether its record has surely gone elsewhere.
    fn is_beat_lost(&self) -> bool {
        if !self.beat() {
            return false;
        }
        let _ = self.tracing.flush(false);
        // Before 13.0 all threads share one buffer, which a running kernel keeps with CUPTI.
        let may_be_held =
            self.tracing.cupti.release.0 < 13 && self.tracing.buffers().oldest_lent_ns().is_some();
        self.is_silent() && !may_be_held
    }
}
