//! The table of what changed between two runs.

use std::borrow::Cow;

use super::basis::Basis;
use super::change::Change;
use super::measured::Category;
use super::pairing::{self, Pair};
use super::run::Run;
use crate::table::{Column, Nested, Table};
use crate::{counters, units};

/// What is kept of a row until it is needed.
struct Entry<'a> {
    pair: Pair<'a>,
    /// The size of the change times the share that it concerns.
    effect: f64,
    share: f64,
}

/// A table of the step's rows, and then of the changes that matter most first.
pub struct ChangeTable<'a> {
    pub(super) a: &'a Run,
    pub(super) b: &'a Run,
    step_pairs: Vec<Pair<'a>>,
    entries: Vec<Entry<'a>>,
}

impl<'a> ChangeTable<'a> {
    /// Compares run `b` against run `a`.
    pub fn new(a: &'a Run, b: &'a Run) -> Self {
        let basis = Basis::of(a, b, pairing::pairs(a, b));
        // Lines are measured for each step.
        let has_unlike_steps = a.has_pace() && b.has_pace() && basis != Basis::Steps;
        let mut step_pairs = Vec::new();
        let mut entries = Vec::new();
        for pair in pairing::pairs(a, b) {
            let Change {
                category,
                percent,
                share,
                ..
            } = Change::new(a, b, pair);
            let is_one_sided = pair.a.is_none() || pair.b.is_none();
            let is_shown = match category {
                Category::WholeRun => basis == Basis::WholeRun,
                Category::Memory => !is_one_sided,
                Category::Line => compare_lines(a, b) && !has_unlike_steps,
                Category::StepPart if share == 0.0 => false,
                _ if category.is_step() => basis == Basis::Steps || is_one_sided,
                _ => true,
            };
            if is_shown && category <= Category::Memory {
                step_pairs.push(pair);
            } else if is_shown {
                entries.push(Entry {
                    pair,
                    effect: percent.map_or(100.0, f64::abs).min(100.0) * share,
                    share,
                });
            }
        }
        step_pairs.sort_by_key(|&pair| {
            let change = Change::new(a, b, pair);
            (change.category, change.raw_name)
        });
        entries.sort_by(|x, y| {
            y.effect
                .total_cmp(&x.effect)
                .then_with(|| y.share.total_cmp(&x.share))
        });
        ChangeTable {
            a,
            b,
            step_pairs,
            entries,
        }
    }
}

/// Whether both runs have the time of their lines, and in the same unit.
fn compare_lines(a: &Run, b: &Run) -> bool {
    a.has_stacks && b.has_stacks && a.step_count().is_some() == b.step_count().is_some()
}

impl<'a> Table for ChangeTable<'a> {
    type Row = Change<'a>;

    fn columns(&self) -> Vec<Column<Change<'a>>> {
        let has_steps = self.a.step_count().is_some() || self.b.step_count().is_some();
        vec![
            Column::text("kind", "kind", |row: &Change| row.kind()),
            Column::text("name", "name", |row: &Change| row.name).only_for_programs(),
            Column::text("raw_name", "raw name", |row: &Change| row.raw_name).only_for_programs(),
            Column::count("a_count", "count A", |row: &Change| row.a.count()),
            Column::count("b_count", "count B", |row: &Change| row.b.count()),
            Column::duration("a_ns", "A", |row: &Change| row.a.ns),
            Column::duration("b_ns", "B", |row: &Change| row.b.ns),
            Column::real(
                "change_percent",
                "change",
                |percent| format!("{percent:+.1}%"),
                rounded_percent,
            ),
            Column::share("share_percent", "share", |row: &Change| row.share),
            Column::real("a_per_step", "a step A", units::figure, |row: &Change| {
                row.a.runs_per_step
            })
            .for_people_if(has_steps),
            Column::real("b_per_step", "a step B", units::figure, |row: &Change| {
                row.b.runs_per_step
            })
            .for_people_if(has_steps),
            Column::nested("counters", "counters", compare_counters)
                .for_people_if(self.a.has_counters() && self.b.has_counters()),
            Column::bytes("a_bytes", "bytes A", |row: &Change| row.a.bytes).only_for_programs(),
            Column::bytes("b_bytes", "bytes B", |row: &Change| row.b.bytes).only_for_programs(),
            Column::optional_text("label", "name", |row: &Change| Some(label(row)))
                .only_for_people(),
        ]
    }

    fn len(&self) -> usize {
        self.step_pairs.len() + self.entries.len()
    }

    fn row(&self, index: usize) -> Change<'a> {
        let pair = match self.step_pairs.get(index) {
            Some(&pair) => pair,
            None => self.entries[index - self.step_pairs.len()].pair,
        };
        Change::new(self.a, self.b, pair)
    }

    fn why_empty(&self) -> String {
        "neither trace has GPU work or ranges".into()
    }
}

fn rounded_percent(change: &Change) -> Option<f64> {
    Some((change.percent? * 1e3).round() / 1e3)
}

fn compare_counters(change: &Change) -> Option<Nested> {
    Some(counters::compare(
        change.a.row?.counters(),
        change.b.row?.counters(),
    ))
}

fn label<'a>(change: &Change<'a>) -> Cow<'a, str> {
    if let (Some(a_bytes), Some(b_bytes)) = (change.a.bytes, change.b.bytes) {
        let [a_size, b_size] = [a_bytes, b_bytes].map(units::bytes);
        format!("{}, from {a_size} to {b_size}", change.name).into()
    } else if change.is_per_step {
        format!("{}, time a step", change.name).into()
    } else {
        change.name.into()
    }
}
