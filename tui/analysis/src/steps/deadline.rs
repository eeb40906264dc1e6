//! Finds the steps that end late, and why.

use std::cmp::Reverse;

use trace::{
    Distribution, Item, Job, Selectable, Span, Step, StepKind, Steps, Total, Totals, View,
};
use wire::DeviceId;

use super::excess::{self, Baseline, Reason};
use super::pace;
use crate::describe;
use crate::units::duration;

/// This many of the latest steps are listed.
const MAX_LISTED: usize = 1000;

/// This many of those get a reason, for which their events are read.
const MAX_EXPLAINED: usize = 20;

/// Steps that are ranges are first looked at for this many periods, since listing all of them
/// unpacks the whole window.
const PERIODS_LOOKED_AT: u64 = 64;

/// In a window with more GPU events, they are listed only for a deadline that was asked for.
const MAX_WORK_UNASKED: u64 = 2_000_000;

/// Work that starts this soon after other work has ended may have waited for it.
const HANDOVER_NS: u64 = 100_000;

/// How the steps of the steady state keep a deadline.
pub struct Deadline {
    pub ns: u64,
    /// Whether the deadline is the period of the steps' own pace, and not one that was asked for.
    pub is_implied: bool,
    /// For each step, the time from its first call to the end of its last work.
    pub latencies: Distribution,
    pub late_count: u64,
    /// The late steps in order, or the latest of them if there are many.
    pub late: Vec<LateStep>,
    /// How much longer the steps took than they would have at their pace.
    pub lost_ns: u64,
}

/// A step that ended after its deadline.
pub struct LateStep {
    /// The time from when it was due to begin to the end of its last work.
    pub span: Span,
    /// The part of `span` before its first call.
    pub delay_ns: u64,
    pub reason: Option<Reason>,
}

impl Deadline {
    /// Holds the steady steps to `asked_ns`, or else to their pace if they keep one.
    pub(super) fn check(
        view: &View,
        totals: &Totals,
        steps: &Steps,
        asked_ns: Option<u64>,
        job: &Job,
    ) -> Option<Deadline> {
        if asked_ns.is_none() && !may_keep_pace(view, totals, steps, job) {
            return None;
        }
        let span = Span::new(steps.steady.start, totals.span.end + 1);
        let list = view.list_steps(steps, span, totals, job)?;
        let period_ns = pace::period_ns(&list.steps);
        let ns = asked_ns.or(period_ns)?;

        let implied_ns = period_ns.filter(|_| asked_ns.is_none());
        let mut late = late_steps(&list.steps, ns, implied_ns);
        let late_count = late.len() as u64;
        late.sort_by_key(|step| Reverse(step.span.duration()));
        late.truncate(MAX_LISTED);

        let whole = || list.steps.iter().filter(|step| !step.is_cut);
        let latencies: Distribution = whole().map(|step| step.latency.duration()).collect();
        let median_ns = latencies.median()?;
        if !late.is_empty() {
            let main = whole().filter(|step| step.kind == StepKind::Main);
            let usual = main.min_by_key(|step| step.latency.duration().abs_diff(median_ns))?;
            let usual = view.try_totals(usual.latency.into(), job)?;
            for step in late.iter_mut().take(MAX_EXPLAINED) {
                step.reason = explain(view, step.span, list.device, &usual, job);
            }
        }
        late.sort_by_key(|step| step.span.start);
        Some(Deadline {
            ns,
            is_implied: asked_ns.is_none(),
            latencies,
            late_count,
            late,
            lost_ns: period_ns.map_or(0, |period_ns| lost_ns(&list.steps, period_ns)),
        })
    }
}

/// Whether it is worth listing all steps to look for their pace.
fn may_keep_pace(view: &View, totals: &Totals, steps: &Steps, job: &Job) -> bool {
    if steps.list.is_some() {
        return !steps.has_requests();
    }
    let counts = totals.work.values().map(|work| work.durations.count());
    if counts.total() > MAX_WORK_UNASKED {
        return false;
    }
    let count = steps.durations.count() / steps.processes.max(1);
    let period_ns = totals.turns.recorded_ns(steps.steady) / count.max(1);
    let start = steps.steady.start;
    let end = start.saturating_add(period_ns.saturating_mul(PERIODS_LOOKED_AT));
    let first = view.list_steps(steps, Span::new(start, end).clip(totals.span), totals, job);
    first.is_some_and(|first| pace::period_ns(&first.steps).is_some())
}

/// The steps that take longer than `deadline_ns`. Under a pace with this `period_ns`, a step's time
/// runs from when it was due.
fn late_steps(steps: &[Step], deadline_ns: u64, period_ns: Option<u64>) -> Vec<LateStep> {
    let mut late = Vec::new();
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.is_cut) {
        let pair = index.checked_sub(1).map(|before| &steps[before..=index]);
        let delay_ns = pair.zip(period_ns);
        let delay_ns = delay_ns.map_or(0, |(pair, period_ns)| delay_ns_of(pair, period_ns));
        let span = Span::new(step.latency.start - delay_ns, step.latency.end);
        if span.duration() > deadline_ns {
            late.push(LateStep {
                span,
                delay_ns,
                reason: None,
            });
        }
    }
    late
}

/// How late the second of two steps began, although the first was done in time. A whole number of
/// periods is no delay, since then there was no input.
fn delay_ns_of(pair: &[Step], period_ns: u64) -> u64 {
    let own_ns = pace::period_of(pair);
    let was_free = !pair[0].is_cut && pair[0].latency.duration() <= period_ns;
    if was_free && own_ns > period_ns + period_ns / 10 && !pace::keeps_phase(own_ns, period_ns) {
        own_ns - period_ns
    } else {
        0
    }
}

fn lost_ns(steps: &[Step], period_ns: u64) -> u64 {
    let pairs = || steps.windows(2).filter(|pair| !pair[0].is_cut);
    let taken_ns = pairs().map(pace::period_of).total();
    taken_ns.saturating_sub(period_ns.saturating_mul(pairs().count() as u64))
}

fn explain(view: &View, span: Span, device: DeviceId, usual: &Totals, job: &Job) -> Option<Reason> {
    let totals = view.try_totals(span.into(), job)?;
    let baseline = Baseline::Like { usual, factor: 1.0 };
    waited_for_other_stream(view, &totals, device, usual)
        .or_else(|| excess::explain(view, &totals, baseline))
}

/// Looks for queued work that started just as the work of another stream ended, which usual steps
/// do not have and which took a quarter of this one's time.
fn waited_for_other_stream(
    view: &View,
    step: &Totals,
    device: DeviceId,
    usual: &Totals,
) -> Option<Reason> {
    let span = step.span;
    let usual_names = usual.work_names(|_| true);
    let mut unusual: Vec<Span> = step
        .work_by(|key| Some(key.name).filter(|name| !usual_names.contains(name)))
        .into_iter()
        .filter_map(|(_, work)| work.slowest)
        .collect();
    for item in view.running_at(span.start) {
        if item.event.kind.is_gpu_work() && !usual_names.contains(&item.name) {
            unusual.push(item.span());
        }
    }
    let longest = unusual
        .into_iter()
        .max_by_key(|work| work.clip(span).duration())?;
    let other = event(view.event_at(longest)?)?;
    let waiting = event(view.work_after(device, longest.end)?)?;
    let launch = view.counterpart(&waiting)?.span();

    let waited_ns = longest.end.saturating_sub(launch.end.max(longest.start));
    let follows_at_once = waiting.event.start - longest.end <= HANDOVER_NS;
    if other.event.lane == waiting.event.lane || !follows_at_once || waited_ns < span.duration() / 4
    {
        return None;
    }
    let names = view.names();
    let text = format!(
        "{} waited {} for {} on stream {}",
        describe::quoted(names.short(waiting.name)),
        duration(waited_ns),
        describe::quoted(names.short(other.name)),
        other.event.lane,
    );
    let stack = waiting.stack().map(|id| names.stack(id).clone());
    Some(Reason {
        text,
        stack,
        is_profilers: false,
    })
}

fn event(found: Selectable) -> Option<Item> {
    match found {
        Selectable::Event(_, item) => Some(item),
        Selectable::Gap(..) => None,
    }
}
