//! Gives each line of a log its time. Old releases print none, and new ones only whole seconds.

use std::time::Duration;

use super::calendar::Calendar;
use super::stamp::{SECOND, Stamp};

/// A jump forward by this much or more is no pause, but a board without a battery learning the
/// date.
const MAX_PAUSE_NS: u64 = 365 * 86_400 * SECOND;

/// The interval of a log with times is the median of this many of its first intervals.
const MEASURED_INTERVALS: usize = 31;

/// Turns the stamps of a log's lines into times that start at 0 and always grow.
#[derive(Default)]
pub struct Clock {
    /// The interval that the user gave.
    given_interval_ns: Option<u64>,
    /// The first intervals between lines with stamps, sorted.
    measured_intervals_ns: Vec<u64>,
    pub calendar: Calendar,
    anchor: Option<Anchor>,
    /// The time of the latest line.
    last_ns: Option<u64>,
    last_had_stamp: bool,
    /// Whether any line had no stamp, and was placed one interval after the line before.
    pub has_unstamped_lines: bool,
    /// Whether any lines shared a stamp of whole seconds, and were spread over it.
    pub has_spread_lines: bool,
    /// Whether the stamps ever jumped back, or too far ahead.
    pub has_jumped: bool,
}

/// The latest stamp, and the time that its line was given.
#[derive(Clone, Copy)]
struct Anchor {
    stamp: Stamp,
    time_ns: u64,
}

impl Clock {
    pub fn new(interval: Option<Duration>) -> Self {
        let given_interval_ns =
            interval.map(|interval| interval.as_nanos().clamp(1, MAX_PAUSE_NS.into()) as u64);
        Clock {
            given_interval_ns,
            ..Clock::default()
        }
    }

    /// Whether lines were placed by tegrastats' default interval, for lack of any other.
    pub fn is_interval_assumed(&self) -> bool {
        self.has_unstamped_lines && self.known_interval_ns().is_none()
    }

    fn known_interval_ns(&self) -> Option<u64> {
        let median = self
            .measured_intervals_ns
            .get(self.measured_intervals_ns.len() / 2);
        median.copied().or(self.given_interval_ns)
    }

    /// The usual time between lines.
    pub fn interval_ns(&self) -> u64 {
        self.known_interval_ns().unwrap_or(SECOND)
    }

    /// The time of the latest line.
    pub fn last_ns(&self) -> u64 {
        self.last_ns.unwrap_or(0)
    }

    /// Whether a line shares its stamp with the one before, so that its time depends on how many
    /// more do.
    pub fn is_repeat(&self, stamp: Option<Stamp>) -> bool {
        self.anchor
            .is_some_and(|anchor| Some(anchor.stamp) == stamp)
    }

    /// The time of the next line, which does not repeat a stamp.
    pub fn next(&mut self, stamp: Option<Stamp>) -> u64 {
        let mut time_ns = self
            .last_ns
            .map_or(0, |last_ns| last_ns + self.interval_ns());
        if let Some(stamp) = stamp {
            time_ns = self.time_by_anchor(stamp).unwrap_or(time_ns);
            self.anchor = Some(Anchor { stamp, time_ns });
        } else {
            self.has_unstamped_lines = true;
        }
        self.last_had_stamp = stamp.is_some();
        self.last_ns = Some(time_ns);
        time_ns
    }

    /// The time that a stamp has by its distance from the latest. It is `None` for the first, and
    /// after a jump.
    fn time_by_anchor(&mut self, stamp: Stamp) -> Option<u64> {
        let anchor = self.anchor?;
        let elapsed_ns = self
            .calendar
            .elapsed_ns(anchor.stamp, stamp, self.known_interval_ns());
        let pause_ns = elapsed_ns.filter(|ns| (0..i128::from(MAX_PAUSE_NS)).contains(ns));
        let time_ns = pause_ns.map(|ns| anchor.time_ns + ns as u64);
        let Some(time_ns) = time_ns.filter(|&time_ns| time_ns > self.last_ns()) else {
            self.has_jumped = true;
            return None;
        };
        if self.last_had_stamp {
            self.measure_interval_to(time_ns);
        }
        Some(time_ns)
    }

    /// The time of the next of `repeats` lines that repeat the latest stamp. They share the span of
    /// its last digit evenly.
    pub fn next_repeat(&mut self, repeats: usize) -> u64 {
        let resolution_ns = self
            .anchor
            .map_or(SECOND, |anchor| anchor.stamp.resolution_ns);
        self.has_spread_lines |= resolution_ns == SECOND;
        let time_ns = self.last_ns() + (resolution_ns / (repeats as u64 + 1)).max(1);
        self.measure_interval_to(time_ns);
        self.last_ns = Some(time_ns);
        time_ns
    }

    fn measure_interval_to(&mut self, time_ns: u64) {
        if self.measured_intervals_ns.len() < MEASURED_INTERVALS {
            self.measured_intervals_ns.push(time_ns - self.last_ns());
            self.measured_intervals_ns.sort_unstable();
        }
    }
}
