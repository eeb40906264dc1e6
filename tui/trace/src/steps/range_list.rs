//! Lists steps that are ranges as their GPU saw them. A range tells only how long the host took,
//! and the host may run far ahead.

use std::collections::BTreeMap;

use wire::Kind;
use wire::measure::Span;

use super::evidence::{LoopEvidence, Owner};
use super::step::{Step, StepKind, StepList};
use crate::ids::{NameId, StackId};
use crate::item::{Item, Launch};
use crate::job::Job;
use crate::reader::Reader;
use crate::slice::Slice;

/// A launching thread's own step is looked for among this many that began last.
const MAX_OPEN_STEPS: usize = 64;

/// What one instance of a range launched.
#[derive(Clone, Copy, Default)]
struct Launched {
    /// The start of the first kernel or graph. Copies do not count, since they may run ahead on a
    /// stream of their own.
    first_kernel: Option<u64>,
    stack: Option<StackId>,
    last_end: u64,
    launches: u32,
}

impl Launched {
    fn add(&mut self, later: &Launched) {
        if self.first_kernel.is_none() {
            self.first_kernel = later.first_kernel;
            self.stack = later.stack;
        }
        self.last_end = self.last_end.max(later.last_end);
        self.launches = self.launches.saturating_add(later.launches);
    }
}

/// The instances of a range that start in `window` and launch a kernel there.
pub(super) fn list(
    reader: Reader<'_>,
    name: NameId,
    window: Span,
    evidence: LoopEvidence<'_>,
    job: &Job,
) -> Option<StepList> {
    let earliest = evidence.ranges.get(name)?.earliest;
    let owner =
        evidence.main_owner(|process| earliest.iter().any(|(other, _)| *other == process))?;
    let by_tile = job.map(reader.state.plan().tiles_in(window), |tile| {
        let slice = Slice::load(reader, tile.clip(window));
        let names = reader.store.names.lock().table();
        let ranges = slice.tracks.ranges.items.iter().filter(|range| {
            range.process == owner.process
                && range.event.kind == Kind::Range
                && range.event.start >= window.start
                && (range.name == name || names.family(range.name) == name)
        });
        let ranges: Vec<&Item> = ranges.collect();
        let starts = ranges.iter().map(|range| range.event.start);
        let launched = launched_in(&slice, &ranges, owner);
        Some(starts.zip(launched).collect::<Vec<_>>())
    })?;

    let mut by_start = BTreeMap::<u64, Launched>::new();
    for (range_start, launched) in by_tile.into_iter().flatten() {
        by_start.entry(range_start).or_default().add(&launched);
    }
    let mut steps: Vec<Step> = by_start.into_iter().filter_map(unfinished_step).collect();
    steps.sort_by_key(|step| step.span.start);
    let mut next_start = None;
    for step in steps.iter_mut().rev() {
        step.span.end = next_start.replace(step.span.start).unwrap_or(step.span.end);
        step.is_cut = reader.state.turns().interrupt(step.span);
    }
    (!steps.is_empty()).then(|| StepList {
        device: owner.device,
        steps: steps.into(),
    })
}

fn unfinished_step((range_start, launched): (u64, Launched)) -> Option<Step> {
    let start = launched.first_kernel?;
    Some(Step {
        span: Span::new(start, launched.last_end),
        latency: Span::new(range_start.min(start), launched.last_end),
        kind: StepKind::Main,
        request: None,
        stack: launched.stack,
        launches: launched.launches,
        is_cut: false,
    })
}

/// What each of `ranges`, which are the owner's and in order, launched in the slice.
fn launched_in(slice: &Slice, ranges: &[&Item], owner: Owner) -> Vec<Launched> {
    let mut launched = vec![Launched::default(); ranges.len()];
    for work in slice.tracks.work.on(owner.device) {
        if work.process == owner.process
            && work.span.start >= slice.span.start
            && let Some(launch) = work.launch()
            && let Some(index) = range_around(ranges, launch)
        {
            launched[index].add(&Launched {
                first_kernel: work.is_kernel_or_graph().then_some(work.span.start),
                stack: work.stack(),
                last_end: work.span.end,
                launches: 1,
            });
        }
    }
    launched
}

/// The index of the range that is open on the launching thread, or else of the one that began last
/// if that is open.
fn range_around(ranges: &[&Item], launch: Launch) -> Option<usize> {
    let time = launch.span.start;
    let begun = ranges.partition_point(|range| range.event.start <= time);
    let mut recent = (0..begun).rev().take(MAX_OPEN_STEPS);
    let own = recent.find(|&index| ranges[index].event.thread() == launch.thread);
    [own, begun.checked_sub(1)]
        .into_iter()
        .flatten()
        .find(|&index| ranges[index].span().contains(time))
}
