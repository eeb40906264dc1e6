//! Times the rounds of sampling.
//!
//! A reader takes the samples of a run to be evenly spaced, so rounds keep to a fixed period. The
//! period changes now and then, so that it cannot keep step with a loop of the program's.

use std::time::Duration;

use cupti::clock::monotonic_ns;
use wire::measure::Span;

/// Each period is between this and twice this.
const MIN_PERIOD_NS: u64 = 7_000_000;

const ROUNDS_PER_PERIOD: u32 = 40;

/// How late a round may be and still count as on time.
const MAX_LATENESS_NS: u64 = 300_000;

/// The longest time that a sample stands for. One that comes later leaves a gap.
pub const MAX_SAMPLE_NS: u64 = 50_000_000;

pub struct Metronome {
    previous_ns: u64,
    period_ns: u64,
    rounds: u32,
}

impl Metronome {
    pub fn new() -> Self {
        Metronome {
            previous_ns: monotonic_ns(),
            period_ns: 0,
            rounds: 0,
        }
    }

    /// Waits for the next round, and gives the time that its samples stand for, which ends now.
    pub fn wait(&mut self) -> Span {
        if self.rounds.is_multiple_of(ROUNDS_PER_PERIOD) {
            // The low bits of the clock serve as a random number.
            self.period_ns =
                MIN_PERIOD_NS + monotonic_ns().wrapping_mul(0x9e37_79b9) % MIN_PERIOD_NS;
        }
        self.rounds = self.rounds.wrapping_add(1);
        let due_ns = self.previous_ns + self.period_ns;
        std::thread::sleep(Duration::from_nanos(due_ns.saturating_sub(monotonic_ns())));

        let now = monotonic_ns();
        let end_ns = if now > due_ns + MAX_LATENESS_NS {
            now
        } else {
            due_ns
        };
        let start_ns = self.previous_ns.max(end_ns.saturating_sub(MAX_SAMPLE_NS));
        self.previous_ns = end_ns;
        Span::new(start_ns, end_ns)
    }
}
