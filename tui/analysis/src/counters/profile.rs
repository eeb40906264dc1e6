//! All counters of one row of kernels, with where they come from.

use serde_json::json;

use super::reading::{Method, Reading};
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
}

impl Profile {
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
