//! `power.total`, added up from sensors that are read apart and may appear at different times.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::reading::Reading;
use crate::sensor::Poll;
use crate::series::{Series, Unit};

/// One way to add up the total.
pub struct Sum {
    /// The names of the readings to add.
    parts: Vec<String>,
    series: Series,
}

impl Sum {
    /// `source` tells the trace's reader what was added.
    pub fn new(parts: Vec<String>, source: String) -> Self {
        Sum {
            parts,
            series: PowerTotal::series(source),
        }
    }
}

/// Collects the readings of the parts, and records their sum whenever each has a new one.
pub struct PowerTotal {
    /// The ways to add up the total, best first.
    sums: Vec<Sum>,
    /// Every known part, with its reading since the last sum. A sum needs all of its parts, because
    /// fewer would give a false low.
    readings: Mutex<HashMap<String, Option<i64>>>,
}

impl PowerTotal {
    pub fn new(sums: Vec<Sum>) -> Self {
        PowerTotal {
            sums,
            readings: Mutex::default(),
        }
    }

    /// The total's series, with this source.
    pub fn series(source: String) -> Series {
        Series::new("power.total", Unit::MILLIWATTS, source)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Option<i64>>> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the machine has this part, whether or not it will answer.
    pub fn add_part(&self, part: &str) {
        self.lock().entry(part.to_owned()).or_default();
    }

    /// Takes one part's reading, and records the total if that was the last one missing.
    pub fn record(&self, poll: &mut Poll, part: &str, milliwatts: Reading) {
        let mut readings = self.lock();
        let best = self
            .sums
            .iter()
            .find(|sum| sum.parts.iter().all(|name| readings.contains_key(name)));
        let Some(sum) = best else { return };
        if !sum.parts.iter().any(|name| name == part) {
            return;
        }

        readings.insert(part.to_owned(), milliwatts.ok());
        if milliwatts.is_err() {
            poll.record(&sum.series, milliwatts);
            return;
        }

        let total = sum
            .parts
            .iter()
            .try_fold(0_i64, |total, name| total.checked_add(readings[name]?));
        if let Some(total) = total {
            for reading in readings.values_mut() {
                *reading = None;
            }
            poll.record(&sum.series, Ok(total));
        }
    }
}
