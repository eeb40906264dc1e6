//! Works out what changed about one thing.

use wire::kinds::ValueField;

use super::measured::{Category, Measured};
use super::pairing::Pair;
use super::run::{MIN_SHARE, Run};
use crate::units;

/// What changed about the step, a part of it, some work or a range.
pub struct Change<'a> {
    pub(super) category: Category,
    /// The name as it was recorded. It is B's, if B has one.
    pub(super) raw_name: &'a str,
    /// The same name as it is shown.
    pub name: &'a str,
    pub(super) a: Side<'a>,
    pub(super) b: Side<'a>,
    /// Whether the times are what all runs of the thing take of a step, and not what one takes.
    pub(super) is_per_step: bool,
    /// How much slower, or larger, B is.
    pub(super) percent: Option<f64>,
    /// The larger of the thing's shares in the two runs.
    pub(super) share: f64,
    /// The thing's share of the time of run A.
    share_of_time: f64,
}

/// One run's side of a change.
pub(super) struct Side<'a> {
    /// The run's figures, unless only the other run has the thing.
    pub row: Option<&'a Measured>,
    pub ns: Option<u64>,
    /// The size, in the row of the memory.
    pub bytes: Option<u64>,
    /// How often the thing runs in a step.
    pub runs_per_step: Option<f64>,
}

impl<'a> Side<'a> {
    fn new(run: &Run, row: Option<&'a Measured>, category: Category, is_per_step: bool) -> Self {
        let ns = row.and_then(|row| {
            if is_per_step {
                row.step_ns()
            } else {
                row.usual_ns
            }
        });
        let mut side = Side {
            row,
            ns,
            bytes: run.peak_bytes.filter(|_| category == Category::Memory),
            runs_per_step: None,
        };
        if category > Category::Memory {
            side.runs_per_step = run
                .step_count()
                .map(|steps| units::share(side.count(), steps));
        }
        side
    }

    pub fn count(&self) -> u64 {
        self.row.map_or(0, |row| row.count)
    }
}

/// The usual duration in each run, over the same mix of the variants that both have.
struct SameMix {
    a_ns: u64,
    b_ns: u64,
    /// How many runs the mix holds.
    count: u64,
}

impl<'a> Change<'a> {
    pub(super) fn new(run_a: &'a Run, run_b: &'a Run, pair: Pair<'a>) -> Self {
        let naming_run = if pair.b.is_some() { run_b } else { run_a };
        let named_row = pair.b.or(pair.a).expect("a pair has a row");
        let category = named_row.category;
        let both_have_steps = run_a.step_count().is_some() && run_b.step_count().is_some();
        let is_per_step = both_have_steps && pair.rows().all(|row| row.step_ns().is_some());
        let mut change = Change {
            category,
            raw_name: naming_run.raw_name(named_row),
            name: naming_run.short_name(named_row),
            a: Side::new(run_a, pair.a, category, is_per_step),
            b: Side::new(run_b, pair.b, category, is_per_step),
            is_per_step,
            percent: None,
            share: pair.rows().map(|row| row.share).fold(0.0, f64::max),
            share_of_time: pair.a.map_or(0.0, |row| run_a.share_of_time(row)),
        };
        change.compare_times();
        change
    }

    /// Sets `percent`. Where it can, it first puts the times over the same mix of variants in place
    /// of the medians.
    fn compare_times(&mut self) {
        let (Some(a), Some(b)) = (self.a.row, self.b.row) else {
            return;
        };
        if !self.is_per_step {
            // A copy's time says nothing about one of another size.
            let needs_same_mix = matches!(self.category, Category::Work(kind) if kind.info().value == ValueField::Bytes);
            match same_mix(a, b) {
                Some(mix) if needs_same_mix || mix.count * 2 > a.count.min(b.count) => {
                    self.a.ns = Some(mix.a_ns);
                    self.b.ns = Some(mix.b_ns);
                }
                None if needs_same_mix => return,
                _ => {}
            }
        }
        if let Some(before @ 1..) = self.a.ns.or(self.a.bytes)
            && let Some(after) = self.b.ns.or(self.b.bytes)
        {
            self.percent = Some((after as f64 / before as f64 - 1.0) * 100.0);
        }
    }

    /// Says what kind of thing changed, such as `kernel` or `step`.
    pub fn kind(&self) -> &'static str {
        self.category.name()
    }

    /// Says by how many percent B is slower, if the thing matters enough to be held to a limit.
    pub fn percent_for_limit(&self) -> Option<f64> {
        let is_sure = self.a.row?.is_held_to_limit && self.b.row?.is_held_to_limit;
        if !is_sure || self.share < MIN_SHARE || self.runs_less_often() {
            return None;
        }
        self.percent
    }

    /// Says how many percent the change adds to the run's time, if nothing hides it.
    pub(super) fn added_percent(&self) -> f64 {
        self.share_of_time * self.percent.unwrap_or(0.0)
    }

    /// Whether B runs the thing so much less often that it takes less of a step, as after fusing.
    fn runs_less_often(&self) -> bool {
        let step_ns = |side: &Side| Some(side.runs_per_step? * side.ns? as f64);
        let times = step_ns(&self.a).zip(step_ns(&self.b));
        !self.is_per_step && times.is_some_and(|(a_ns, b_ns)| b_ns < a_ns * 0.9)
    }
}

fn same_mix(a: &Measured, b: &Measured) -> Option<SameMix> {
    let mut count = 0;
    let mut a_sum = 0;
    let mut b_sum = 0;
    for (a, b) in a
        .work
        .as_ref()?
        .variants
        .shared_with(&b.work.as_ref()?.variants)
    {
        let weight = u128::from(a.count.min(b.count));
        count += weight;
        a_sum += u128::from(a.median_ns?) * weight;
        b_sum += u128::from(b.median_ns?) * weight;
    }
    if count == 0 {
        return None;
    }
    Some(SameMix {
        a_ns: (a_sum / count) as u64,
        b_ns: (b_sum / count) as u64,
        count: count as u64,
    })
}
