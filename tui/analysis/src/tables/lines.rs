//! The lines of the program, with the GPU time that each launched and the idle time that it caused.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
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
    /// The same with a call's recorded name, which is the driver's.
    recorded_activity: Option<String>,
    /// What the row is sorted by.
    weight_ns: u64,
}

impl LineRow {
    /// Adds up `stacks`, which have one location.
    fn new(stacks: &[&StackCost], measure: Measure, names: &Names) -> Self {
        let mut cost = Cost::default();
        for stack in stacks {
            cost.add(&stack.cost);
        }
        let costliest = stacks
            .iter()
            .min_by_key(|own| Reverse(own.cost.ns(measure)));
        LineRow {
            stack: costliest.map(|own| own.stack.clone()),
            cost,
            activity: main_activity(stacks, names, |own| Some(&own.stack)),
            recorded_activity: main_activity(stacks, names, |_| None),
            weight_ns: cost.ns(measure),
        }
    }

    /// The row's file, line and function.
    pub fn location(&self) -> Option<&StackEntry> {
        Some(self.stack.as_ref()?.location())
    }

    /// A sort key by which the costliest comes first.
    fn rank(&self) -> impl Ord + use<> {
        Reverse([self.weight_ns, self.cost.gpu_ns, self.cost.idle_ns])
    }

    /// A count that is only kept by stack, and so is missing in the row of what has none.
    fn if_attributed(&self, count: u64) -> Option<u64> {
        self.stack.as_ref().map(|_| count)
    }
}

/// Says what `stacks` did in most of their idle time. Calls are named by the `naming_stack`.
fn main_activity(
    stacks: &[&StackCost],
    names: &Names,
    naming_stack: fn(&StackCost) -> Option<&Stack>,
) -> Option<String> {
    let mut activities = BTreeMap::<String, u64>::new();
    for stack in stacks {
        for share in &stack.idle {
            let activity = words::doing(share.doing, share.role, naming_stack(stack), names);
            let ns = activities.entry(activity).or_default();
            *ns = ns.saturating_add(share.ns);
        }
    }
    let main = activities.into_iter().max_by_key(|&(_, ns)| ns);
    main.map(|(activity, _)| activity)
}

/// Weighs lines by the idle time in `costs` that a change to them is likely to take away.
///
/// Sleep that keeps a pace is meant, and does not count. A line that hands the program's loop to a
/// framework, as `trainer.fit()` does, gathers all that the framework does between its calls of
/// other lines. So a line's time is scaled by its share of all the time beneath it.
fn weigh_by_what_can_change(rows: &mut [LineRow], costs: &Costs) {
    // Stacks share their equal entries, so an entry's address stands for its texts.
    let mut beneath_ns = HashMap::<*const StackEntry, u128>::new();
    let mut at_ns = HashMap::<LocationId, u128>::new();
    for StackCost { stack, cost, .. } in &costs.stacks {
        let ns = u128::from(cost.idle_ns - cost.paced_ns);
        *at_ns.entry(stack.location_id()).or_default() += ns;
        let own_entries = stack.entries().iter().filter(|entry| entry.is_own);
        let lines: HashSet<_> = own_entries
            .chain([stack.location()])
            .map(Arc::as_ptr)
            .collect();
        for line in lines {
            *beneath_ns.entry(line).or_default() += ns;
        }
    }
    for row in rows {
        let Some(stack) = &row.stack else { continue };
        let own_ns = at_ns.get(&stack.location_id()).unwrap_or(&0);
        let all_ns = beneath_ns.get(&Arc::as_ptr(stack.location())).unwrap_or(&0);
        // What recurs in the steady state has its time before that too, but never more than as much.
        let whole_ns = u128::from(row.cost.idle_ns - row.cost.paced_ns);
        let counted_ns = whole_ns.min(2 * own_ns);
        row.weight_ns = (counted_ns * own_ns / all_ns.max(&1)) as u64;
    }
}

/// A table of lines, with the costliest first and a last row for what has no stack.
pub struct LineTable {
    view: View,
    rows: Vec<LineRow>,
    measure: Measure,
    has_work: bool,
}

impl LineTable {
    /// Sorts plainly by a measure if one is `asked` for, and else so that the line to change comes
    /// first. Start-up is paid once, so that order goes by the `steady` state, if there is one.
    pub fn new(
        view: &View,
        totals: &Totals,
        steady: Option<&Totals>,
        asked: Option<Measure>,
    ) -> Self {
        let costs = Costs::new(view, totals);
        let steady_costs = steady.map(|steady| Costs::new(view, steady));
        let usual_costs = steady_costs.as_ref().unwrap_or(&costs);
        let measure = asked.unwrap_or(usual_costs.telling_measure());
        let mut lines = HashMap::<LocationId, Vec<&StackCost>>::new();
        for own in &costs.stacks {
            lines.entry(own.stack.location_id()).or_default().push(own);
        }

        let names = view.names();
        let mut rows: Vec<_> = lines
            .values()
            .map(|stacks| LineRow::new(stacks, measure, &names))
            .collect();
        if asked.is_none() && measure == Measure::IdleTime {
            weigh_by_what_can_change(&mut rows, usual_costs);
        }
        rows.sort_unstable_by(|a, b| {
            let by_cost = a.rank().cmp(&b.rank());
            by_cost.then_with(|| a.location().cmp(&b.location()))
        });
        if !rows.is_empty() && costs.unattributed != Cost::default() {
            rows.push(LineRow {
                stack: None,
                cost: costs.unattributed,
                activity: None,
                recorded_activity: None,
                weight_ns: 0,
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
                row.recorded_activity.as_deref().map(Cow::from)
            })
            .only_for_programs(),
            C::optional_text("shown_activity", "idle while", |row| {
                row.activity.as_deref().map(Cow::from)
            })
            .only_for_people(),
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
