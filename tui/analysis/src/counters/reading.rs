//! One counter's value for a kernel. In words, an estimate starts with `~`.

use serde::Serialize;
use wire::counters::Counter;
pub(super) use wire::counters::OF_PEAK;

use crate::units;

/// An estimate whose error is a larger share of it is withheld.
const MAX_RELATIVE_ERROR: f64 = 0.25;

/// How a value was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Exact,
    /// Exactly, but for a first launch, when the caches held nothing for it.
    Cold,
    /// It was estimated from samples.
    Sampled,
}

/// One counter's value for one launch. Its fields are those of the JSON reports.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reading {
    pub name: String,
    pub value: f64,
    pub unit: String,
    pub method: Method,
    /// How far an estimate may be off, to either side.
    pub error: Option<f64>,
    /// The share of the row's GPU time whose shapes have this counter.
    #[serde(skip)]
    pub(super) coverage: f64,
}

impl Reading {
    pub(super) fn new(counter: &Counter<String>, value: f64, method: Method) -> Self {
        Reading {
            name: counter.name.clone(),
            value,
            unit: counter.unit.clone(),
            method,
            error: None,
            coverage: 1.0,
        }
    }

    pub(super) fn is_reliable(&self) -> bool {
        self.error
            .is_none_or(|error| error <= MAX_RELATIVE_ERROR * self.value)
    }

    /// Gives the highest value that the error allows.
    pub(super) fn upper_bound(&self) -> f64 {
        self.value + self.error.unwrap_or(0.0)
    }

    /// Gives the name without NVIDIA's suffix, which is long and says little more than the unit.
    pub fn label(&self) -> &str {
        [".sum", OF_PEAK]
            .iter()
            .find_map(|suffix| self.name.strip_suffix(suffix))
            .unwrap_or(&self.name)
    }

    fn mark(&self) -> &'static str {
        if self.method == Method::Sampled || self.error.is_some() {
            "~"
        } else {
            ""
        }
    }

    /// Writes a percentage without decimals.
    pub(super) fn whole_percent(&self) -> String {
        format!("{}{:.0}%", self.mark(), self.value)
    }

    /// Writes the value with its unit.
    pub(super) fn brief(&self) -> String {
        let mark = self.mark();
        let has_own_form = matches!(self.unit.as_str(), "%" | "B" | "B/s" | "ns");
        if self.value >= 1000.0 && !has_own_form {
            format!(
                "{mark}{} {}",
                units::count(self.value.round() as u64),
                self.unit
            )
        } else {
            format!("{mark}{}", units::reading(self.value, &self.unit))
        }
    }

    /// Writes the value with its unit, and with its error or the remark that it is cold.
    pub fn in_full(&self) -> String {
        let brief = self.brief();
        match self.error {
            Some(error) if self.unit == "%" => format!("{brief} ±{error:.0}"),
            Some(error) => format!(
                "{brief} ±{:.0}%",
                100.0 * error / self.value.max(f64::MIN_POSITIVE)
            ),
            None if self.method == Method::Cold => brief + " (cold)",
            None => brief,
        }
    }
}
