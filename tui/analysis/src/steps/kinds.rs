//! Adds up each kind of step, and the time between steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::{Distribution, Names, Span, Stack, StackEntry, StepKind, Steps, Total, Turns};

/// The steps of one kind.
pub struct KindTotals {
    pub kind: StepKind,
    pub durations: Distribution,
    /// The line that tells this kind from the others, if the trace has stacks.
    pub location: Option<Arc<StackEntry>>,
}

/// The kinds of a window's steps.
pub struct Kinds {
    /// The main kind comes first.
    pub all: Vec<KindTotals>,
    /// The recorded time of the steady state that is in no step, such as that of checkpoints.
    pub between_ns: u64,
}

#[derive(Default)]
struct Gathered {
    durations_ns: Vec<u64>,
    stack: Option<Arc<Stack>>,
}

impl Kinds {
    /// Tells the kinds apart, if the steps were found from the work.
    pub fn of(steps: &Steps, names: &Names, turns: &Turns) -> Option<Kinds> {
        let list = &steps.list.as_ref()?.steps;
        let mut by_kind = BTreeMap::<StepKind, Gathered>::new();
        for step in list.iter().filter(|step| !step.is_cut) {
            let gathered = by_kind.entry(step.kind).or_default();
            // The second is past what only the first does.
            if gathered.durations_ns.len() < 2 {
                gathered.stack = step.stack.map(|id| names.stack(id).clone());
            }
            gathered.durations_ns.push(step.span.duration());
        }

        let stacks: Vec<_> = by_kind.values().map(|kind| kind.stack.clone()).collect();
        let all = by_kind.into_iter().map(|(kind, gathered)| KindTotals {
            kind,
            durations: gathered.durations_ns.into_iter().collect(),
            location: gathered.stack.map(|stack| telling_entry(&stack, &stacks)),
        });
        let gaps = list
            .windows(2)
            .map(|pair| Span::new(pair[0].span.end.min(pair[1].span.start), pair[1].span.start))
            .filter(|gap| gap.start >= steps.steady.start);
        Some(Kinds {
            all: all.collect(),
            between_ns: gaps.map(|gap| turns.recorded_ns(gap)).total(),
        })
    }
}

/// The outermost entry of the user's own code that not `all` stacks have, or else the location.
fn telling_entry(stack: &Stack, all: &[Option<Arc<Stack>>]) -> Arc<StackEntry> {
    let is_in_all = |entry: &Arc<StackEntry>| {
        let mut stacks = all.iter().flatten();
        stacks.all(|other| other.entries().contains(entry))
    };
    let mut entries = stack.entries().iter();
    let telling = entries.find(|entry| entry.is_own && !is_in_all(entry));
    telling.unwrap_or(stack.location()).clone()
}
