//! Writes a window's GPU time and idle time by stack, for tools that draw call graphs.

mod folded;
mod pprof;
mod proto;

use analysis::code::{Cost, Costs};
use printable::inert;
use trace::{Span, StackEntry, Window};
use wire::stack::EntryKind;

pub use folded::{write_folded, write_folded_of};
pub use pprof::{write_pprof, write_pprof_of};

use super::part::Part;
use crate::Error;

/// An entry of a stack as other tools take it. Its texts are inert.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    function: String,
    file: String,
    /// The line, or 0 if it is not known.
    line: u32,
}

impl Place {
    fn named(function: String) -> Self {
        Place {
            function,
            file: String::new(),
            line: 0,
        }
    }

    fn of(entry: &StackEntry) -> Self {
        if entry.kind == EntryKind::OMITTED {
            return Place::named(format!("({} entries left out)", entry.line));
        }
        let function = match &*entry.function {
            "" => format!("[{}]", inert(entry.file_name())),
            function => inert(function).into_owned(),
        };
        Place {
            function,
            file: inert(&entry.file).into_owned(),
            line: entry.line,
        }
    }
}

/// The places of a stack, outermost first, with its cost. There is at least one place.
struct CostlyStack {
    places: Vec<Place>,
    cost: Cost,
}

/// All the time of a window, by trace and stack.
struct StackTimes {
    span: Span,
    parts: Vec<PartTimes>,
}

impl StackTimes {
    fn new(parts: &[Part<'_>], window: Window) -> Result<Self, Error> {
        if !parts.iter().any(|part| part.view.has_stacks()) {
            return Err(Error::NoStacks);
        }
        let mut spans = Vec::new();
        let mut times = Vec::new();
        for Part { view, label } in parts {
            let totals = view.totals(window);
            spans.push(totals.span);
            times.push(PartTimes {
                root: label.clone().map(Place::named),
                costs: Costs::new(view, &totals),
            });
        }
        Ok(StackTimes {
            span: spans.into_iter().reduce(Span::hull).unwrap_or_default(),
            parts: times,
        })
    }

    /// Lists the stacks of each trace. Among several, they stand under its label.
    fn stacks(&self) -> impl Iterator<Item = CostlyStack> {
        self.parts.iter().flat_map(|part| {
            part.stacks().map(|mut stack| {
                stack.places.splice(..0, part.root.clone());
                stack
            })
        })
    }
}

/// The time of one trace, by stack.
struct PartTimes {
    root: Option<Place>,
    costs: Costs,
}

impl PartTimes {
    /// Lists the stacks that take any time, and then what has no stack.
    fn stacks(&self) -> impl Iterator<Item = CostlyStack> {
        let known = self.costs.stacks.iter().map(|own| CostlyStack {
            places: own
                .stack
                .entries()
                .iter()
                .map(|entry| Place::of(entry))
                .collect(),
            cost: own.cost,
        });
        let rest = CostlyStack {
            places: vec![Place::named("(no stack)".into())],
            cost: self.costs.unattributed,
        };
        known
            .chain([rest])
            .filter(|stack| stack.cost.gpu_ns > 0 || stack.cost.idle_ns > 0)
    }
}
