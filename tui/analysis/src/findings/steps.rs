//! The findings about how steps differ from each other.

use trace::{Job, Names, Span, StepSource, Steps, Total, Totals};
use wire::Kind;
use wire::codes::{CallClass, HoleCause};

use super::evidence::Evidence;
use super::finding::{Finding, look_at};
use super::latency;
use crate::describe;
use crate::steps::excess::{self, Baseline};
use crate::units::{self, duration, percent, share};

/// The kind of the finding about slow steps.
pub const OUTLIERS: &str = "outlier_frames";

/// The kind of the finding about the time before the steady state.
pub const START_UP: &str = "start_up";

/// An outlier takes more than this many times the median.
const OUTLIER_FACTOR: u64 = 2;

/// An outlier also exceeds the median by more than this, since a scheduler's tick explains less.
const MIN_OUTLIER_EXCESS_NS: u64 = 2_000_000;

/// A host gets at most about this many launches ahead of its GPU, and then has to wait.
const MAX_QUEUED_LAUNCHES: u64 = 2048;

/// A shorter start-up is not worth telling, whatever its share.
const MIN_START_UP_NS: u64 = 100_000_000;

/// Reports a start-up that takes much of the window.
pub fn start_up(run: &Evidence) -> Option<Finding> {
    let steps = run.steps?;
    // Nobody knows when a start-up ended that outlasts the first turn.
    let &[span] = &run
        .totals
        .turns
        .within(Span::new(run.totals.span.start, steps.steady.start))[..]
    else {
        return None;
    };
    let span = recorded_start_up(run, span)?;
    let time_share = share(span.duration(), run.totals.recorded_ns());
    if time_share < 0.2 || span.duration() < MIN_START_UP_NS {
        return None;
    }

    let loading_ns =
        loading_ns(run.totals, &run.names).saturating_sub(loading_ns(run.usual(), &run.names));
    let mut detail = String::new();
    if loading_ns >= span.duration() / 10 {
        detail = format!(", with {} of it loading modules", duration(loading_ns));
    }
    let text = format!(
        "Start-up takes {}, {} of the run{detail}. After it, a step takes {}.",
        duration(span.duration()),
        percent(time_share),
        duration(steps.durations.median()?),
    );
    let advice = "Leave it out of any report with --from steady.";
    // Start-up is paid once, so it matters less than its share.
    Some(Finding::new(START_UP, time_share / 4.0, text, advice).at(Some(span)))
}

/// The part of the time before the steady state that is known to be start-up. It begins after all
/// that was not recorded. A program that the recording joined may have had nothing to do until its
/// first work.
fn recorded_start_up(run: &Evidence, span: Span) -> Option<Span> {
    let holes = run.view.holes();
    let unrecorded = holes
        .iter()
        .filter(|hole| hole.cause == HoleCause::NOT_RECORDED && hole.start_ns < span.end)
        .map(|hole| hole.end_ns);
    let mut start = span.start;
    if let Some(end) = unrecorded.max() {
        let first_work = run.totals.work.values().map(|work| work.starts.start);
        start = start.max(end).max(first_work.min()?);
    }
    (start < span.end).then(|| Span::new(start, span.end))
}

/// Adds up the time of the calls that load modules.
fn loading_ns(totals: &Totals, names: &Names) -> u64 {
    let loads = totals
        .calls
        .iter()
        .filter(|&(&name, _)| CallClass::of(names.raw(name)) == CallClass::LOAD);
    loads.map(|(_, tally)| tally.total_ns).total()
}

/// Reports a few steps of the steady state that take far longer than the others.
pub fn outliers(run: &Evidence) -> Option<Finding> {
    let steps = run.steady_steps()?;
    let median_ns = steps.durations.median()?;
    let limit_ns = median_ns
        .saturating_mul(OUTLIER_FACTOR)
        .max(median_ns + MIN_OUTLIER_EXCESS_NS);
    let outlier_count = steps.durations.count_over(limit_ns);
    let step_count = steps.durations.count();
    // Many slow steps are a second kind of step.
    if outlier_count > step_count.div_ceil(10) {
        return None;
    }

    // A step that spans a hole may be two.
    let holes = run.view.unknown();
    let slow = steps.slowest.iter().copied();
    let worst = slow
        .take_while(|step| step.duration() > limit_ns)
        .filter(|&step| !holes.iter().any(|hole| hole.falls_in(step)))
        .find(|&step| !gpu_kept_its_pace(run, steps, step, limit_ns))?;
    if latency::tells_of(run, worst.middle()) {
        return None;
    }

    let inside = run.view.totals(worst.into());
    let name = instance_name(run, steps, worst)?;
    let baseline = Baseline::Others {
        all: run.usual(),
        count: step_count,
    };
    let reason = excess::explain(run.view, &inside, baseline);
    if reason.as_ref().is_some_and(|reason| reason.is_profilers) {
        return None;
    }
    let because = reason
        .as_ref()
        .map_or(String::new(), |reason| format!(", because {}", reason.text));
    let text = format!(
        "Slow steps: {} of {} take over {}. The worst is {name} at {}: {} against a median of \
            {}{because}.",
        units::count(outlier_count),
        units::count(step_count),
        duration(limit_ns),
        units::time(worst.start),
        duration(worst.duration()),
        duration(median_ns),
    );
    // A finding that names the cause has the whole loss as its gain, and so comes first.
    let runs = steps.durations.runs().iter();
    let lost_ns = runs
        .filter(|run| run.duration_ns > limit_ns)
        .map(|run| (run.duration_ns - median_ns).saturating_mul(run.count))
        .total();
    let weight = share(lost_ns / steps.processes.max(1), run.usual_ns()).min(1.0) / 2.0;
    let finding = Finding::new(OUTLIERS, weight, text, &look_at(worst));
    let stack = reason.and_then(|reason| reason.stack);
    Some(finding.at(Some(worst)).in_stack(stack))
}

/// Whether the GPU went on with steps of at most `limit_ns` all through a `slow` range. A range is
/// the host's time, and a host that is ahead of its GPU loses nothing by a pause.
fn gpu_kept_its_pace(run: &Evidence, steps: &Steps, slow: Span, limit_ns: u64) -> bool {
    if !matches!(steps.source, StepSource::Range(_)) {
        return false;
    }
    let launches_per_step = run.usual().count(Kind::Kernel) / steps.durations.count().max(1);
    let queued_steps = MAX_QUEUED_LAUNCHES / launches_per_step.max(1) + 2;
    let lead_ns = queued_steps.saturating_mul(limit_ns / OUTLIER_FACTOR);
    let around = slow.widen(lead_ns).clip(run.totals.span);
    let list = run
        .view
        .list_steps(steps, around, run.totals, &Job::default());
    let Some(list) = list else {
        return false;
    };

    let on_gpu = list.steps.iter().map(|step| step.span);
    let mut meanwhile = on_gpu.filter(|span| span.falls_in(slow));
    let covered = meanwhile.clone().reduce(Span::hull).unwrap_or_default();
    slow.clip(covered) == slow && meanwhile.all(|span| span.duration() <= limit_ns)
}

/// Removes the finding about slow steps if one that names their cause and its gain has their line.
pub fn drop_explained_outlier(findings: &mut Vec<Finding>) {
    let line_of = |finding: &Finding| Some(finding.stack.as_ref()?.location_id());
    let with_gain = findings.iter().filter(|finding| finding.gain.is_some());
    let explained: Vec<_> = with_gain.filter_map(line_of).collect();
    findings.retain(|finding| {
        finding.kind != OUTLIERS || !line_of(finding).is_some_and(|line| explained.contains(&line))
    });
}

/// Names one of the slowest steps: by its range's own text, if it is a range.
fn instance_name(run: &Evidence, steps: &Steps, step: Span) -> Option<String> {
    let names = run.view.names();
    let StepSource::Range(range) = steps.source else {
        return Some("the one".into());
    };
    let slowest = run.usual().ranges.get(range)?.slowest;
    let instance = slowest.iter().find(|instance| instance.span == step)?;
    Some(describe::quoted(instance.text(&names)))
}

/// Says what a step has most of beyond the mean of the `step_count` usual ones, in words that
/// follow "because".
pub(super) fn explain_excess(run: &Evidence, step: &Totals, step_count: u64) -> Option<String> {
    let baseline = Baseline::Others {
        all: run.usual(),
        count: step_count,
    };
    Some(excess::explain(run.view, step, baseline)?.text)
}
