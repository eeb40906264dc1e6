//! The time-weighted sum of a sensor's readings.

use serde::{Deserialize, Serialize};
use wire::measure::Span;

/// What a sensor read over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// The time for which there is a reading. The other fields mean nothing while this is 0.
    pub covered_ns: u64,
    /// The mean, weighted by time.
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

impl Level {
    /// Adds what the sensor read in some other time.
    pub fn merge(&mut self, other: &Level) {
        if self.covered_ns == 0 {
            *self = *other;
        } else if other.covered_ns > 0 {
            self.covered_ns = self.covered_ns.saturating_add(other.covered_ns);
            let weight = other.covered_ns as f64 / self.covered_ns as f64;
            self.mean += (other.mean - self.mean) * weight;
            self.min = self.min.min(other.min);
            self.max = self.max.max(other.max);
        }
    }

    /// The level of all `readings` together.
    pub(crate) fn of(readings: &[Reading]) -> Level {
        let mut level = Level::default();
        for reading in readings {
            level.merge(&reading.level);
        }
        level
    }
}

/// A sensor's level, with the time for which it holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub span: Span,
    pub level: Level,
}

impl Reading {
    /// The level over the part of the reading that lies in `window`.
    pub fn within(&self, window: Span) -> Level {
        let share = self.span.clip(window).duration() as f64 / self.span.duration() as f64;
        Level {
            covered_ns: (self.level.covered_ns as f64 * share).ceil() as u64,
            ..self.level
        }
    }
}

/// The readings that overlap `window`. `readings` must be in order.
pub(crate) fn readings_in(readings: &[Reading], window: Span) -> impl Iterator<Item = &Reading> {
    let first = readings.partition_point(|reading| reading.span.end <= window.start);
    readings[first..]
        .iter()
        .take_while(move |reading| reading.span.start < window.end)
}
