//! The steps as one GPU sees them. A range tells only how long the host took, and the host may run
//! far ahead.

use std::collections::BTreeMap;

use wire::measure::Span;
use wire::{DeviceId, Kind};

use super::detect::{LoopEvidence, Owner};
use super::starts;
use crate::ids::NameId;
use crate::item::Item;
use crate::job::Job;
use crate::reader::Reader;
use crate::reader::step_starts::StepSource;
use crate::slice::Slice;
use crate::store::turns::Turns;
use crate::sums::distribution::Distribution;

/// The steps of the process and the device that have the most events.
pub struct GpuSteps {
    pub device: DeviceId,
    /// The times from the start of each step's GPU work to that of the next.
    pub periods: Distribution,
    /// The time that `periods` fill, which is one span for each turn of the recording.
    pub spans: Vec<Span>,
    /// When the last work that a step launched ends, where the steps are ranges.
    pub last_end: Option<u64>,
}

impl GpuSteps {
    /// The steps between `starts`, if at least two of those are in one turn.
    fn between(
        device: DeviceId,
        starts: &[u64],
        turns: &Turns,
        last_end: Option<u64>,
    ) -> Option<GpuSteps> {
        let all_steps = starts.windows(2).map(|pair| Span::new(pair[0], pair[1]));
        let steps: Vec<Span> = all_steps.filter(|&step| !turns.interrupt(step)).collect();
        if steps.is_empty() {
            return None;
        }
        let periods = steps.iter().map(|step| step.duration()).collect();
        Some(GpuSteps {
            device,
            periods,
            spans: Span::union(steps),
            last_end,
        })
    }
}

/// What one instance of a range launched.
#[derive(Clone, Copy)]
struct Launched {
    /// The start of the range, which tells it from the others.
    range_start: u64,
    /// The start of the first kernel or graph. Copies do not count, since they may run ahead on a
    /// stream of their own.
    first_kernel: Option<u64>,
    last_end: u64,
}

impl Launched {
    fn add(&mut self, first_kernel: Option<u64>, end: u64) {
        self.first_kernel = self.first_kernel.into_iter().chain(first_kernel).min();
        self.last_end = self.last_end.max(end);
    }
}

/// The GPU's side of the steps that start at `since` or later in the evidence's span.
pub(crate) fn find(
    reader: Reader<'_>,
    source: StepSource,
    since: u64,
    evidence: LoopEvidence<'_>,
    job: &Job,
) -> Option<GpuSteps> {
    if evidence.lacks_work {
        return None;
    }
    let device = match source {
        StepSource::Range(name) => {
            let launched = of_range(reader, name, since, evidence, job);
            return launched
                .or_else(|| find(reader, evidence.repeating_work()?, since, evidence, job));
        }
        StepSource::Work { device, .. } => device,
        StepSource::Graph { process, .. } => evidence.main_owner(|other| other == process)?.device,
    };
    let mut starts = starts::find(reader, source, evidence, job)?;
    starts.retain(|&start| start >= since);
    GpuSteps::between(device, &starts, reader.state.turns(), None)
}

fn of_range(
    reader: Reader<'_>,
    name: NameId,
    since: u64,
    evidence: LoopEvidence<'_>,
    job: &Job,
) -> Option<GpuSteps> {
    let earliest = evidence.ranges.get(name)?.earliest;
    let owner =
        evidence.main_owner(|process| earliest.iter().any(|(other, _)| *other == process))?;
    let window = Span::new(since, evidence.span.end.max(since) + 1);
    let by_tile = job.map(reader.state.plan().tiles_in(window), |tile| {
        let slice = Slice::load(reader, tile.clip(window));
        let steps = slice.tracks.ranges.items.iter().filter(|range| {
            range.process == owner.process
                && range.event.kind == Kind::Range
                && range.event.start >= since
                && (range.name == name || reader.store.names.lock().family(range.name) == name)
        });
        Some(launched_in(&slice, &steps.collect::<Vec<_>>(), owner))
    })?;

    let mut steps = BTreeMap::new();
    for launched in by_tile.into_iter().flatten() {
        steps
            .entry(launched.range_start)
            .or_insert(launched)
            .add(launched.first_kernel, launched.last_end);
    }
    let mut starts: Vec<u64> = steps
        .values()
        .filter_map(|step| step.first_kernel)
        .collect();
    starts.sort_unstable();
    GpuSteps::between(
        owner.device,
        &starts,
        reader.state.turns(),
        steps.values().map(|step| step.last_end).max(),
    )
}

/// What each of `steps`, which are the owner's and in order, launched in the slice.
fn launched_in(slice: &Slice, steps: &[&Item], owner: Owner) -> Vec<Launched> {
    let mut launched: Vec<Launched> = steps
        .iter()
        .map(|step| Launched {
            range_start: step.event.start,
            first_kernel: None,
            last_end: 0,
        })
        .collect();
    for work in slice.tracks.work.on(owner.device) {
        if work.process != owner.process || work.span.start < slice.span.start {
            continue;
        }
        let Some(launch) = work.launch() else {
            continue;
        };
        let begun = steps.partition_point(|step| step.event.start <= launch.span.start);
        if let Some(latest) = begun.checked_sub(1)
            && steps[latest].span().contains(launch.span.start)
        {
            let kernel_start = if work.is_kernel_or_graph() {
                Some(work.span.start)
            } else {
                None
            };
            launched[latest].add(kernel_start, work.span.end);
        }
    }
    launched
}
