//! Finds the steps that a program repeats: from its ranges if it has any, or else from its kernels
//! or graphs.

pub(crate) mod detect;
pub(crate) mod gpu;
mod starts;

use std::cmp::Reverse;

use wire::measure::Span;

use crate::ids::NameId;
use crate::job::Job;
use crate::reader::Reader;
use crate::reader::step_starts::{StepSearch, StepSource};
use crate::sums::distribution::Distribution;
use detect::{LoopEvidence, MIN_STEPS};

const SLOWEST_KEPT: usize = 20;

/// The turns of a program's loop.
#[derive(Clone, Debug)]
pub struct Steps {
    pub source: StepSource,
    pub durations: Distribution,
    /// The slowest steps, slowest first.
    pub slowest: Vec<Span>,
    /// The time from the first step that is not much slower than most, to the end of the last.
    pub steady: Span,
    /// The time from the start of the first step to the end of the last.
    pub span: Span,
    /// How many processes the steps are pooled over.
    pub processes: u64,
    /// About how many further steps have some of their work in the window, but are not in
    /// `durations` because a pause between turns cut them.
    pub cut: u64,
}

impl Steps {
    /// How many steps the window's events belong to, which is what a rate for each step divides by.
    pub fn count_with_cut(&self) -> u64 {
        self.durations.count() + self.cut
    }
}

/// The steps that the evidence shows, if there are enough.
pub(crate) fn find(reader: Reader<'_>, evidence: LoopEvidence<'_>, job: &Job) -> Option<Steps> {
    let steps = match of_main_range(evidence) {
        Some(steps) => steps,
        None => from_source(reader, evidence.repeating_work()?, evidence, job)?,
    };
    if steps.durations.count() >= MIN_STEPS {
        Some(steps)
    } else {
        None
    }
}

/// The steps that `source` tells apart in the evidence's span.
pub(crate) fn from_source(
    reader: Reader<'_>,
    source: StepSource,
    evidence: LoopEvidence<'_>,
    job: &Job,
) -> Option<Steps> {
    if let StepSource::Range(name) = source {
        return of_range(name, evidence);
    }
    let starts = starts::find(reader, source, evidence, job)?;
    let mut spans: Vec<Span> = starts
        .windows(2)
        .map(|pair| Span::new(pair[0], pair[1]))
        .collect();
    let cut = spans
        .extract_if(.., |span| reader.state.turns().interrupt(*span))
        .count() as u64;
    let mut durations: Distribution = spans.iter().map(|span| span.duration()).collect();

    // Nothing marks the end of the last step, so it gets no more than the usual time.
    let last_start = *starts.last()?;
    let end = (last_start + durations.median()?).min(reader.state.gpu_span()?.end);
    let end = end.min(reader.state.turns().end_of_turn(last_start));
    let last = Span::new(last_start, end);
    durations.merge(&Distribution::from_iter([last.duration()]));
    spans.push(last);

    let steady = Span::new(steady_start(&spans, durations.median()?)?, end);
    let span = Span::new(spans[0].start, end);
    spans.sort_by_key(|span| Reverse(span.duration()));
    spans.truncate(SLOWEST_KEPT);
    Some(Steps {
        source,
        durations,
        slowest: spans,
        steady,
        span,
        processes: 1,
        cut,
    })
}

/// Guesses from one section how the steps will be told apart, so that the starts in the blocks that
/// are still to be unpacked are noted on the way. A wrong guess only means unpacking them again.
pub(crate) fn guess(reader: Reader<'_>, section: Span, evidence: LoopEvidence<'_>) {
    let epoch = reader.state.epoch;
    let starts = &reader.cache.step_starts;
    if starts.wants_guess(epoch, section.start)
        && of_main_range(evidence).is_none()
        && let Some(source) = evidence.repeating_work()
    {
        starts.guess(StepSearch { epoch, source }, section.start);
    }
}

fn of_main_range(evidence: LoopEvidence<'_>) -> Option<Steps> {
    of_range(evidence.step_range()?, evidence)
}

/// When one process's steps begin, and when they become steady.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WarmUp {
    start: u64,
    steady: u64,
}

fn of_range(name: NameId, evidence: LoopEvidence<'_>) -> Option<Steps> {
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
    })
}

/// Estimates how many ranges the pauses between turns have cut. Each pause cuts as many as are open
/// on average.
fn cut_ranges(durations: &Distribution, evidence: LoopEvidence<'_>) -> u64 {
    let open = durations.total_ns() as f64 / evidence.recorded_ns.max(1) as f64;
    (open * evidence.interruptions as f64).round() as u64
}

/// The start of the first two steps in a row that are not much slower than the median, or else of
/// the first step.
fn steady_start(steps: &[Span], median: u64) -> Option<u64> {
    let max_usual_ns = median.saturating_mul(3) / 2;
    let usual = steps
        .windows(2)
        .find(|pair| pair.iter().all(|step| step.duration() <= max_usual_ns));
    Some(usual.unwrap_or(steps).first()?.start)
}
