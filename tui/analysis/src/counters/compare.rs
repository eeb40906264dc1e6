//! Compares a kernel's counters in two runs.

use serde_json::json;

use super::derive::HEADLINES;
use super::profile::Profile;
use super::reading::Reading;
use crate::table::Nested;

/// People are told this many changes.
const MAX_TOLD: usize = 2;

/// People are told no change whose [`size`](Pair::size) is less.
const MIN_SIZE: f64 = 0.05;

/// The readings of one counter in both runs.
struct Pair<'a> {
    a: &'a Reading,
    b: &'a Reading,
}

impl Pair<'_> {
    /// Gives the part of the change that the error bars cannot explain, as a share.
    fn size(&self) -> f64 {
        let Pair { a, b } = self;
        let beyond_errors =
            (b.value - a.value).abs() - a.error.unwrap_or(0.0) - b.error.unwrap_or(0.0);
        // Shares are compared in points, or a unit that went from 0.1% to 0.3% would come first.
        let scale = if a.unit == "%" {
            100.0
        } else {
            a.value.max(b.value).max(1.0)
        };
        beyond_errors / scale
    }

    fn is_headline(&self) -> bool {
        HEADLINES
            .iter()
            .any(|headline| headline.name == self.a.name)
    }

    fn to_json(&self) -> serde_json::Value {
        let Pair { a, b } = self;
        json!({
            "name": a.name,
            "unit": a.unit,
            "a": a.value,
            "b": b.value,
            // JSON has `null` for the change from 0, which is not finite.
            "change_percent": 100.0 * (b.value / a.value - 1.0),
            "a_method": a.method,
            "b_method": b.method,
            "a_error": a.error,
            "b_error": b.error,
        })
    }
}

/// Makes a cell of the readings that two runs share. People get the largest changes, and programs
/// get all.
pub fn compare(a: &Profile, b: &Profile) -> Nested {
    let mut pairs: Vec<Pair> = a
        .readings
        .iter()
        .filter_map(|a| {
            Some(Pair {
                a,
                b: b.find(&a.name)?,
            })
        })
        .collect();
    let structure = pairs.iter().map(Pair::to_json).collect();
    pairs.retain(|pair| pair.size() >= MIN_SIZE);
    pairs.sort_by(|x, y| {
        y.is_headline()
            .cmp(&x.is_headline())
            .then_with(|| y.size().total_cmp(&x.size()))
    });
    let told = pairs
        .iter()
        .take(MAX_TOLD)
        .map(|Pair { a, b }| format!("{} {} to {}", a.label(), a.brief(), b.brief()));
    Nested {
        text: told.collect::<Vec<_>>().join(", "),
        structure,
    }
}
