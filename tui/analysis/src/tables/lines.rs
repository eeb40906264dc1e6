//! The lines of the program, with the GPU time that each launched and the idle time that it caused.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use trace::{LocationId, Names, Stack, StackEntry, Totals, View};

use crate::code::{Cost, Costs, Measure, StackCost, words};
use crate::table::{Column, Table};

/// What the stacks with one location cost.
#[derive(Clone)]
pub struct LineRow {
    /// The costliest of those stacks. It is `None` in the row of what has no stack.
    pub stack: Option<Arc<Stack>>,
    pub cost: Cost,
    /// What the code did in most of its idle time, such as `waiting for a lock`.
    pub activity: Option<String>,
}

impl LineRow {
    /// Adds up `stacks`, which have one location.
    fn new(stacks: &[&StackCost], measure: Measure, names: &Names) -> Self {
        let mut cost = Cost::default();
        let mut activities = BTreeMap::<String, u64>::new();
        for stack in stacks {
            cost.add(&stack.cost);
            for share in &stack.idle {
                let activity = words::doing(share.doing, share.role, names);
                let ns = activities.entry(activity).or_default();
                *ns = ns.saturating_add(share.ns);
            }
        }
        let costliest = stacks.iter().min_by_key(|own| rank(&own.cost, measure));
        let main_activity = activities.into_iter().max_by_key(|&(_, ns)| ns);
        LineRow {
            stack: costliest.map(|own| own.stack.clone()),
            cost,
            activity: main_activity.map(|(activity, _)| activity),
        }
    }

    /// The row's file, line and function.
    pub fn location(&self) -> Option<&StackEntry> {
        Some(self.stack.as_ref()?.location())
    }

    /// A count that is only kept by stack, and so is missing in the row of what has none.
    fn if_attributed(&self, count: u64) -> Option<u64> {
        self.stack.as_ref().map(|_| count)
    }
}

/// A sort key by which the costliest comes first. Sleep that keeps a pace is meant, and so does not
/// count.
fn rank(cost: &Cost, measure: Measure) -> impl Ord + use<> {
    let unmeant_ns = cost.idle_ns - cost.paced_ns;
    Reverse(match measure {
        Measure::GpuTime => [cost.gpu_ns, unmeant_ns],
        Measure::IdleTime => [unmeant_ns, cost.gpu_ns],
    })
}

/// A table of lines, with the costliest first and a last row for what has no stack.
pub struct LineTable {
    view: View,
    rows: Vec<LineRow>,
    measure: Measure,
    has_work: bool,
}

impl LineTable {
    /// Sorts by `measure`, or else by the one that puts the line to change first.
    pub fn new(view: &View, totals: &Totals, measure: Option<Measure>) -> Self {
        let costs = Costs::new(view, totals);
        let measure = measure.unwrap_or(costs.telling_measure());
        let mut lines = HashMap::<LocationId, Vec<&StackCost>>::new();
        for own in &costs.stacks {
            lines.entry(own.stack.location_id()).or_default().push(own);
        }

        let names = view.names();
        let mut rows: Vec<_> = lines
            .values()
            .map(|stacks| LineRow::new(stacks, measure, &names))
            .collect();
        rows.sort_unstable_by(|a, b| {
            let by_cost = rank(&a.cost, measure).cmp(&rank(&b.cost, measure));
            by_cost.then_with(|| a.location().cmp(&b.location()))
        });
        if !rows.is_empty() && costs.unattributed != Cost::default() {
            rows.push(LineRow {
                stack: None,
                cost: costs.unattributed,
                activity: None,
            });
        }
        LineTable {
            view: view.clone(),
            rows,
            measure,
            has_work: !totals.work.is_empty(),
        }
    }

    /// Counts the rows that are lines.
    pub fn line_count(&self) -> usize {
        self.rows.partition_point(|row| row.stack.is_some())
    }

    /// Drops all but the first `count` lines. The row of what has no stack stays.
    pub fn keep_first(&mut self, count: usize) {
        let line_count = self.line_count();
        self.rows.drain(count.min(line_count)..line_count);
    }

    /// The measure by which the rows are sorted.
    pub fn measure(&self) -> Measure {
        self.measure
    }
}

impl Table for LineTable {
    type Row = LineRow;

    fn columns(&self) -> Vec<Column<LineRow>> {
        type C = Column<LineRow>;
        vec![
            C::optional_text("file", "file", |row| {
                words::known(&row.location()?.file).map(Cow::from)
            })
            .only_for_programs(),
            C::id("line", "line", |row| words::line(row.location()?)).only_for_programs(),
            C::optional_text("function", "function", |row| {
                words::known(&row.location()?.function).map(Cow::from)
            })
            .only_for_programs(),
            C::duration("gpu_ns", "GPU time", |row| row.cost.gpu_ns),
            C::duration("idle_ns", "idle caused", |row| row.cost.idle_ns),
            C::count("launches", "launches", |row| row.cost.launches),
            C::count("waits", "waits", |row| row.if_attributed(row.cost.waits)),
            C::bytes("copied_bytes", "copied", |row| row.cost.copied_bytes),
            C::duration("sampled_ns", "sampled", |row| {
                row.if_attributed(row.cost.sampled_ns)
            })
            .only_for_programs(),
            C::count("samples", "samples", |row| {
                row.if_attributed(row.cost.samples)
            }),
            C::optional_text("activity", "idle while", |row| {
                row.activity.as_deref().map(Cow::from)
            }),
            C::optional_text("short_location", "line", |row| {
                let location = row.location().map(words::entry);
                Some(location.map_or("(unattributed)".into(), Cow::from))
            })
            .only_for_people(),
            words::stack_column(|row: &LineRow| row.stack.as_deref()),
        ]
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn row(&self, index: usize) -> LineRow {
        self.rows[index].clone()
    }

    fn why_empty(&self) -> String {
        words::why_no_stacks(&self.view, self.has_work)
    }
}
