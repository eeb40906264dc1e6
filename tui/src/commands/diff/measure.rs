//! The figures of one run.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use trace::{Cause, GpuSteps, Job, NameId, Names, Span, Steps, Total, Totals, View};
use wire::Kind;

use super::variants::{Variant, Variants};
use crate::counters::{Counters, Profile};
use crate::source::Source;
use crate::tables::kernels::Part;
use crate::window::Bounds;
use crate::{analysis, units};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Period,
    /// The busy or idle time in a step.
    StepPart,
    Work(Kind),
    Range,
}

impl Subject {
    pub fn is_step(self) -> bool {
        matches!(self, Subject::Period | Subject::StepPart)
    }

    pub fn kind(self) -> &'static str {
        match self {
            Subject::Period | Subject::StepPart => "step",
            Subject::Work(kind) => kind.name(),
            Subject::Range => "range",
        }
    }
}

enum Name {
    Recorded(NameId),
    /// The name of the step or of one of its parts.
    OfStep(Box<str>),
}

/// The figures of one subject. A run can have hundreds of thousands of ranges, so what only work has is kept apart.
pub struct Measured {
    pub subject: Subject,
    name: Name,
    pub count: u64,
    /// The median, or for a part of the step the mean.
    pub usual_ns: Option<u64>,
    /// Of the GPU time for work, of the window for a range, and of the step for its parts.
    pub share: f64,
    pub work: Option<Box<Work>>,
}

/// The figures that only GPU work has.
pub struct Work {
    /// A kernel's demangled name and its signature, by which it is known in another tool's trace.
    pub aliases: Option<[String; 2]>,
    pub variants: Variants,
    /// For work other than kernels, what it usually takes of a step.
    pub step_ns: Option<u64>,
    pub counters: Profile,
}

impl Measured {
    /// The counters of a kernel. Other subjects have empty ones.
    pub fn counters(&self) -> &Profile {
        static NONE: Profile = Profile { readings: Vec::new(), measured: 0, coverage: None, verdict: None, lack: None };
        self.work.as_ref().map_or(&NONE, |work| &work.counters)
    }

    /// What work other than kernels usually takes of a step.
    pub fn step_ns(&self) -> Option<u64> {
        self.work.as_ref()?.step_ns
    }
}

pub struct Run {
    /// In order of [`key`](Self::key).
    pub rows: Vec<Measured>,
    names: Arc<Names>,
    /// How many frames it has, if any were found.
    steps: Option<u64>,
}

impl Run {
    pub fn measure(path: &Path, bounds: &Bounds) -> Result<Run> {
        let source = Source { path: path.to_owned(), interval: None, links: Default::default() };
        let view = source.load_for(bounds)?;
        let (mut totals, job) = (view.totals(bounds.resolve(&view)?), Job::default());
        let (mut frames, mut steps) = (view.steps(&totals, &job), None);
        if let Some(found) = &frames {
            let since = if bounds.from.is_none() { found.steady.start } else { totals.span.start };
            steps = view.gpu_steps(found.source, since, &totals, &job);
            // The GPU may be many steps behind the last range.
            let end = steps.as_ref().and_then(|steps| steps.last_end).unwrap_or(0).max(found.steady.end);
            if bounds.from.is_none() {
                let steady = analysis::part(&view, found, Span::new(since, end).clip(totals.span), &job);
                (totals, frames) = steady.unwrap_or_default();
            }
        }
        let steps_run = frames.as_ref().map(|frames| frames.durations.count());
        let mut run = Run { rows: Vec::new(), names: Arc::default(), steps: steps_run };
        run.add_work(&view, &totals, frames.as_ref());
        run.add_ranges(&totals);
        drop(totals);
        steps.iter().for_each(|steps| run.add_steps(&view, steps));
        run.names = view.names();
        let mut rows = std::mem::take(&mut run.rows);
        rows.sort_unstable_by(|a, b| run.key(a).cmp(&run.key(b)));
        run.rows = rows;
        crate::commands::warn(&view);
        Ok(run)
    }

    pub fn has_frames(&self) -> bool {
        self.steps.is_some()
    }

    /// How often a row's subject runs in a step.
    pub fn per_step(&self, row: &Measured) -> Option<f64> {
        self.steps.filter(|_| !row.subject.is_step()).map(|steps| units::share(row.count, steps))
    }

    /// A row's name as it was recorded.
    pub fn raw_name<'a>(&'a self, row: &'a Measured) -> &'a str {
        match &row.name {
            Name::Recorded(name) => self.names.raw(*name),
            Name::OfStep(name) => name,
        }
    }

    /// A row's name as it is shown.
    pub fn short_name<'a>(&'a self, row: &'a Measured) -> &'a str {
        match &row.name {
            Name::Recorded(name) => self.names.short(*name),
            Name::OfStep(name) => name,
        }
    }

    /// What the rows are sorted by.
    pub fn key<'a>(&'a self, row: &'a Measured) -> (Subject, &'a str) {
        (row.subject, self.raw_name(row))
    }

    fn add_work(&mut self, view: &View, totals: &Totals, frames: Option<&Steps>) {
        let counters = Counters::new(view, totals.span, &Job::default());
        let names = view.names();
        let gpu_ns = totals.work.values().map(|work| work.durations.total_ns()).total();
        for ((kind, name), sum) in totals.work_by(|key| Some((key.kind, key.name))) {
            let variants = Variants::of(view, totals, name);
            let mut work = Work { aliases: None, variants, step_ns: None, counters: Profile::default() };
            if kind == Kind::Kernel {
                work.aliases = Some([names.full(name).to_owned(), names.signature(name)]);
                if counters.were_asked_for() {
                    work.counters = counters.usage(Part::All, totals.details(name)).profile;
                }
            } else {
                work.step_ns = frames.and_then(|frames| step_ns(&work.variants, frames));
            }
            self.rows.push(Measured {
                subject: Subject::Work(kind),
                name: Name::Recorded(name),
                count: sum.durations.count(),
                usual_ns: sum.durations.median(),
                share: units::share(sum.durations.total_ns(), gpu_ns),
                work: Some(Box::new(work)),
            });
        }
    }

    fn add_ranges(&mut self, totals: &Totals) {
        for (name, range) in totals.ranges.iter() {
            self.rows.push(Measured {
                subject: Subject::Range,
                name: Name::Recorded(name),
                count: range.durations.count(),
                usual_ns: range.durations.median(),
                share: units::share(range.durations.total_ns(), totals.span.duration()),
                work: None,
            });
        }
    }

    fn add_steps(&mut self, view: &View, steps: &GpuSteps) {
        let (totals, count) = (view.totals(steps.span.into()), steps.periods.count());
        let mut add = |subject, name: &str, usual_ns, share| {
            self.rows.push(Measured { subject, name: Name::OfStep(name.into()), count, usual_ns, share, work: None });
        };
        add(Subject::Period, "period", steps.periods.median(), 1.0);
        let Some(device) = totals.devices.get(&steps.device) else { return };
        let causes = Cause::ALL.map(|cause| (format!("idle: {}", cause.name()), device.idle.causes[cause]));
        for (name, ns) in [("busy".to_owned(), device.busy_ns)].into_iter().chain(causes) {
            add(Subject::StepPart, &name, Some(ns / count), units::share(ns, steps.span.duration()));
        }
    }
}

/// Each variant's median, as many times as it runs in a step.
fn step_ns(variants: &Variants, frames: &Steps) -> Option<u64> {
    let steps = frames.durations.count().max(1);
    let ns = |variant: Variant| {
        // A window may cut a step at either end, which must not look like a change.
        let rate = units::share(variant.count, steps);
        let whole = (variant.count + steps / 2) / steps;
        let is_whole = variant.count.abs_diff(whole * steps) <= whole;
        Some(variant.median_ns? as f64 * if is_whole { whole as f64 } else { rate })
    };
    Some(variants.iter().map(ns).sum::<Option<f64>>()? as u64)
}
