//! The figures of one run that are compared.

use std::sync::Arc;

use trace::{
    ByCause, Cause, Distribution, Job, NameId, Names, Span, StepList, StepSource, Steps, Total,
    Totals, View, Window,
};
use wire::record::Exit;
use wire::{DeviceId, Kind};

use super::lines;
use super::measured::{Aliases, Category, Measured, Name, WorkFigures};
use super::pace::Pace;
use super::variants::Variants;
use super::whole::Whole;
use crate::counters::{Counters, Profile};
use crate::describe;
use crate::memory::Statement;
use crate::steps::Phase;
use crate::units::share;

/// Only what takes this share of its run can fail a limit. Less is noise.
pub(super) const MIN_SHARE: f64 = 0.01;

/// Only work and ranges that ran this often in both runs can fail a limit.
const MIN_RUNS: u64 = 3;

/// The name of the part of a step in which the GPU is busy.
const BUSY: &str = "busy";

/// One of the two runs that are compared. It does not hold on to its trace.
pub struct Run {
    /// The rows, in order of category and raw name.
    pub(super) rows: Vec<Measured>,
    names: Arc<Names>,
    /// How many steps the run has, if any were found.
    step_count: Option<u64>,
    /// The same with those of the start-up.
    pub(super) all_step_count: Option<u64>,
    step_range: Option<NameId>,
    pub(super) whole: Whole,
    pub(super) has_stacks: bool,
    /// The most memory that one process had in use on one GPU, start-up included.
    pub(super) peak_bytes: Option<u64>,
    /// How the program ended, if it did not succeed.
    pub(super) failed_exit: Option<Exit>,
}

impl Run {
    /// Measures a window. Of one that is open at its start, only the steady state counts, if there
    /// is one.
    pub fn measure(view: &View, window: Window) -> Run {
        let job = Job::default();
        let mut phase = Phase::of_window(view, window, &job).unwrap_or_default();
        let whole = Whole::of(view, &phase.totals);
        let all_step_count = phase.steps.as_ref().map(Steps::count_with_cut);
        let mut list = None;
        if let Some(steps) = &phase.steps {
            let span = phase.totals.span;
            let start = window.from.map_or(steps.steady.start, |_| span.start);
            list = view.list_steps(steps, Span::new(start, span.end + 1), &phase.totals, &job);
            if window.from.is_none() {
                // The GPU may be many steps behind the last range.
                let end = last_end(list.as_ref()).max(steps.steady.end);
                phase = Phase::new(view, steps, Span::new(start, end).clip(span), &job)
                    .unwrap_or_default();
            }
        }

        let steps = phase.steps.as_ref();
        let step_count = steps.map(Steps::count_with_cut);
        let step_range = steps.and_then(|steps| match steps.source {
            StepSource::Range(name) => Some(name),
            StepSource::Work | StepSource::Graph => None,
        });
        let mut rows = work_rows(view, &phase.totals, steps);
        rows.extend(lines::rows(view, &phase.totals, step_count));
        add_range_rows(&mut rows, &phase.totals);
        // Two sets of totals are never held at once.
        drop(phase);
        if let Some(list) = &list
            && let Some(pace) = Pace::of(view, list)
        {
            add_pace_rows(&mut rows, &pace);
            add_step_parts(&mut rows, view, &pace, list.device);
        }
        rows.push(figure(Category::WholeRun, "time", 1, whole.ns));
        let largest = Statement::all(view, window, 0).into_iter().next();
        let peak_bytes = largest.map(|statement| statement.peak.bytes_in_use());
        if peak_bytes.is_some() {
            rows.push(Measured {
                is_held_to_limit: false,
                ..figure(Category::Memory, "peak", 1, None)
            });
        }

        let names = view.names();
        rows.sort_unstable_by(|a, b| a.key(&names).cmp(&b.key(&names)));
        Run {
            rows,
            names,
            step_count,
            all_step_count,
            step_range,
            whole,
            peak_bytes,
            has_stacks: view.has_stacks(),
            failed_exit: describe::failed_exit(view.facts()),
        }
    }

    /// Gives a row's share of the run's time. Work has its share only of the GPU's busy time.
    pub(super) fn share_of_time(&self, row: &Measured) -> f64 {
        let of_step = self
            .rows
            .iter()
            .take_while(|own| own.category < Category::WholeRun);
        let mut busy = of_step.filter(|own| self.raw_name(own) == BUSY);
        match (row.category, busy.next()) {
            (Category::Work(_), Some(busy)) => row.share * busy.share,
            _ => row.share,
        }
    }

    /// Whether the time of a step is known.
    pub(super) fn has_pace(&self) -> bool {
        self.rows.first().is_some_and(|row| row.category.is_step())
    }

    /// Gives the name of the range that is the step, without its numbers.
    pub(super) fn step_range(&self) -> Option<&str> {
        Some(self.names.raw(self.names.family(self.step_range?)))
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
            Name::Own(name) => name,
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
            variants,
            step_ns: None,
            counters: Profile::default(),
        };
        let mut aliases = None;
        if kind == Kind::Kernel {
            aliases = Some(Box::new(Aliases {
                close: names.full(name).to_owned(),
                loose: names.signature(name),
            }));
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
            is_held_to_limit: sum.durations.count() >= MIN_RUNS,
            work: Some(Box::new(work)),
            aliases,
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
            is_held_to_limit: range.durations.count() >= MIN_RUNS,
            work: None,
            aliases: None,
        });
    }
}

/// When the last work of any of the steps ends.
fn last_end(list: Option<&StepList>) -> u64 {
    let steps = list.iter().flat_map(|list| list.steps.iter());
    steps.map(|step| step.latency.end).max().unwrap_or(0)
}

/// Makes the row of a figure of the whole step or run, which rests on `count` of them.
fn figure(category: Category, name: &str, count: u64, ns: Option<u64>) -> Measured {
    Measured {
        category,
        name: Name::Own(name.into()),
        count,
        usual_ns: ns,
        share: 1.0,
        is_held_to_limit: true,
        work: None,
        aliases: None,
    }
}

fn add_pace_rows(rows: &mut Vec<Measured>, pace: &Pace) {
    rows.push(Measured {
        is_held_to_limit: pace.is_regular(),
        ..figure(
            Category::Period,
            "period",
            pace.count,
            pace.periods.median(),
        )
    });
    let mean_ns = Some(pace.total_ns() / pace.count);
    rows.push(figure(
        Category::MeanPeriod,
        "mean period",
        pace.count,
        mean_ns,
    ));

    let latency = |name, times: &Distribution| {
        let mean_ns = times.total_ns().checked_div(times.count());
        figure(Category::Latency, name, times.count(), mean_ns)
    };
    if let Some(latencies) = &pace.latencies {
        rows.push(latency("mean latency", latencies));
    }
    if let Some(requests) = &pace.requests {
        rows.push(Measured {
            // It depends on the prompts, which two runs need not share.
            is_held_to_limit: false,
            ..latency("mean time to first token", &requests.first_token)
        });
    }
}

fn add_step_parts(rows: &mut Vec<Measured>, view: &View, pace: &Pace, device: DeviceId) {
    let mut busy_ns = 0;
    let mut idle = ByCause::default();
    for &span in &pace.spans {
        let totals = view.totals(span.into());
        let Some(device) = totals.devices.get(&device) else {
            return;
        };
        busy_ns += device.busy_ns;
        idle.merge(&device.idle.causes);
    }

    let part = |name: &str, total_ns: u64| Measured {
        share: share(total_ns, pace.total_ns()),
        // Faster kernels leave more idle time, which is no fault.
        is_held_to_limit: false,
        ..figure(
            Category::StepPart,
            name,
            pace.count,
            Some(total_ns / pace.count),
        )
    };
    rows.push(part(BUSY, busy_ns));
    for cause in Cause::ALL {
        rows.push(part(&format!("idle: {}", cause.name()), idle[cause]));
    }
}
