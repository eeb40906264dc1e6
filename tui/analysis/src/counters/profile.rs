//! All counters of one row of kernels, with where they come from.

use std::sync::Arc;

use serde_json::json;

use super::derive::{self, UnitLoad};
use super::faults::{self, Fault};
use super::reading::{Method, Reading};
use super::stalls::Samples;
use crate::table::Nested;
use crate::units;

/// The counters of one row of kernels.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The derived values, and then NVIDIA's.
    pub readings: Vec<Reading>,
    /// How many launches were held up for exact values.
    pub measured_launches: u64,
    /// The share of the row's GPU time whose shapes have exact values.
    pub coverage: Option<f64>,
    /// One line that says what bounds the kernel.
    pub verdict: Option<String>,
    /// Why some or all values are missing.
    pub why_missing: Option<&'static str>,
    /// How busy each unit is, with the busiest first.
    pub(super) loads: Vec<UnitLoad>,
    /// What the kernel wastes, with the greatest gain first.
    pub faults: Vec<Fault>,
    pub samples: Option<Arc<Samples>>,
    /// Why there are no samples, or none with a line, if they were asked for.
    pub why_unsampled: Option<&'static str>,
}

impl Profile {
    /// Whether neither counters nor stalls were asked for.
    pub(super) fn is_unasked(&self) -> bool {
        self.provenance().is_none() && self.samples.is_none() && self.why_unsampled.is_none()
    }

    /// The busiest unit, if both sides of the GPU are known.
    pub fn limiting_unit(&self) -> Option<&'static str> {
        let knows_both_sides = self
            .find(derive::SM)
            .and(self.find(derive::MEMORY))
            .is_some();
        self.loads
            .first()
            .filter(|_| knows_both_sides)
            .map(|load| load.unit)
    }

    /// Lists the readings that the columns and the verdict do not speak for. Without a limiting
    /// unit that is all of them, since they were asked for by name and are the point.
    pub fn further_readings(&self) -> impl Iterator<Item = &Reading> {
        let is_judged = self.limiting_unit().is_some();
        self.readings.iter().filter(move |reading| {
            let is_covered =
                derive::is_summed_up(&reading.name) || faults::is_evidence(&reading.name);
            let is_headline = derive::HEADLINES
                .iter()
                .any(|headline| headline.name == reading.name);
            !(is_headline || is_judged && is_covered)
        })
    }

    /// Says what the kernel's warps wait for, or why that is not known.
    pub fn describe_stalls(&self) -> Option<String> {
        match &self.samples {
            Some(samples) => Some(format!("stalls: {}", samples.describe())),
            None => self
                .why_unsampled
                .map(|why| format!("stalls not known: {why}")),
        }
    }

    /// Names the lines that the most samples are due to, or says why there are none.
    pub fn describe_lines(&self) -> Option<String> {
        let samples = self.samples.as_ref()?;
        Some(match self.why_unsampled {
            Some(why) => format!("no lines: {why}"),
            None => format!("due to: {}", samples.describe_lines()),
        })
    }

    /// Makes the cell that gives programs every fault.
    pub(crate) fn all_faults(&self) -> Nested {
        let kinds: Vec<_> = self.faults.iter().map(|fault| fault.kind).collect();
        Nested {
            text: kinds.join(" "),
            structure: self.faults.iter().map(Fault::fields).collect(),
        }
    }

    /// Makes the cell that gives programs the samples by their reason.
    pub(crate) fn all_stalls(&self) -> Option<Nested> {
        let samples = self.samples.as_ref()?;
        let reasons = samples.reasons.ranked().into_iter();
        let pairs: Vec<_> = reasons
            .map(|(reason, count)| format!("{}={count}", reason.name()))
            .collect();
        Some(Nested {
            text: pairs.join(" "),
            structure: samples.reason_fields(),
        })
    }

    /// Makes the cell that gives programs the samples by their line.
    pub(crate) fn all_lines(&self) -> Option<Nested> {
        let samples = self
            .samples
            .as_ref()
            .filter(|samples| !samples.lines.is_empty())?;
        let pairs = samples.lines.iter().map(|line| {
            let location = &line.location;
            format!(
                "{}:{}={}",
                location.file_name(),
                location.line,
                line.reasons.total()
            )
        });
        Some(Nested {
            text: pairs.collect::<Vec<_>>().join(" "),
            structure: samples.line_fields(),
        })
    }

    pub(super) fn find(&self, name: &str) -> Option<&Reading> {
        self.readings.iter().find(|reading| reading.name == name)
    }

    /// Makes the cell of one reading. A cold value ends in `*`.
    pub(crate) fn cell(&self, name: &str) -> Option<Nested> {
        let reading = self.find(name)?;
        let mark = if reading.method == Method::Cold {
            "*"
        } else {
            ""
        };
        Some(Nested {
            text: reading.brief() + mark,
            structure: reading.value.into(),
        })
    }

    /// Makes the cell that gives programs every reading.
    pub(crate) fn all_readings(&self) -> Nested {
        let pairs: Vec<_> = self
            .readings
            .iter()
            .map(|reading| format!("{}={}", reading.name, reading.value))
            .collect();
        Nested {
            text: pairs.join(" "),
            structure: json!(self.readings),
        }
    }

    /// Says where the values come from, and what is missing.
    pub fn provenance(&self) -> Option<String> {
        let Some(first) = self.readings.first() else {
            return self.why_missing.map(|why| format!("not measured: {why}"));
        };
        let mut text = if first.method == Method::Sampled {
            "estimated from samples, for one launch".to_owned()
        } else if let Some(share) = self.coverage.filter(|&share| share < 0.995) {
            let share = units::percent(share);
            format!(
                "for one launch, from {} measured, whose shapes take {share} of its time",
                self.measured_launches
            )
        } else {
            format!("for one launch, from {} measured", self.measured_launches)
        };
        if let Some(why) = self.why_missing {
            text += &format!("; incomplete: {why}");
        }
        Some(text)
    }
}
