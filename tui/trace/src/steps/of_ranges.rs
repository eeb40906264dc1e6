//! Chooses the range that is the program's step, and adds up its instances.

use wire::measure::Span;

use super::evidence::LoopEvidence;
use super::step::{StepSource, Steps, steady_start};
use crate::ids::NameId;
use crate::store::names::Names;
use crate::sums::distribution::Distribution;
use crate::tracks::ranges::totals::RangeTotals;

/// A range with fewer instances needs more than its length to be taken for the step.
const MIN_INSTANCES: u64 = 5;

/// How PyTorch's profiler begins the names of its steps.
const PROFILER_STEP: &str = "ProfilerStep#";

/// How the names of a framework's operators and of Python's functions begin, in an import and under
/// `emit_nvtx`.
const CALL_PREFIXES: [&str; 4] = ["op: ", "python: ", "aten::", "autograd::"];

/// Words by which a program says that a range is its step.
const STEP_WORDS: [&str; 5] = ["step", "iter", "frame", "batch", "token"];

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

/// A range that could be the program's step.
struct Recurring {
    name: NameId,
    /// How many instances each process has.
    count: u64,
    median_ns: u64,
    /// The time that its instances would take if all were as long as the median.
    cover_ns: u64,
    last_end: u64,
    /// Whether its name says that it is a step.
    is_called_step: bool,
    /// Whether it launches a good part of the work.
    launches_much: bool,
    /// Whether it is open for a good part of the time.
    takes_long: bool,
}

/// The ranges that recur, and are neither calls nor nested in themselves.
pub(super) struct StepRanges(Vec<Recurring>);

impl StepRanges {
    pub fn new(evidence: LoopEvidence<'_>, names: &Names) -> Self {
        let gpu_ns = evidence.gpu_ns();
        let mut recurring = Vec::new();
        for (name, range) in evidence.ranges.iter() {
            let count = range.durations.count();
            if count < 2 || range.is_recursive {
                continue;
            }
            let text = names.raw(name);
            let launches_much = range.gpu_ns >= gpu_ns / 4;
            let takes_long = range.durations.total_ns() >= evidence.recorded_ns / 4;
            // A library's own ranges around a few of its calls are not the program's steps.
            let is_call = CALL_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
            if is_call || !(launches_much || takes_long) {
                continue;
            }
            let text = text.to_ascii_lowercase();
            let median_ns = range.durations.median().unwrap_or(0);
            recurring.push(Recurring {
                name,
                count: instances_in_a_process(&range),
                median_ns,
                cover_ns: median_ns.saturating_mul(count),
                last_end: range.last_end,
                is_called_step: STEP_WORDS.iter().any(|word| text.contains(word)),
                launches_much: launches_much || !evidence.has_launches,
                takes_long,
            });
        }
        StepRanges(recurring)
    }

    /// Of the `wanted` ranges, the longest of those that cover the most time, their slow first runs
    /// aside.
    fn widest(&self, wanted: impl Fn(&Recurring) -> bool) -> Option<NameId> {
        let ranges = self.0.iter().filter(|range| wanted(range));
        let max_cover_ns = ranges.clone().map(|range| range.cover_ns).max()?;
        let widest = ranges
            .filter(|range| range.cover_ns >= max_cover_ns / 10 * 9)
            .max_by_key(|range| (range.median_ns, range.last_end))?;
        Some(widest.name)
    }

    /// The step of a window that is too long to check against its work.
    pub fn of_long_window(&self) -> Option<NameId> {
        self.widest(|range| range.count >= MIN_INSTANCES)
    }

    /// The step of a program whose work shows no loop.
    pub fn without_loop(&self) -> Option<NameId> {
        self.of_long_window()
            .or_else(|| self.widest(|range| range.count >= 2 && range.takes_long))
    }

    /// The step of a program whose work looks like one pass.
    pub fn in_one_pass(&self) -> Option<NameId> {
        self.widest(|range| range.count >= 2 && range.is_called_step && range.launches_much)
    }

    /// The range that marks the steps which were found in the work: one that comes as often as
    /// they do, or else one that says that it is the step.
    pub fn marking(&self, found: &Steps) -> Option<NameId> {
        let main_count = found.count_with_cut();
        let list = found.list.as_ref();
        let count = list.map_or(main_count, |list| list.steps.len() as u64);
        // A warm-up may go without ranges, and the window may cut one.
        let is_as_frequent =
            |range: &Recurring| range.count * 4 >= main_count * 3 && range.count * 4 <= count * 5;
        let is_named = |range: &Recurring| range.count >= MIN_INSTANCES && range.is_called_step;
        self.widest(|range| range.launches_much && (is_as_frequent(range) || is_named(range)))
    }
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
