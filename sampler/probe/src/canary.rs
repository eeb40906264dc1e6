//! Tells an idle program from one whose records go to another profiler.
//!
//! `torch.profiler` replaces our callbacks without a word, and both cases are then silence. So the probe makes a
//! harmless driver call of its own, and sees whether its record comes back.

use cupti::Tracing;
use cupti::driver::Driver;

/// After this many silent turns, only one turn in as many flushes: if another profiler does have the stream, every
/// flush costs it one of its few buffers.
const SILENT_TURNS: u32 = 10;

/// Calls that are made to learn whether this CUPTI records them at all.
const TRIALS: u32 = 10;

pub enum Stream {
    Ours,
    /// Nothing is known about this turn, so it may not be called complete.
    Silent,
    Taken,
}

pub struct Canary {
    pub driver: Option<Driver>,
    exchanges: u64,
    silent_turns: u32,
    trials: u32,
}

impl Canary {
    pub const CALL: &str = "cuDriverGetVersion";

    pub fn new(tracing: &Tracing, driver: Option<Driver>) -> Self {
        Canary { driver, exchanges: tracing.buffers.exchanges(), silent_turns: 0, trials: 0 }
    }

    /// Flushes CUPTI. The call's absence only counts as proof once it `works`, which means that it has been heard.
    pub fn flush(&mut self, tracing: &Tracing, works: bool) -> Stream {
        let before = self.exchanges;
        let is_silent = || tracing.buffers.exchanges() == before;
        if self.silent_turns < SILENT_TURNS || self.silent_turns.is_multiple_of(SILENT_TURNS) || !is_silent() {
            if !works && self.trials < TRIALS {
                self.trials += 1;
                self.sing();
            }
            let _ = tracing.flush(false);
            if works && is_silent() && self.sing() {
                let _ = tracing.flush(false);
                // Before 13.0 all threads share one buffer, which a running kernel keeps with CUPTI.
                let may_be_held = tracing.cupti.release.0 < 13 && tracing.buffers.oldest_lent_ns().is_some();
                if is_silent() && !may_be_held {
                    return Stream::Taken;
                }
            }
        }
        if is_silent() {
            self.silent_turns += 1;
            return Stream::Silent;
        }
        (self.exchanges, self.silent_turns) = (tracing.buffers.exchanges(), 0);
        Stream::Ours
    }

    fn sing(&self) -> bool {
        self.driver.and_then(Driver::release).is_some()
    }
}
