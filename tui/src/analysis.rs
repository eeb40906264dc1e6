//! What is worked out about one window, for the summary and for the screens.

use std::collections::BTreeSet;
use std::sync::Arc;

use trace::{Distribution, Facts, Job, Level, Names, Series, SeriesTotals, Span, Steps, Totals, View, Window};
use wire::codes::Scope;

use crate::counters::Counters;
use crate::describe;
use crate::findings::{self, Finding};
use crate::tables::ranges;

/// A power sensor must have read this often within a range's instances before their energy is given.
const MIN_READINGS: u64 = 10;

pub struct Analysis {
    pub view: View,
    pub names: Arc<Names>,
    pub totals: Totals,
    pub frames: Option<Steps>,
    pub counters: Counters,
    /// The totals of the frames' steady state.
    pub steady: Option<Totals>,
    pub steady_frames: Option<Steps>,
    /// The row of the frames in the table of ranges, if they are not a range. Only screens have it.
    pub step_row: Option<ranges::Row>,
    /// Most important first.
    pub findings: Vec<Finding>,
}

impl Analysis {
    /// `None` if the job was cancelled.
    pub fn new(view: &View, window: Window, job: &Job) -> Option<Analysis> {
        let totals = view.try_totals(window, job)?;
        let frames = view.steps(&totals, job);
        let steady = frames.as_ref().and_then(|frames| part(view, frames, frames.steady.clip(totals.span), job));
        let (steady, steady_frames) = steady.unzip();
        let counters = Counters::new(view, totals.span, job);
        let mut analysis = Analysis {
            view: view.clone(),
            names: view.names(),
            totals,
            frames,
            counters,
            steady,
            steady_frames: steady_frames.flatten(),
            step_row: None,
            findings: Vec::new(),
        };
        analysis.findings = findings::find(&analysis);
        analysis.names = view.names();
        (!job.is_cancelled()).then_some(analysis)
    }

    /// Like [`new`](Self::new), with what only the screens show.
    pub fn for_screens(view: &View, window: Window, job: &Job) -> Option<Analysis> {
        let mut analysis = Analysis::new(view, window, job)?;
        analysis.step_row = analysis.frames.as_ref().and_then(|it| ranges::step_row(view, &analysis.totals, it, job));
        Some(analysis).filter(|_| !job.is_cancelled())
    }

    /// The steady state if there is one, or else all.
    pub fn usual(&self) -> &Totals {
        self.steady.as_ref().unwrap_or(&self.totals)
    }

    /// What the reader should know before trusting the figures.
    pub fn notes(&self) -> Vec<(wire::codes::Level, String)> {
        let Totals { has_launches, lacks_calls, work, .. } = &self.totals;
        let text = "no launch calls are in the trace here, so idle time has no cause and ranges have no GPU time";
        let unlinked =
            (!has_launches && !lacks_calls && !work.is_empty()).then(|| (wire::codes::Level::INFO, text.into()));
        describe::notes(&self.view).into_iter().chain(unlinked).collect()
    }
}

/// The totals of `span`, and those of `frames` that lie in it.
pub fn part(view: &View, frames: &Steps, span: Span, job: &Job) -> Option<(Totals, Option<Steps>)> {
    let totals = view.try_totals(span.into(), job)?;
    let frames = view.steps_from(frames.source, &totals, job);
    Some((totals, frames))
}

/// The totals of a metric that is one series.
pub fn metric<'a>(facts: &Facts, totals: &'a Totals, name: &str) -> Option<&'a SeriesTotals> {
    totals.series.get(&Series { metric: facts.metric_named(name)?.id, lane: 0 })
}

/// The joules used during one instance of a range, on average, and the sensors that say so. The instances have
/// these durations and lie in this span, and `power` is what each metric read meanwhile.
///
/// A sensor averages over its interval, so it can speak for a range only if that is much longer, or if instances
/// follow each other with hardly a pause.
pub fn energy(
    facts: &Facts,
    totals: &Totals,
    (durations, span): (&Distribution, Span),
    power: &[(wire::MetricId, Level)],
) -> Option<(f64, String)> {
    let sensors: Vec<_> = match facts.metric_named("power.total") {
        Some(total) => vec![total],
        None => totals.devices.keys().map(|id| facts.metric_named(&format!("gpu{id}.power"))).collect::<Option<_>>()?,
    };
    let tally = durations.tally();
    let back_to_back = tally.total_ns >= span.duration() / 10 * 9;
    let watts = sensors.iter().map(|sensor| {
        let &(_, Level { covered_ns, mean, .. }) = power.iter().rfind(|(metric, _)| *metric == sensor.id)?;
        let fine_enough = durations.median()? >= sensor.interval_ns.saturating_mul(4);
        let enough = covered_ns >= sensor.interval_ns.saturating_mul(MIN_READINGS).max(tally.total_ns / 10 * 9);
        (sensor.interval_ns > 0 && enough && (fine_enough || back_to_back)).then_some(mean)
    });
    let joules = watts.sum::<Option<f64>>().filter(|_| !sensors.is_empty())? * tally.mean_ns()? as f64 / 1e9;
    Some((joules, sensors.iter().map(|sensor| sensor.name.as_str()).collect::<Vec<_>>().join(" + ")))
}

/// The pids that loaded a GPU without being traced, each with its mean load in percent.
pub fn untraced_users(facts: &Facts, totals: &Totals, device: wire::DeviceId) -> Vec<(u32, f64)> {
    let traced: BTreeSet<u32> = facts.processes.values().map(|process| process.node_pid).collect();
    let Some(load) = facts.metric_named(&format!("gpu{device}.process.load")) else { return Vec::new() };
    let users = totals.series.iter().filter(|(series, it)| series.metric == load.id && it.active_ns > 0);
    let mean =
        |it: &SeriesTotals| it.level.mean * crate::units::share(it.level.covered_ns, totals.span.duration()).min(1.0);
    let strangers: Vec<_> =
        users.filter(|(it, _)| !traced.contains(&it.lane)).map(|(it, load)| (it.lane, mean(load))).collect();
    // In a container the driver may number processes differently, and then ours would look like strangers.
    let is_per_pid = |series: &&Series| facts.metrics.get(&series.metric).is_some_and(|it| it.scope == Scope::PER_PID);
    let pids_agree = totals.series.keys().filter(is_per_pid).any(|series| traced.contains(&series.lane));
    let could_be_ours = facts.processes.values().filter(|process| process.cuda_since_ns.is_some()).count();
    if pids_agree || strangers.len() > could_be_ours { strangers } else { Vec::new() }
}
