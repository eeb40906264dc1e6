//! Sorted runs of events in a compact form, for the tracks that have millions.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashMap;
use wire::measure::Span;

/// Past this many runs, sorting where each meets the next could cost more than sorting all.
const MAX_SEAMS: usize = 16;

/// Room is reserved for this many of a run's events that start before a window and reach into it.
const EXPECTED_EARLY_EVENTS: usize = 16;

/// An event that can be in a run.
pub(crate) trait Timed: Copy {
    fn span(&self) -> Span;

    /// Sorts events by start, which they nearly are already.
    fn sort(events: &mut [Self]);
}

/// The events of one device or thread in one block, in order of start.
pub(crate) struct Run<K, T> {
    pub key: K,
    pub events: Vec<T>,
    longest_ns: u64,
}

impl<K, T: Timed> Run<K, T> {
    /// The index of the first event that starts at `time` or later.
    pub fn index_at(&self, time: u64) -> usize {
        self.events
            .partition_point(|event| event.span().start < time)
    }

    fn split(&self, window: Span) -> RunParts<'_, T> {
        let first_early = self.index_at(window.start.saturating_sub(self.longest_ns));
        let first_inside = self.index_at(window.start);
        let end = self.index_at(window.end).max(first_inside);
        RunParts {
            early: &self.events[first_early..first_inside],
            inside: &self.events[first_inside..end],
        }
    }
}

/// The events of a run that can overlap a window.
struct RunParts<'a, T> {
    /// The events that start before the window, but late enough that they may reach it.
    early: &'a [T],
    /// The events that start in the window.
    inside: &'a [T],
}

/// The runs of one block.
pub(crate) struct Runs<K, T> {
    runs: Vec<Run<K, T>>,
    /// The index of the last event's run, which is mostly that of the next event too.
    last: usize,
    indices: FxHashMap<K, usize>,
}

impl<K, T> Default for Runs<K, T> {
    fn default() -> Self {
        Runs {
            runs: Vec::new(),
            last: 0,
            indices: FxHashMap::default(),
        }
    }
}

impl<K, T> Deref for Runs<K, T> {
    type Target = [Run<K, T>];

    fn deref(&self) -> &Self::Target {
        &self.runs
    }
}

impl<K: Copy + Eq + Hash, T: Timed> Runs<K, T> {
    /// Adds an event to the run with this key. The first run gets room for `expected` events.
    #[inline]
    pub fn push(&mut self, key: K, event: T, expected: u32) {
        if self.runs.get(self.last).is_none_or(|run| run.key != key) {
            self.last = *self.indices.entry(key).or_insert_with(|| {
                let capacity = if self.runs.is_empty() {
                    expected as usize
                } else {
                    0
                };
                self.runs.push(Run {
                    key,
                    events: Vec::with_capacity(capacity),
                    longest_ns: 0,
                });
                self.runs.len() - 1
            });
        }
        let run = &mut self.runs[self.last];
        run.longest_ns = run.longest_ns.max(event.span().duration());
        run.events.push(event);
    }

    /// Sorts each run, after the last event.
    pub fn finish(&mut self) {
        self.indices = FxHashMap::default();
        for run in &mut self.runs {
            T::sort(&mut run.events);
        }
    }

    /// The events of all runs.
    pub fn events(&self) -> impl Iterator<Item = &T> {
        self.runs.iter().flat_map(|run| &run.events)
    }

    /// How many events the runs have room for.
    pub fn capacity(&self) -> usize {
        self.runs.iter().map(|run| run.events.capacity()).sum()
    }
}

/// The events of several runs that start before a window ends and do not end before it starts.
pub(crate) struct Gathered<T> {
    events: Vec<T>,
    /// Where each run's events end, until they are sorted.
    run_ends: Vec<usize>,
}

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Gathered {
            events: Vec::new(),
            run_ends: Vec::new(),
        }
    }
}

impl<T> Deref for Gathered<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.events
    }
}

impl<T> DerefMut for Gathered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.events
    }
}

impl<T: Timed> Gathered<T> {
    /// Adds what `runs` have in `window`, and returns the bytes that this took.
    pub fn add<K>(&mut self, runs: &[&Run<K, T>], window: Span) -> usize {
        let parts: Vec<RunParts<'_, T>> = runs.iter().map(|run| run.split(window)).collect();
        let expected = parts
            .iter()
            .map(|part| part.early.len().min(EXPECTED_EARLY_EVENTS) + part.inside.len());
        self.events.reserve(expected.sum());

        let count_before = self.events.len();
        for RunParts { early, inside } in parts {
            let run_start = self.events.len();
            self.events.extend(
                early
                    .iter()
                    .filter(|event| event.span().end >= window.start),
            );
            self.events.extend_from_slice(inside);
            if self.events.len() > run_start {
                self.run_ends.push(self.events.len());
            }
        }
        (self.events.len() - count_before) * size_of::<T>()
    }

    /// Puts the events in order, after the last [`add`](Self::add).
    pub fn finish(&mut self) {
        let run_ends = std::mem::take(&mut self.run_ends);
        if run_ends.len() > MAX_SEAMS {
            return T::sort(&mut self.events);
        }
        // Runs follow each other but for a few events, so only those that overlap are sorted.
        for ends in run_ends.windows(2) {
            let (sorted, next) = self.events[..ends[1]].split_at(ends[0]);
            let last_sorted_start = sorted[sorted.len() - 1].span().start;
            let first_next_start = next[0].span().start;
            let from = sorted.partition_point(|event| event.span().start < first_next_start);
            let to =
                ends[0] + next.partition_point(|event| event.span().start <= last_sorted_start);
            T::sort(&mut self.events[from..to]);
        }
    }

    /// The index of the first event that starts at `time` or later.
    pub fn index_at(&self, time: u64) -> usize {
        self.events
            .partition_point(|event| event.span().start < time)
    }

    /// The events that start at `time` or later.
    pub fn starting_from(&self, time: u64) -> &[T] {
        &self.events[self.index_at(time)..]
    }

    /// The memory that the events hold.
    pub fn bytes(&self) -> usize {
        self.events.capacity() * size_of::<T>()
    }
}
