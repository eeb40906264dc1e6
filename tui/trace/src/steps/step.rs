//! Single steps, and what they add up to.

use std::cmp::Reverse;
use std::sync::Arc;

pub use loops::{Step, StepKind};
use wire::DeviceId;
use wire::measure::Span;

use crate::ids::NameId;
use crate::sums::distribution::Distribution;

const SLOWEST_KEPT: usize = 20;

/// How the steps of a program's loop are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepSource {
    /// Each step is a range with this name.
    Range(NameId),
    /// The steps are found from the order in which work is launched.
    Work,
    /// Each step has one launch of the same graph.
    Graph,
}

/// The steps of the process and the device that have the most events, in order.
#[derive(Clone, Debug)]
pub struct StepList {
    pub device: DeviceId,
    pub steps: Arc<[Step]>,
}

impl StepList {
    /// The steps that start in `window`.
    pub fn within(&self, window: Span) -> StepList {
        let is_inside = |step: &Step| window.contains(step.span.start);
        if self.steps.iter().all(is_inside) {
            return self.clone();
        }
        StepList {
            device: self.device,
            steps: self.steps.iter().copied().filter(is_inside).collect(),
        }
    }
}

/// The turns of a program's loop. The figures are of the [main](StepKind::Main) kind.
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
    /// Each step of every kind, if they were found from the work. Listing ranges takes
    /// [`View::list_steps`](crate::View::list_steps).
    pub list: Option<StepList>,
}

impl Steps {
    /// How many steps the window's events belong to, which is what a rate for each step divides by.
    pub fn count_with_cut(&self) -> u64 {
        self.durations.count() + self.cut
    }

    /// Whether the steps are the tokens of requests.
    pub fn has_requests(&self) -> bool {
        let mut steps = self.list.iter().flat_map(|list| list.steps.iter());
        steps.any(|step| step.request.is_some())
    }

    /// Adds up a list, if it has a whole step of the main kind.
    pub(super) fn of_list(source: StepSource, list: StepList) -> Option<Steps> {
        let main = list.steps.iter().filter(|step| step.kind == StepKind::Main);
        let whole = main.clone().filter(|step| !step.is_cut);
        let mut spans: Vec<Span> = whole.map(|step| step.span).collect();
        let durations: Distribution = spans.iter().map(|span| span.duration()).collect();
        let start = list.steps.first()?.span.start;
        let end = list.steps.last()?.span.end;
        let main_start = steady_start(&spans, durations.median()?)?;
        let steady = Span::new(steady_start_of_any_kind(&list, main_start, &durations), end);

        let by_slowness = |span: &Span| (Reverse(span.duration()), span.start);
        if spans.len() > SLOWEST_KEPT {
            spans.select_nth_unstable_by_key(SLOWEST_KEPT, by_slowness);
        }
        let mut slowest = spans[..spans.len().min(SLOWEST_KEPT)].to_vec();
        slowest.sort_by_key(by_slowness);
        Some(Steps {
            source,
            cut: main.count() as u64 - durations.count(),
            durations,
            slowest,
            steady,
            span: Span::new(start, end),
            processes: 1,
            list: Some(list),
        })
    }
}

/// When the steady state begins, given that the main steps are steady from `main_start`.
///
/// A loop that comes before the main one and takes a good part of the run is no start-up. Nor is a
/// prefill after which decoding is steady at once, unless it is much slower than any later one.
fn steady_start_of_any_kind(list: &StepList, main_start: u64, main: &Distribution) -> u64 {
    let first_steady = list
        .steps
        .iter()
        .position(|step| step.span.start == main_start);
    let (earlier, later) = list.steps.split_at(first_steady.unwrap_or(0));
    if let Some(step) = earlier.last()
        && step.kind == StepKind::Prefill
    {
        let prefills = later.iter().filter(|step| step.kind == StepKind::Prefill);
        let slowest_ns = prefills.map(|step| step.span.duration()).max();
        let is_usual = step.span.duration() <= slowest_ns.unwrap_or(0).saturating_mul(2);
        return if is_usual {
            step.span.start
        } else {
            main_start
        };
    }

    let others = earlier.iter();
    let others = others.filter(|step| matches!(step.kind, StepKind::Other(_)) && !step.is_cut);
    let spans: Vec<Span> = others.map(|step| step.span).collect();
    let durations: Distribution = spans.iter().map(|span| span.duration()).collect();
    let median_ns = durations.median().unwrap_or(0);
    let usual_ns = median_ns.saturating_mul(durations.count());
    if durations.count() >= 10 && usual_ns >= main.total_ns() / 10 {
        steady_start(&spans, median_ns).unwrap_or(main_start)
    } else {
        main_start
    }
}

/// The start of the first two steps in a row that are not much slower than the median, or else of
/// the first such step.
pub(super) fn steady_start(steps: &[Span], median: u64) -> Option<u64> {
    let max_usual_ns = median.saturating_mul(3) / 2;
    let is_usual = |step: &Span| step.duration() <= max_usual_ns;
    let pair = steps.windows(2).find(|pair| pair.iter().all(is_usual));
    let first = pair.map(|pair| &pair[0]);
    let first = first.or_else(|| steps.iter().find(|step| is_usual(step)));
    Some(first.or(steps.first())?.start)
}
