//! The times of the steps on each GPU, which are those of the process that gives it most work.

use std::collections::BTreeMap;

use loops::{Act, Owner, StackId, Vocabulary};
use wire::record::Hole;
use wire::{Batch, DeviceId, Event, ProcessId};

use super::page::{Family, Page, Seconds};
use super::step_ranges::{Range, RangeTexts};
use super::step_tracker::StepTracker;

/// The most pairs of a process and a GPU whose steps are followed at a time.
const MAX_TRACKERS: usize = 64;

/// The most waits, and the most ranges, that wait for their time to be settled.
const MAX_WAITING: usize = 1 << 18;

const DURATION: Family = Family::histogram(
    "step_duration_seconds",
    "The steps of the process that gives the GPU most work.",
);

/// The upper bounds of the histogram's buckets, in seconds.
const BOUNDS: [f64; 19] = [
    0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0,
    10.0, 20.0, 50.0, 100.0,
];

#[derive(Default)]
struct Histogram {
    /// For each bound, the number of steps that took no longer.
    within: [u64; BOUNDS.len()],
    count: u64,
    total_ns: u64,
}

impl Histogram {
    fn add(&mut self, duration_ns: u64) {
        let seconds = duration_ns as f64 / 1e9;
        for (within, bound) in self.within.iter_mut().zip(BOUNDS) {
            *within += u64::from(seconds <= bound);
        }
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(duration_ns);
    }
}

/// Something of a process that is not tied to one GPU.
struct OfProcess<T> {
    process: ProcessId,
    item: T,
}

#[derive(Default)]
pub struct StepTimes {
    trackers: Vec<StepTracker>,
    waits: Vec<OfProcess<Act>>,
    ranges: Vec<OfProcess<Range>>,
    texts: RangeTexts,
    histograms: BTreeMap<DeviceId, Histogram>,
}

impl StepTimes {
    /// Takes a call that waited for the GPU, at any time.
    pub fn add_wait(&mut self, process: ProcessId, call: &Event) {
        if self.waits.len() < MAX_WAITING {
            let stack = StackId::from_word(call.stack.0);
            let item = Act::wait(call.end, call.thread(), call.correlation, stack);
            self.waits.push(OfProcess { process, item });
        }
    }

    /// Takes the ranges of a batch, at any time.
    pub fn add_ranges(&mut self, batch: &Batch) {
        let process = batch.process;
        let room = MAX_WAITING - self.ranges.len();
        for item in self.texts.ranges_in(batch).into_iter().take(room) {
            self.ranges.push(OfProcess { process, item });
        }
    }

    /// Takes a launch whose work is settled.
    pub fn add_act(&mut self, owner: Owner, act: Act) {
        let mut trackers = self.trackers.iter_mut();
        if let Some(tracker) = trackers.find(|tracker| tracker.owner == owner) {
            tracker.add_act(act);
        } else if self.trackers.len() < MAX_TRACKERS {
            self.trackers.push(StepTracker::new(owner, act));
        }
    }

    /// Counts the steps up to `settled_ns`, where it is time to. A process that is not `live` has no
    /// records on the way.
    pub fn settle(
        &mut self,
        settled_ns: u64,
        holes: &[Hole],
        live: &[ProcessId],
        names: &dyn Vocabulary,
    ) {
        self.hand_out_before(settled_ns);
        let mut has_ended = Vec::new();
        for index in 0..self.trackers.len() {
            let is_busiest = self.is_busiest(&self.trackers[index]);
            let tracker = &mut self.trackers[index];
            tracker.add_holes(holes, settled_ns);
            has_ended.push(tracker.is_over(live, settled_ns));
            let is_last = has_ended[index];
            if !is_last && !tracker.is_due(settled_ns) {
                continue;
            }
            if is_busiest {
                for duration_ns in tracker.take_steps(settled_ns, is_last, names, &self.texts) {
                    let histogram = self.histograms.entry(tracker.owner.device).or_default();
                    histogram.add(duration_ns);
                }
            } else {
                tracker.pass_over(settled_ns);
            }
        }
        let mut has_ended = has_ended.into_iter();
        self.trackers.retain(|_| has_ended.next() == Some(false));
    }

    /// Counts all the rest, when nothing more will come.
    pub fn finish(&mut self, holes: &[Hole], names: &dyn Vocabulary) {
        self.settle(wire::limits::TIME_NS, holes, &[], names);
    }

    /// Gives each tracker the waits and ranges of its process that have ended before `time_ns`.
    fn hand_out_before(&mut self, time_ns: u64) {
        for wait in self.waits.extract_if(.., |wait| wait.item.time < time_ns) {
            for tracker in &mut self.trackers {
                if tracker.owner.process == wait.process {
                    tracker.add_act(wait.item);
                }
            }
        }
        let ended = self
            .ranges
            .extract_if(.., |range| range.item.span.end < time_ns);
        for range in ended {
            for tracker in &mut self.trackers {
                if tracker.owner.process == range.process {
                    tracker.add_range(range.item);
                }
            }
        }
    }

    fn is_busiest(&self, tracker: &StepTracker) -> bool {
        let others = self.trackers.iter();
        let mut rivals = others.filter(|other| other.owner.device == tracker.owner.device);
        rivals.all(|rival| rival.activity() <= tracker.activity())
    }

    pub fn write(&self, page: &mut Page) {
        for (device, histogram) in &self.histograms {
            let gpu = ("gpu", device as _);
            for (within, bound) in histogram.within.iter().zip(&BOUNDS) {
                page.add_part(&DURATION, "_bucket", &[gpu, ("le", bound)], within);
            }
            let count = &histogram.count;
            page.add_part(&DURATION, "_bucket", &[gpu, ("le", &"+Inf")], count);
            page.add_part(&DURATION, "_sum", &[gpu], &Seconds(histogram.total_ns));
            page.add_part(&DURATION, "_count", &[gpu], count);
        }
    }
}
