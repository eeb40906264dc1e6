//! Chooses the range that is the program's step, and adds up its instances.

use loops::{RangeSums, StepRanges, WindowSums};
use wire::measure::Span;

use super::evidence::LoopEvidence;
use super::step::{StepSource, Steps, steady_start};
use crate::ids::NameId;
use crate::store::names::Names;
use crate::sums::distribution::Distribution;
use crate::tracks::ranges::totals::RangeTotals;

/// How PyTorch's profiler begins the names of its steps.
const PROFILER_STEP: &str = "ProfilerStep#";

/// What a profiler's own ranges say.
pub(super) enum ProfilerSteps {
    Several(NameId),
    One,
}

/// Finds the steps that a profiler has marked.
pub(super) fn profiler_steps(evidence: LoopEvidence<'_>, names: &Names) -> Option<ProfilerSteps> {
    let ranges = evidence.ranges.iter();
    let (name, range) = ranges
        .filter(|(name, _)| names.raw(*name).starts_with(PROFILER_STEP))
        .max_by_key(|(_, range)| range.durations.count())?;
    if instances_in_a_process(&range) >= 2 {
        Some(ProfilerSteps::Several(name))
    } else {
        Some(ProfilerSteps::One)
    }
}

fn instances_in_a_process(range: &RangeTotals) -> u64 {
    range.durations.count() / range.earliest.len().max(1) as u64
}

/// Whether one call of an operator or of a model holds all of `steps`, which are then its layers.
pub(super) fn lie_in_one_call(steps: &Steps, evidence: LoopEvidence<'_>, names: &Names) -> bool {
    let Some(list) = &steps.list else {
        return false;
    };
    let starts = [list.steps.first(), list.steps.last()];
    let starts = starts.map(|step| step.map_or(0, |step| step.latency.start));
    evidence.ranges.iter().any(|(name, range)| {
        let longest = range.slowest.first();
        is_model_or_operator(names.raw(name))
            && longest.is_some_and(|call| starts.iter().all(|&start| call.span.contains(start)))
    })
}

fn is_model_or_operator(name: &str) -> bool {
    name.starts_with("op: ")
        || name.starts_with("python: nn.Module: ")
        || name.ends_with(": _call_impl")
}

/// The ranges that could be the program's step.
pub(super) fn candidates(evidence: LoopEvidence<'_>, names: &Names) -> StepRanges {
    let mut ranges = StepRanges::new(WindowSums {
        gpu_ns: evidence.gpu_ns(),
        recorded_ns: evidence.recorded_ns,
        has_launches: evidence.has_launches,
    });
    for (name, range) in evidence.ranges.iter() {
        if range.durations.count() >= 2 && !range.is_recursive {
            ranges.add(&RangeSums {
                name,
                text: names.raw(name),
                count: instances_in_a_process(&range),
                total_ns: range.durations.total_ns(),
                median_ns: range.durations.median().unwrap_or(0),
                gpu_ns: range.gpu_ns,
                last_end: range.last_end,
                earliest: range.earliest.first().map_or(&[], |(_, spans)| spans),
            });
        }
    }
    ranges
}

/// The one of `ranges` that marks the steps which were `found` in the work.
pub(super) fn marking(ranges: &StepRanges, found: &Steps) -> Option<NameId> {
    let main_count = found.count_with_cut();
    let list = found.list.as_ref();
    let count = list.map_or(main_count, |list| list.steps.len() as u64);
    ranges.marking(main_count, count)
}

/// When one process's steps begin, and when they become steady.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WarmUp {
    start: u64,
    steady: u64,
}

/// The steps that are the ranges with this name.
pub(super) fn steps(name: NameId, evidence: LoopEvidence<'_>) -> Option<Steps> {
    let range = evidence.ranges.get(name)?;
    let median = range.durations.median()?;
    let mut warm_ups = Vec::new();
    for (_, spans) in &range.earliest {
        warm_ups.push(WarmUp {
            start: spans.first()?.start,
            steady: steady_start(spans, median)?,
        });
    }
    warm_ups.sort_unstable();

    // Processes that start up together are steady once all are. One that joins later does not undo
    // that.
    let mut steady = warm_ups.first()?.steady;
    for warm_up in &warm_ups {
        if warm_up.start <= steady {
            steady = steady.max(warm_up.steady);
        }
    }
    Some(Steps {
        source: StepSource::Range(name),
        durations: range.durations.clone(),
        slowest: range.slowest.iter().map(|instance| instance.span).collect(),
        steady: Span::new(steady, range.last_end),
        span: range.span()?,
        processes: warm_ups.len() as u64,
        cut: cut_ranges(&range.durations, evidence),
        list: None,
    })
}

/// Estimates how many ranges the pauses between turns have cut. Each pause cuts as many as are open
/// on average.
fn cut_ranges(durations: &Distribution, evidence: LoopEvidence<'_>) -> u64 {
    let open = durations.total_ns() as f64 / evidence.recorded_ns.max(1) as f64;
    (open * evidence.interruptions as f64).round() as u64
}
