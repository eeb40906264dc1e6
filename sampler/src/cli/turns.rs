//! What `--every` needs of the other options.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Options;
use crate::sources::schedule::Schedule;

/// A shorter turn would be over before a probe has woken.
const MIN_TURN: Duration = Duration::from_millis(10);

impl Options {
    /// Refuses the options that make no sense with `--every`.
    pub fn check_turns(&self) -> Result<()> {
        let Some(every) = self.service.every else {
            return Ok(());
        };
        let duration = self.duration.context(
            "--every needs --duration, the length of each turn: --every 1min --duration 1s",
        )?;
        ensure!(
            duration < every,
            "--duration must be shorter than --every, since it is the length of each turn. To \
             record without a pause, leave out --every"
        );
        ensure!(
            duration >= MIN_TURN,
            "with --every, --duration must be at least {MIN_TURN:?}. Try 1s"
        );
        ensure!(
            self.links.replay.is_none(),
            "--every is for recording, and --replay sends a trace as it is"
        );
        ensure!(
            self.service.capture_range.is_none(),
            "--capture-range needs the program traced all the time, and --every leaves it alone \
             between turns. Choose one"
        );
        ensure!(
            !self.counters.are_exact(),
            "exact counters hold the program up, and would start afresh in each turn of --every. \
             Add --counter-mode sampled, or use --counters stalls"
        );
        Ok(())
    }

    /// The turns of `--every`, if the first is at `first_ns`.
    pub fn schedule(&self, first_ns: u64) -> Option<Schedule> {
        let every_ns = self.service.every?.as_nanos() as u64;
        Some(Schedule {
            first_ns,
            every_ns,
            turn_ns: self.duration?.as_nanos() as u64,
        })
    }
}
