//! The figures of one run that are compared.

use std::sync::Arc;

use trace::{
    ByCause, Cause, GpuSteps, Job, NameId, Names, Span, Steps, Total, Totals, View, Window,
};
use wire::Kind;

use super::variants::Variants;
use crate::counters::{Counters, Profile};
use crate::steps::Phase;
use crate::units::share;

/// What kind of thing a row of the comparison is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    /// The time from one step to the next.
    Period,
    /// The busy or idle time in a step.
    StepPart,
    Work(Kind),
    Range,
}

impl Category {
    pub fn is_step(self) -> bool {
        matches!(self, Category::Period | Category::StepPart)
    }

    /// Gives what the report calls it.
    pub fn name(self) -> &'static str {
        match self {
            Category::Period | Category::StepPart => "step",
            Category::Work(kind) => kind.name(),
            Category::Range => "range",
        }
    }
}

enum Name {
    Recorded(NameId),
    /// The name of the step's period or of one of its parts.
    OfStep(Box<str>),
}

/// The figures of one name in one run. A run can have hundreds of thousands of ranges, so what only
/// work has is kept apart.
pub struct Measured {
    pub category: Category,
    name: Name,
    pub count: u64,
    /// The median duration, or for a part of the step the mean.
    pub usual_ns: Option<u64>,
    /// The share of the GPU time for work, of the window for a range, and of the step for its
    /// parts.
    pub share: f64,
    pub work: Option<Box<WorkFigures>>,
}

/// The figures that only GPU work has.
pub struct WorkFigures {
    /// The other names of a kernel.
    pub aliases: Option<Aliases>,
    pub variants: Variants,
    /// What work other than a kernel usually takes of a step.
    pub step_ns: Option<u64>,
    pub counters: Profile,
}

/// The names by which a kernel is known in another tool's trace.
pub struct Aliases {
    pub demangled: String,
    pub signature: String,
}

impl Measured {
    /// Gives the counters of a kernel. Everything else has empty ones.
    pub fn counters(&self) -> &Profile {
        static EMPTY: Profile = Profile {
            readings: Vec::new(),
            measured_launches: 0,
            coverage: None,
            verdict: None,
            why_missing: None,
        };
        self.work.as_ref().map_or(&EMPTY, |work| &work.counters)
    }

    /// Gives what work other than a kernel usually takes of a step.
    pub fn step_ns(&self) -> Option<u64> {
        self.work.as_ref()?.step_ns
    }

    /// Gives the name as it was recorded.
    fn raw_name<'a>(&'a self, names: &'a Names) -> &'a str {
        match &self.name {
            Name::Recorded(name) => names.raw(*name),
            Name::OfStep(name) => name,
        }
    }

    fn key<'a>(&'a self, names: &'a Names) -> (Category, &'a str) {
        (self.category, self.raw_name(names))
    }
}

/// One of the two runs that are compared. It does not hold on to its trace.
pub struct Run {
    /// The rows, in order of category and raw name.
    pub(super) rows: Vec<Measured>,
    names: Arc<Names>,
    /// How many steps the run has, if any were found.
    step_count: Option<u64>,
}

impl Run {
    /// Measures a window. Of one that is open at its start, only the steady state counts, if there
    /// is one.
    pub fn measure(view: &View, window: Window) -> Run {
        let job = Job::default();
        let totals = view.totals(window);
        let mut phase = Phase {
            steps: view.steps(&totals, &job),
            totals,
        };
        let mut gpu_steps = None;
        if let Some(steps) = &phase.steps {
            let span = phase.totals.span;
            let start = if window.from.is_none() {
                steps.steady.start
            } else {
                span.start
            };
            gpu_steps = view.gpu_steps(steps.source, start, &phase.totals, &job);
            if window.from.is_none() {
                // The GPU may be many steps behind the last range.
                let end = gpu_steps
                    .as_ref()
                    .and_then(|steps| steps.last_end)
                    .unwrap_or(0)
                    .max(steps.steady.end);
                phase = Phase::new(view, steps, Span::new(start, end).clip(span), &job)
                    .unwrap_or_default();
            }
        }
        let step_count = phase.steps.as_ref().map(Steps::count_with_cut);
        let mut rows = work_rows(view, &phase.totals, phase.steps.as_ref());
        add_range_rows(&mut rows, &phase.totals);
        // Two sets of totals are never held at once.
        drop(phase);
        if let Some(steps) = &gpu_steps {
            add_step_rows(&mut rows, view, steps);
        }
        let names = view.names();
        rows.sort_unstable_by(|a, b| a.key(&names).cmp(&b.key(&names)));
        Run {
            rows,
            names,
            step_count,
        }
    }

    pub(super) fn step_count(&self) -> Option<u64> {
        self.step_count
    }

    pub(super) fn has_counters(&self) -> bool {
        self.rows
            .iter()
            .any(|row| !row.counters().readings.is_empty())
    }

    /// Gives a row's name as it was recorded.
    pub(super) fn raw_name<'a>(&'a self, row: &'a Measured) -> &'a str {
        row.raw_name(&self.names)
    }

    /// Gives a row's name as it is shown.
    pub(super) fn short_name<'a>(&'a self, row: &'a Measured) -> &'a str {
        match &row.name {
            Name::Recorded(name) => self.names.short(*name),
            Name::OfStep(name) => name,
        }
    }

    /// Finds the index of the row that has the category and the raw name of a row of `other`.
    pub(super) fn find_namesake(&self, other: &Run, row: &Measured) -> Option<usize> {
        self.rows
            .binary_search_by(|own| own.key(&self.names).cmp(&row.key(&other.names)))
            .ok()
    }
}

fn work_rows(view: &View, totals: &Totals, steps: Option<&Steps>) -> Vec<Measured> {
    let counters = Counters::new(view, totals.span, &Job::default());
    let names = view.names();
    let gpu_ns = totals
        .work
        .values()
        .map(|work| work.durations.total_ns())
        .total();
    let mut rows = Vec::new();
    for ((kind, name), sum) in totals.work_by(|key| Some((key.kind, key.name))) {
        let variants = Variants::of(view, totals, name);
        let mut work = WorkFigures {
            aliases: None,
            variants,
            step_ns: None,
            counters: Profile::default(),
        };
        if kind == Kind::Kernel {
            work.aliases = Some(Aliases {
                demangled: names.full(name).to_owned(),
                signature: names.signature(name),
            });
            if counters.were_asked_for() {
                work.counters = counters.usage(totals.details(name), true).profile;
            }
        } else if let Some(steps) = steps {
            work.step_ns = time_per_step(&work.variants, steps);
        }
        rows.push(Measured {
            category: Category::Work(kind),
            name: Name::Recorded(name),
            count: sum.durations.count(),
            usual_ns: sum.durations.median(),
            share: share(sum.durations.total_ns(), gpu_ns),
            work: Some(Box::new(work)),
        });
    }
    rows
}

/// Adds up each variant's median, as many times as it runs in a step.
fn time_per_step(variants: &Variants, steps: &Steps) -> Option<u64> {
    let step_count = steps.count_with_cut().max(1);
    let mut ns = 0.0;
    for variant in variants.iter() {
        // The window and each turn may cut a step at either end, which must not look like a change.
        let whole_runs = (variant.count + step_count / 2) / step_count;
        let is_whole =
            variant.count.abs_diff(whole_runs * step_count) <= whole_runs * (1 + steps.cut);
        let runs = if is_whole {
            whole_runs as f64
        } else {
            share(variant.count, step_count)
        };
        ns += variant.median_ns? as f64 * runs;
    }
    Some(ns as u64)
}

fn add_range_rows(rows: &mut Vec<Measured>, totals: &Totals) {
    for (name, range) in totals.ranges.iter() {
        rows.push(Measured {
            category: Category::Range,
            name: Name::Recorded(name),
            count: range.durations.count(),
            usual_ns: range.durations.median(),
            share: share(range.durations.total_ns(), totals.recorded_ns()),
            work: None,
        });
    }
}

fn add_step_rows(rows: &mut Vec<Measured>, view: &View, steps: &GpuSteps) {
    rows.push(Measured {
        category: Category::Period,
        name: Name::OfStep("period".into()),
        count: steps.periods.count(),
        usual_ns: steps.periods.median(),
        share: 1.0,
        work: None,
    });
    let mut busy_ns = 0;
    let mut idle = ByCause::default();
    for &span in &steps.spans {
        let totals = view.totals(span.into());
        let Some(device) = totals.devices.get(&steps.device) else {
            return;
        };
        busy_ns += device.busy_ns;
        idle.merge(&device.idle.causes);
    }
    rows.push(step_part(steps, "busy", busy_ns));
    for cause in Cause::ALL {
        rows.push(step_part(
            steps,
            &format!("idle: {}", cause.name()),
            idle[cause],
        ));
    }
}

/// Makes the row of a part of the step, which takes `total_ns` in all steps together.
fn step_part(steps: &GpuSteps, name: &str, total_ns: u64) -> Measured {
    Measured {
        category: Category::StepPart,
        name: Name::OfStep(name.into()),
        count: steps.periods.count(),
        usual_ns: Some(total_ns / steps.periods.count()),
        share: share(total_ns, steps.periods.total_ns()),
        work: None,
    }
}
