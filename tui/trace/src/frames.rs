//! Finds the step that a program repeats: from its ranges if it has any, or else from its kernels or graphs.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::Kind;
use wire::measure::{Span, Total};
use wire::{DeviceId, ProcessId};

use crate::blocks::Entry;
use crate::chunk::Chunk;
use crate::item::Work;
use crate::{Distribution, Job, NameId, Totals, View, WorkTotals, lock};

/// Fewer repetitions are not called frames.
const MIN_FRAMES: u64 = 5;
const SLOWEST_KEPT: usize = 20;

/// How the frames were told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepSource {
    Range(NameId),
    /// Each starts with this work, which runs once a step.
    Work {
        process: ProcessId,
        device: DeviceId,
        name: NameId,
    },
    Graph {
        process: ProcessId,
        id: i64,
    },
}

#[derive(Clone, Debug)]
pub struct Steps {
    pub source: StepSource,
    pub durations: Distribution,
    /// Slowest first.
    pub slowest: Vec<Span>,
    /// From the first frame that is not much slower than most, to the end of the last.
    pub steady: Span,
    /// From the start of the first to the end of the last.
    pub span: Span,
    /// How many processes the frames are pooled over.
    pub processes: u64,
}

/// Where steps start, with the correlation ids that tell a graph's runs apart.
type Starts = Arc<[(u64, u32)]>;

#[derive(Default)]
pub(crate) struct StepStarts {
    from: Option<(u64, StepSource)>,
    /// The start of the section that `from` was guessed from, or 0.
    guessed_at: u64,
    by_block: FxHashMap<usize, Starts>,
}

impl StepStarts {
    fn look_for(&mut self, epoch: u64, from: StepSource, guessed_at: u64) {
        if self.from.replace((epoch, from)) != self.from {
            self.by_block.clear();
        }
        self.guessed_at = guessed_at;
    }
}

impl View {
    /// The frames of the window that `totals` are about.
    pub fn steps(&self, totals: &Totals, job: &Job) -> Option<Steps> {
        let found = frames_of_ranges(totals).or_else(|| self.steps_from(repeating_work(totals)?, totals, job));
        found.filter(|frames| frames.durations.count() >= MIN_FRAMES)
    }

    /// The frames in the window of `totals`, told apart as others were.
    pub fn steps_from(&self, from: StepSource, totals: &Totals, job: &Job) -> Option<Steps> {
        if let StepSource::Range(name) = from {
            return frames_of_range(name, totals);
        }
        let starts = self.frame_starts(from, totals, job)?;
        let mut spans: Vec<Span> = starts.windows(2).map(|pair| Span::new(pair[0], pair[1])).collect();
        let mut durations: Distribution = spans.iter().map(|span| span.duration()).collect();
        // Nothing marks the end of the last step, so it gets no more than the usual time.
        let last = *starts.last()?;
        let last = Span::new(last, (last + durations.median()?).min(self.gpu_span()?.end));
        durations.merge(&[last.duration()].into_iter().collect());
        spans.push(last);
        let steady = Span::new(steady_start(&spans, durations.median()?)?, last.end);
        let span = Span::new(spans[0].start, last.end);
        spans.sort_by_key(|span| std::cmp::Reverse(span.duration()));
        spans.truncate(SLOWEST_KEPT);
        Some(Steps { source: from, durations, slowest: spans, steady, span, processes: 1 })
    }

    /// Where the frames start that are told apart by their GPU work, in order.
    pub(crate) fn frame_starts(&self, from: StepSource, totals: &Totals, job: &Job) -> Option<Vec<u64>> {
        if totals.lacks_work {
            return None;
        }
        lock(&self.shared.step_starts).look_for(self.state.epoch, from, 0);
        let window = Span::new(totals.span.start, totals.span.end + 1);
        let blocks: Vec<&Entry> = self.state.blocks.within(window).filter(|it| it.summary.gpu_events > 0).collect();
        let mut starts: Vec<(u64, u32)> =
            job.map(&blocks, |entry| Some(self.step_starts(from, entry, || self.chunk(entry))))?.concat();
        starts.sort_unstable();
        if matches!(from, StepSource::Graph { .. }) {
            let mut seen = rustc_hash::FxHashSet::default();
            starts.retain(|&(_, launch)| seen.insert(launch));
        }
        starts.retain(|&(start, _)| window.contains(start));
        Some(starts.into_iter().map(|(start, _)| start).collect())
    }

    /// Guesses from a section how the steps will be told apart, so that the starts in the blocks still to be unpacked
    /// are noted on the way. A wrong guess only means unpacking them again.
    pub(crate) fn guess_steps(&self, section: Span, totals: &Totals) {
        // A section that begins inside a step takes other work for the first, so the earliest has the say.
        let is_settled = |kept: &StepStarts| {
            kept.from.is_some_and(|(epoch, _)| epoch >= self.state.epoch) && kept.guessed_at <= section.start
        };
        if is_settled(&lock(&self.shared.step_starts)) || frames_of_ranges(totals).is_some() {
            return;
        }
        let Some(from) = repeating_work(totals) else { return };
        let mut kept = lock(&self.shared.step_starts);
        if !is_settled(&kept) {
            kept.look_for(self.state.epoch, from, section.start);
        }
    }

    /// For a block that has just been unpacked.
    pub(crate) fn note_step_starts(&self, entry: &Entry, chunk: &Chunk) {
        let from = lock(&self.shared.step_starts).from;
        if let Some((_, from)) = from.filter(|&(epoch, _)| epoch == self.state.epoch) {
            self.step_starts(from, entry, || chunk);
        }
    }

    fn step_starts<C: Deref<Target = Chunk>>(
        &self,
        from: StepSource,
        entry: &Entry,
        chunk: impl FnOnce() -> C,
    ) -> Starts {
        let key = Some((self.state.epoch, from));
        let kept = lock(&self.shared.step_starts);
        if let Some(starts) = kept.by_block.get(&entry.number).filter(|_| kept.from == key) {
            return starts.clone();
        }
        drop(kept);
        let begins_step = |work: &&Work| match from {
            StepSource::Work { process, device, name } => {
                (work.process, work.device, work.name) == (process, device, name)
            }
            StepSource::Graph { process, id } => {
                (work.process, work.value) == (process, id) && matches!(work.kind, Kind::Kernel | Kind::Graph)
            }
            StepSource::Range(_) => false,
        };
        let chunk = chunk();
        let mut starts: Vec<_> =
            chunk.all_work().filter(begins_step).map(|it| (it.span.start, it.correlation)).collect();
        if matches!(from, StepSource::Graph { .. }) {
            starts.dedup_by_key(|&mut (_, launch)| launch);
        }
        let (starts, mut kept) = (Arc::<[_]>::from(starts), lock(&self.shared.step_starts));
        if kept.from == key {
            kept.by_block.insert(entry.number, starts.clone());
        }
        starts
    }
}

fn steady_start(earliest: &[Span], median: u64) -> Option<u64> {
    let usual = median.saturating_mul(3) / 2;
    let is_usual = |frames: &&[Span]| frames.iter().all(|frame| frame.duration() <= usual);
    Some(earliest.windows(2).find(is_usual).map_or(earliest.first()?.start, |frames| frames[0].start))
}

/// A range that could be the program's frame.
struct Recurring {
    name: NameId,
    median: Option<u64>,
    /// The time that its instances would take if all were as long as the median.
    cover: u64,
    last_end: u64,
}

/// Of the ranges that recur, the longest of those that cover most time, its slow first runs aside.
fn frames_of_ranges(totals: &Totals) -> Option<Steps> {
    let mut recurring = Vec::new();
    for (name, range) in totals.ranges.iter().filter(|(_, range)| range.durations.count() >= MIN_FRAMES) {
        let median = range.durations.median();
        let cover = median.unwrap_or(0).saturating_mul(range.durations.count());
        recurring.push(Recurring { name, median, cover, last_end: range.last_end });
    }
    let most = recurring.iter().map(|range| range.cover).max()?;
    let nearly_most = recurring.iter().filter(|range| range.cover >= most / 10 * 9);
    let name = nearly_most.max_by_key(|range| (range.median, range.last_end))?.name;
    let range = totals.ranges.get(name)?;
    // A library's own ranges around a few of its calls are not the program's frames.
    let gpu_ns: u64 = totals.work.values().map(|work| work.durations.total_ns()).total();
    let is_major = range.gpu_ns >= gpu_ns / 4 || range.durations.total_ns() >= totals.span.duration() / 4;
    frames_of_range(name, totals).filter(|_| is_major)
}

fn frames_of_range(name: NameId, totals: &Totals) -> Option<Steps> {
    let range = totals.ranges.get(name)?;
    let median = range.durations.median()?;
    let starts = range.earliest.iter().map(|(_, spans)| Some((spans.first()?.start, steady_start(spans, median)?)));
    let mut starts: Vec<(u64, u64)> = starts.collect::<Option<_>>()?;
    starts.sort_unstable();
    // Processes that start up together are steady once all are. One that joins later does not undo that.
    let later = |steady: u64, &(first, own): &(u64, u64)| if first <= steady { steady.max(own) } else { steady };
    let steady = starts.iter().fold(starts.first()?.1, later);
    Some(Steps {
        source: StepSource::Range(name),
        durations: range.durations.clone(),
        slowest: range.slowest.iter().map(|instance| instance.span).collect(),
        steady: Span::new(steady, range.last_end),
        span: range.span()?,
        processes: starts.len() as u64,
    })
}

/// Of the `wanted` processes, the one and its device that have most GPU events, with their count.
pub(crate) fn main_owner(totals: &Totals, wanted: impl Fn(ProcessId) -> bool) -> Option<((ProcessId, DeviceId), u64)> {
    let mut by_owner = BTreeMap::<(ProcessId, DeviceId), u64>::new();
    for (key, work) in totals.work.iter().filter(|(key, _)| wanted(key.process)) {
        *by_owner.entry((key.process, key.device)).or_default() += work.durations.count();
    }
    by_owner.into_iter().max_by_key(|&(_, count)| count)
}

/// In a loop, nearly every kernel runs a whole number of times a step. The step count is the largest that fits.
pub(crate) fn repeating_work(totals: &Totals) -> Option<StepSource> {
    let ((process, device), events) = main_owner(totals, |_| true)?;
    let mut names = totals.work_by(|key| ((key.process, key.device) == (process, device)).then_some(key.name));
    let main_loop = names.iter().map(|(_, work)| work).max_by_key(|work| work.durations.count())?.starts;
    let is_in_loop = |work: &WorkTotals| {
        work.durations.count() >= MIN_FRAMES && work.starts.clip(main_loop).duration() >= main_loop.duration() / 4
    };
    names.retain(|(_, work)| is_in_loop(work));

    let mut names_by_count = BTreeMap::<u64, usize>::new();
    names.iter().for_each(|(_, work)| *names_by_count.entry(work.durations.count()).or_default() += 1);
    let fits = |steps: u64| {
        // A window may cut a step at either end.
        let is_multiple = |count: u64| {
            let times = ((count + steps / 2) / steps).max(1);
            count.abs_diff(times * steps) <= if steps >= 20 { times } else { 0 }
        };
        let fitting = names_by_count.iter().filter(|&(&count, _)| is_multiple(count));
        fitting.map(|(_, names)| names).sum::<usize>() * 4 >= names.len() * 3
    };
    let largest = names_by_count.keys().copied().rfind(|&steps| names.len() > 1 && fits(steps));
    let once_a_step =
        names.iter().filter(|(_, work)| largest.is_some_and(|it| it.abs_diff(work.durations.count()) <= 1));
    if let Some(&(name, _)) = once_a_step.min_by_key(|(_, work)| work.starts.start) {
        return Some(StepSource::Work { process, device, name });
    }
    let (&crate::GraphKey { process, id }, &nodes) =
        totals.graph_nodes.iter().max_by_key(|&(graph, nodes)| (nodes, graph))?;
    (nodes * 2 >= events).then_some(StepSource::Graph { process, id })
}
