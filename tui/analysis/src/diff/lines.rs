//! The time of each line of the user's code in one run.

use std::collections::BTreeMap;

use trace::{Totals, View};

use super::measured::{Aliases, Category, Measured, Name};
use crate::code::{Cost, Costs, StackCost, words};
use crate::units::share;

/// What one line costs.
struct Line<'a> {
    cost: Cost,
    costliest: &'a StackCost,
}

/// The GPU time that a line launched and the idle time that it caused, other than to keep a pace.
fn time_ns(cost: &Cost) -> u64 {
    cost.gpu_ns.saturating_add(cost.idle_ns - cost.paced_ns)
}

/// Makes a row for each line, with its time in each of `steps`, or else in all. Lines go by their
/// file's name, since two checkouts have different paths.
pub(super) fn rows(view: &View, totals: &Totals, steps: Option<u64>) -> Vec<Measured> {
    let costs = Costs::new(view, totals);
    let mut lines = BTreeMap::<String, Line>::new();
    for own in costs.stacks.iter().filter(|own| time_ns(&own.cost) > 0) {
        let line = lines
            .entry(words::entry(own.stack.location()))
            .or_insert(Line {
                cost: Cost::default(),
                costliest: own,
            });
        line.cost.add(&own.cost);
        if time_ns(&own.cost) > time_ns(&line.costliest.cost) {
            line.costliest = own;
        }
    }

    let rows = lines.into_iter().map(|(name, line)| Measured {
        category: Category::Line,
        name: Name::Own(name.into()),
        count: line.cost.launches,
        usual_ns: Some(time_ns(&line.cost) / steps.unwrap_or(1).max(1)),
        share: share(time_ns(&line.cost), totals.recorded_ns()),
        is_held_to_limit: false,
        work: None,
        aliases: Some(Box::new(aliases(&line, steps))),
    });
    rows.collect()
}

/// What a line is known by once an edit has moved it: its function, what it calls, and how often it
/// launches.
fn aliases(line: &Line<'_>, steps: Option<u64>) -> Aliases {
    let stack = &line.costliest.stack;
    let location = stack.location();
    let callee = stack.entries().get(stack.location_index() + 1);
    let callee = callee.map_or("", |callee| &callee.function);
    let loose = format!("{}\n{}\n{callee}", location.file_name(), location.function);
    let launches = share(line.cost.launches, steps.unwrap_or(1)).round();
    Aliases {
        close: format!("{loose}\n{launches}"),
        loose,
    }
}
