//! The figures of one thing in one run.

use std::sync::LazyLock;

use trace::{NameId, Names};
use wire::Kind;

use super::variants::Variants;
use crate::counters::Profile;

/// What kind of thing a row of the comparison is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    /// The median time from one step to the next.
    Period,
    /// The time of the steady state for each step.
    MeanPeriod,
    /// How long a step or a token is waited for.
    Latency,
    /// The busy or idle time in a step.
    StepPart,
    /// The time from the first work to the last.
    WholeRun,
    /// The most GPU memory that a process has in use.
    Memory,
    Line,
    Work(Kind),
    Range,
}

impl Category {
    pub fn is_step(self) -> bool {
        self < Category::WholeRun
    }

    /// Whether the row says how long all the work takes.
    pub fn tells_pace(self) -> bool {
        matches!(self, Category::MeanPeriod | Category::WholeRun)
    }

    /// Gives what the report calls it.
    pub fn name(self) -> &'static str {
        match self {
            Category::Period | Category::MeanPeriod | Category::Latency | Category::StepPart => {
                "step"
            }
            Category::WholeRun => "run",
            Category::Memory => "memory",
            Category::Line => "line",
            Category::Work(kind) => kind.name(),
            Category::Range => "range",
        }
    }
}

pub(super) enum Name {
    Recorded(NameId),
    /// The name of a figure of the step, or of a line.
    Own(Box<str>),
}

/// The figures of one name in one run. A run can have hundreds of thousands of ranges, so what only
/// work has is kept apart.
pub struct Measured {
    pub category: Category,
    pub(super) name: Name,
    pub count: u64,
    /// The median duration, or for a line and a part of the step the mean.
    pub usual_ns: Option<u64>,
    /// The share of the GPU time for work, of the window for a range or line, and of the step for its
    /// parts.
    pub share: f64,
    /// Whether the figure is sure enough to fail a limit.
    pub is_held_to_limit: bool,
    pub work: Option<Box<WorkFigures>>,
    pub aliases: Option<Box<Aliases>>,
}

/// The figures that only GPU work has.
pub struct WorkFigures {
    pub variants: Variants,
    /// What work other than a kernel usually takes of a step.
    pub step_ns: Option<u64>,
    pub counters: Profile,
}

/// The names by which a kernel is known in another tool's trace, and a line after an edit.
pub struct Aliases {
    pub close: String,
    pub loose: String,
}

impl Measured {
    /// Gives the counters of a kernel. Everything else has empty ones.
    pub fn counters(&self) -> &Profile {
        static EMPTY: LazyLock<Profile> = LazyLock::new(Profile::default);
        self.work.as_ref().map_or(&EMPTY, |work| &work.counters)
    }

    /// Gives what a line, or work other than a kernel, usually takes of a step, if the run has
    /// steps.
    pub fn step_ns(&self) -> Option<u64> {
        if self.category == Category::Line {
            return self.usual_ns;
        }
        self.work.as_ref()?.step_ns
    }

    /// Gives the name as it was recorded.
    pub(super) fn raw_name<'a>(&'a self, names: &'a Names) -> &'a str {
        match &self.name {
            Name::Recorded(name) => names.raw(*name),
            Name::Own(name) => name,
        }
    }

    pub(super) fn key<'a>(&'a self, names: &'a Names) -> (Category, &'a str) {
        (self.category, self.raw_name(names))
    }
}
