//! Gives each line of a log its time. Old releases print none, and new ones only whole seconds.

use std::time::Duration;

use super::calendar::Calendar;
use super::stamp::{SECOND, Stamp};

/// A longer jump forward is a board without a battery learning the date.
const MAX_PAUSE: u64 = 365 * 86_400 * SECOND;

/// The interval of a log with times is the median of this many first steps.
const STEPS_MEASURED: usize = 31;

pub struct Clock {
    given: Option<u64>,
    pub calendar: Calendar,
    /// The last stamp, and the time that it was given.
    anchor: Option<(Stamp, u64)>,
    last: Option<u64>,
    last_had_stamp: bool,
    steps: Vec<u64>,
    /// Whether a line without a stamp was placed.
    pub counted: bool,
    /// Whether lines shared a stamp of whole seconds.
    pub spread: bool,
    pub jumps: u64,
}

impl Clock {
    pub fn new(interval: Option<Duration>) -> Self {
        Clock {
            given: interval.map(|interval| interval.as_nanos().clamp(1, MAX_PAUSE.into()) as u64),
            calendar: Calendar::default(),
            anchor: None,
            last: None,
            last_had_stamp: false,
            steps: Vec::new(),
            counted: false,
            spread: false,
            jumps: 0,
        }
    }

    pub fn is_assumed(&self) -> bool {
        self.counted && self.known_interval().is_none()
    }

    fn known_interval(&self) -> Option<u64> {
        self.steps.get(self.steps.len() / 2).copied().or(self.given)
    }

    pub fn interval(&self) -> u64 {
        self.known_interval().unwrap_or(SECOND)
    }

    pub fn last(&self) -> u64 {
        self.last.unwrap_or(0)
    }

    /// Whether a line with this stamp shares it with the one before, so that its place depends on how many more do.
    pub fn repeats(&self, stamp: Option<Stamp>) -> bool {
        stamp.is_some() && stamp == self.anchor.map(|(stamp, _)| stamp)
    }

    /// The time of a line that does not repeat a stamp.
    pub fn next(&mut self, stamp: Option<Stamp>) -> u64 {
        let counted = self.last.map_or(0, |last| last + self.interval());
        let time = stamp.and_then(|stamp| self.follow(stamp)).unwrap_or(counted);
        match stamp {
            Some(stamp) => self.anchor = Some((stamp, time)),
            None => self.counted = true,
        }
        self.last_had_stamp = stamp.is_some();
        *self.last.insert(time)
    }

    /// The time that a stamp has by its distance from the last one. `None` for the first, and after a jump.
    fn follow(&mut self, stamp: Stamp) -> Option<u64> {
        let (before, then) = self.anchor?;
        let step = self.calendar.step(before, stamp, self.known_interval());
        let step = step.and_then(|step| u64::try_from(step).ok()).filter(|&step| step < MAX_PAUSE);
        let Some(time) = step.map(|step| then + step).filter(|&time| time > self.last()) else {
            self.jumps += 1;
            return None;
        };
        if self.last_had_stamp {
            self.measure_step_to(time);
        }
        Some(time)
    }

    /// The time of the next of `repeats` lines that repeat the last stamp, which share its last digit's span evenly.
    pub fn next_repeat(&mut self, repeats: usize) -> u64 {
        let resolution_ns = self.anchor.map_or(SECOND, |(stamp, _)| stamp.resolution_ns);
        self.spread |= resolution_ns == SECOND;
        let time = self.last() + (resolution_ns / (repeats as u64 + 1)).max(1);
        self.measure_step_to(time);
        *self.last.insert(time)
    }

    fn measure_step_to(&mut self, time: u64) {
        if self.steps.len() < STEPS_MEASURED {
            self.steps.push(time - self.last());
            self.steps.sort_unstable();
        }
    }
}
