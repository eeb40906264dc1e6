//! Decides by what the pace of two runs can be compared.

use super::measured::Category;
use super::pairing::Pair;
use super::run::Run;
use crate::units::share;

/// What a run's pace is measured by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// The time of a step, which means the same in both runs.
    Steps,
    /// The time of all the work, which is the same in both runs.
    WholeRun,
    Nothing,
}

impl Basis {
    /// Chooses for two runs, given the `pairs` of their rows.
    pub fn of<'a>(a: &Run, b: &Run, pairs: impl Iterator<Item = Pair<'a>>) -> Basis {
        if a.has_pace() && b.has_pace() && have_like_steps(a, b, pairs) {
            Basis::Steps
        } else if a.whole.is_same_work(&b.whole) {
            Basis::WholeRun
        } else {
            Basis::Nothing
        }
    }
}

/// Whether a step is the same part of both programs. One may have been cut into tokens and the other
/// into requests, and then no kernel runs as often in a step of both.
fn have_like_steps<'a>(a: &Run, b: &Run, pairs: impl Iterator<Item = Pair<'a>>) -> bool {
    if a.step_range().is_some() && a.step_range() == b.step_range() {
        return true;
    }
    let mut shares_work = false;
    for pair in pairs {
        let (Some(of_a), Some(of_b)) = (pair.a, pair.b) else {
            continue;
        };
        let a_rate = share(of_a.count, a.step_count().unwrap_or(0));
        let b_rate = share(of_b.count, b.step_count().unwrap_or(0));
        if matches!(of_a.category, Category::Work(_)) && a_rate.max(b_rate) >= 0.5 {
            if a_rate.min(b_rate) >= a_rate.max(b_rate) * 0.6 {
                return true;
            }
            shares_work = true;
        }
    }
    // With every kernel replaced, only the number of steps says that the loop is the same.
    !shares_work && a.all_step_count == b.all_step_count
}
