//! Decides from sums how the steps of a program's loop can be told apart.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wire::measure::{Span, Total};
use wire::{DeviceId, ProcessId};

use crate::ids::NameId;
use crate::reader::step_starts::StepSource;
use crate::tracks::ranges::table::Ranges;
use crate::tracks::work::sums::GraphKey;
use crate::tracks::work::totals::{WorkKey, WorkTotals, group_work};

/// Fewer repetitions are not called steps.
pub(super) const MIN_STEPS: u64 = 5;

/// From this many steps on, a count may be off by the steps that the window cuts.
const MIN_STEPS_FOR_SLACK: u64 = 20;

/// The sums in which a loop shows.
#[derive(Clone, Copy)]
pub(crate) struct LoopEvidence<'a> {
    pub span: Span,
    /// The part of `span` that does not lie between turns.
    pub recorded_ns: u64,
    /// How many pauses between turns cut the loop.
    pub interruptions: u64,
    /// Whether some of the work came only as totals.
    pub lacks_work: bool,
    pub work: &'a FxHashMap<WorkKey, WorkTotals>,
    pub graph_nodes: &'a FxHashMap<GraphKey, u64>,
    pub ranges: &'a Ranges,
}

/// A process's use of one device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    pub process: ProcessId,
    pub device: DeviceId,
}

impl Owner {
    fn of(key: &WorkKey) -> Owner {
        Owner {
            process: key.process,
            device: key.device,
        }
    }
}

/// A range that could be the program's step.
struct Recurring {
    name: NameId,
    median: Option<u64>,
    /// The time that its instances would take if all were as long as the median.
    cover_ns: u64,
    last_end: u64,
}

impl LoopEvidence<'_> {
    /// The range that is the program's step. Of the ranges that recur, it is the longest of those
    /// that cover the most time, their slow first runs aside.
    pub(super) fn step_range(&self) -> Option<NameId> {
        let mut recurring = Vec::new();
        for (name, range) in self
            .ranges
            .iter()
            .filter(|(_, range)| range.durations.count() >= MIN_STEPS)
        {
            let median = range.durations.median();
            let cover_ns = median.unwrap_or(0).saturating_mul(range.durations.count());
            recurring.push(Recurring {
                name,
                median,
                cover_ns,
                last_end: range.last_end,
            });
        }
        let max_cover_ns = recurring.iter().map(|range| range.cover_ns).max()?;
        let candidates = recurring
            .iter()
            .filter(|range| range.cover_ns >= max_cover_ns / 10 * 9);
        let name = candidates
            .max_by_key(|range| (range.median, range.last_end))?
            .name;

        // A library's own ranges around a few of its calls are not the program's steps.
        let range = self.ranges.get(name)?;
        let gpu_ns: u64 = self
            .work
            .values()
            .map(|work| work.durations.total_ns())
            .total();
        let is_major =
            range.gpu_ns >= gpu_ns / 4 || range.durations.total_ns() >= self.recorded_ns / 4;
        if is_major { Some(name) } else { None }
    }

    /// Of the `wanted` processes, the one with the most GPU events on one device.
    pub(super) fn main_owner(&self, wanted: impl Fn(ProcessId) -> bool) -> Option<Owner> {
        let mut events = BTreeMap::<Owner, u64>::new();
        for (key, work) in self.work.iter().filter(|(key, _)| wanted(key.process)) {
            *events.entry(Owner::of(key)).or_default() += work.durations.count();
        }
        events
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map(|(owner, _)| owner)
    }

    /// The work that runs once a step, or else the graph that most of the work belongs to.
    pub(super) fn repeating_work(&self) -> Option<StepSource> {
        let owner = self.main_owner(|_| true)?;
        let mut by_name = group_work(self.work, |key| {
            if Owner::of(key) == owner {
                Some(key.name)
            } else {
                None
            }
        });
        let events: u64 = by_name.iter().map(|(_, work)| work.durations.count()).sum();

        let main_loop = by_name
            .iter()
            .map(|(_, work)| work)
            .max_by_key(|work| work.durations.count())?
            .starts;
        by_name.retain(|(_, work)| {
            work.durations.count() >= MIN_STEPS
                && work.starts.clip(main_loop).duration() >= main_loop.duration() / 4
        });
        if let Some(name) = first_of_each_step(&by_name, self.interruptions + 1) {
            return Some(StepSource::Work {
                process: owner.process,
                device: owner.device,
                name,
            });
        }

        let (graph, &nodes) = self
            .graph_nodes
            .iter()
            .max_by_key(|&(graph, nodes)| (nodes, graph))?;
        if nodes * 2 >= events {
            Some(StepSource::Graph {
                process: graph.process,
                id: graph.id,
            })
        } else {
            None
        }
    }
}

/// Of the work in a loop that was recorded in this many `turns`, the earliest that runs once a
/// step.
fn first_of_each_step(by_name: &[(NameId, WorkTotals)], turns: u64) -> Option<NameId> {
    let counts: Vec<u64> = by_name
        .iter()
        .map(|(_, work)| work.durations.count())
        .collect();
    let steps = step_count(&counts, turns)?;
    let once_a_step = by_name
        .iter()
        .filter(|(_, work)| steps.abs_diff(work.durations.count()) <= max_cut_steps(steps, turns));
    once_a_step
        .min_by_key(|(_, work)| work.starts.start)
        .map(|&(name, _)| name)
}

/// The number of steps in which kernels ran these `counts` of times. In a loop nearly every kernel
/// runs a whole number of times a step, so this is the largest count that divides three in four.
fn step_count(counts: &[u64], turns: u64) -> Option<u64> {
    if counts.len() <= 1 {
        return None;
    }
    let mut names_by_count = BTreeMap::<u64, usize>::new();
    for &count in counts {
        *names_by_count.entry(count).or_default() += 1;
    }
    names_by_count.keys().copied().rfind(|&steps| {
        let fitting = names_by_count
            .iter()
            .filter(|&(&count, _)| is_multiple(count, steps, turns));
        fitting.map(|(_, names)| names).sum::<usize>() * 4 >= counts.len() * 3
    })
}

/// By how many steps two counts may differ because the ends of the window and of each turn cut
/// steps. It stays well below `steps`, or every count would fit.
fn max_cut_steps(steps: u64, turns: u64) -> u64 {
    turns.min(steps / 4).max(1)
}

/// Whether `count` is a multiple of `steps`, allowing for the steps that are cut.
fn is_multiple(count: u64, steps: u64, turns: u64) -> bool {
    let per_step = ((count + steps / 2) / steps).max(1);
    let slack = if steps >= MIN_STEPS_FOR_SLACK {
        per_step * max_cut_steps(steps, turns)
    } else {
        0
    };
    count.abs_diff(per_step * steps) <= slack
}
