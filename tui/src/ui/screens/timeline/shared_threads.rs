//! Lets threads that live only briefly share rows, as those of a server that starts one for each
//! request do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use trace::{Direction, Job, Lane, Selectable, Span, StandIns, ThreadKey, View};
use wire::ThreadId;

/// A thread is brief if it is seen for at most one such part of the time that its process is.
const BRIEF_PARTS: u64 = 4;

/// A process with fewer brief threads than this gives each its own rows.
const MIN_BRIEF_THREADS: usize = 5;

/// The longest event in view is looked for among this many threads around the view's middle.
const MAX_THREADS_SEARCHED: usize = 16;

/// A thread, with the time in which it has events.
#[derive(Clone, Copy)]
struct Life {
    thread: ThreadKey,
    span: Span,
}

/// Which threads share rows. No two of one row live at the same time, and the row has the lanes of
/// the first, which stands in for the others.
#[derive(Default)]
pub struct SharedThreads {
    pub stand_ins: StandIns,
    /// For each stand-in, the threads of its rows in order of time, with itself.
    sharers: BTreeMap<ThreadKey, Vec<Life>>,
}

impl SharedThreads {
    /// Puts the brief threads that the trace has seen so far on as few rows as it can.
    pub fn new(view: &View) -> Self {
        let spans = view.thread_spans().into_iter();
        let lives: Vec<Life> = spans.map(|(thread, span)| Life { thread, span }).collect();
        let mut shared = SharedThreads::default();
        for lives in lives.chunk_by(|a, b| a.thread.process == b.thread.process) {
            let spans = lives.iter().map(|life| life.span);
            let whole = spans.fold(lives[0].span, Span::hull);
            let mut brief = lives.to_vec();
            brief.retain(|life| life.span.duration() <= whole.duration() / BRIEF_PARTS);
            if brief.len() >= MIN_BRIEF_THREADS {
                brief.sort_by_key(|life| life.span);
                shared.pack(&brief);
            }
        }
        shared
    }

    /// Gives each of a process's threads, which are in order of start, the first row that is free.
    fn pack(&mut self, lives: &[Life]) {
        let mut free = BTreeSet::new();
        let mut taken_until = BinaryHeap::new();
        for &life in lives {
            while let Some(&Reverse((end, row))) = taken_until.peek()
                && end <= life.span.start
            {
                taken_until.pop();
                free.insert(row);
            }
            let row: ThreadKey = free.pop_first().unwrap_or(life.thread);
            taken_until.push(Reverse((life.span.end, row)));
            self.sharers.entry(row).or_default().push(life);
            if row != life.thread {
                self.stand_ins.insert(life.thread, row.thread);
            }
        }
    }

    /// Counts the threads on the rows of this one.
    pub fn count(&self, thread: ThreadKey) -> usize {
        self.sharers.get(&thread).map_or(1, Vec::len)
    }

    /// Gives all that the row of `lane` shows.
    pub fn row(&self, lane: Lane) -> SharedRow {
        let sharers = lane.thread().and_then(|thread| self.sharers.get(&thread));
        SharedRow {
            lane,
            lives: sharers.cloned().unwrap_or_default(),
        }
    }
}

/// One row, in which events are looked for.
pub struct SharedRow {
    lane: Lane,
    /// The threads that share it, in order of time. There are none if it is not shared.
    lives: Vec<Life>,
}

impl SharedRow {
    /// Finds the longest thing that the row shows in `window`.
    pub fn longest_in(&self, view: &View, window: Span) -> Option<Selectable> {
        if self.lives.is_empty() {
            return view.longest_in(self.lane, window);
        }
        let mut lives = self.lives.clone();
        lives.retain(|life| life.span.falls_in(window));
        lives.sort_by_key(|life| life.span.middle().abs_diff(window.middle()));
        lives
            .iter()
            .take(MAX_THREADS_SEARCHED)
            .filter_map(|life| {
                view.longest_in(self.lane_of(life.thread.thread), life.span.clip(window))
            })
            .max_by_key(|found| found.span().clip(window).duration())
    }

    /// Finds the thing on the row next to `from`.
    pub fn neighbour(
        &self,
        view: &View,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        if self.lives.is_empty() {
            return view.neighbour(self.lane, from, direction, job);
        }
        let time = from.span().start;
        let mut lives = self.lives.clone();
        match direction {
            Direction::Later => lives.retain(|life| life.span.end > time),
            Direction::Earlier => {
                lives.retain(|life| life.span.start <= time);
                lives.reverse();
            }
        }
        let known_lanes = view.lanes();
        lives
            .iter()
            .map(|life| self.lane_of(life.thread.thread))
            .filter(|lane| known_lanes.contains(lane))
            .find_map(|lane| view.neighbour(lane, from, direction, job))
    }

    fn lane_of(&self, thread: ThreadId) -> Lane {
        self.lane.on_thread(thread)
    }
}
