//! Finds waits that outlast all the work which they waited for.
//!
//! A kernel or a graph that launches more work from the device is reported, and that further work
//! is not. All that shows it is the wait. A thread can also be slow to wake, so one such wait
//! proves nothing.

use rustc_hash::FxHashMap;

use super::Span;
use crate::Event;

/// How long a thread may take to wake up after the work that it waited for.
pub const WAKE_UP_NS: u64 = 1_000_000;

/// Work is taken to launch more once this many waits for it, and nine in ten, have been too long.
const MIN_LONG_WAITS: u64 = 5;

/// The most histories that are kept, and the most launches that a wait looks back over.
const MAX_KEPT: usize = 4096;

/// The end of the last work of one launch.
#[derive(Clone, Copy)]
struct WorkEnd {
    time: u64,
    correlation: u32,
    op: u32,
}

impl WorkEnd {
    /// Whether the work's launch is no later than the call with this id. Ids wrap.
    fn precedes_call(&self, correlation: u32) -> bool {
        correlation.wrapping_sub(self.correlation) as i32 >= 0
    }
}

/// The waits for one kind of work.
#[derive(Default)]
struct WaitHistory {
    waits: u64,
    long_waits: u64,
    /// The time by which the first few long waits outlasted the work. It is reported once there are
    /// enough of them.
    held: Vec<Span>,
}

/// Compares one process's waits with the work that they waited for.
#[derive(Default)]
pub struct LongWaits {
    /// The last work of each recent launch.
    ended: Vec<WorkEnd>,
    is_sorted: bool,
    /// The waits, by the `op` of the last work before them.
    histories: FxHashMap<u32, WaitHistory>,
}

impl LongWaits {
    #[inline]
    pub fn add_work(&mut self, work: &Event) {
        let ended = WorkEnd {
            time: work.end,
            correlation: work.correlation,
            op: work.op,
        };
        match self
            .ended
            .last_mut()
            .filter(|last| last.correlation == work.correlation)
        {
            Some(last) if last.time >= ended.time => {}
            Some(last) => *last = ended,
            None => self.ended.push(ended),
        }
        self.is_sorted = false;
    }

    /// Takes a wait, and returns the time that it shows to be unknown. With `is_expected`, one long
    /// wait is enough.
    pub fn add_wait(&mut self, wait: Span, correlation: u32, is_expected: bool) -> Vec<Span> {
        let Some(last) = self.last_work_before(wait, correlation) else {
            return Vec::new();
        };
        let excess = Span::new(last.time.max(wait.start), wait.end);
        let is_long = excess.duration() > WAKE_UP_NS;
        if is_expected {
            return if is_long { vec![excess] } else { Vec::new() };
        }
        // A wait that came too late to see anything says nothing.
        if !is_long && wait.start > last.time + WAKE_UP_NS {
            return Vec::new();
        }

        if self.histories.len() >= MAX_KEPT {
            self.histories.clear();
        }
        let history = self.histories.entry(last.op).or_default();
        history.waits += 1;
        history.long_waits += u64::from(is_long);
        if is_long && history.held.len() < MIN_LONG_WAITS as usize {
            history.held.push(excess);
        }

        let is_usual = history.long_waits * 10 >= history.waits * 9;
        if !is_usual {
            history.held.clear();
        }
        if history.long_waits < MIN_LONG_WAITS {
            return Vec::new();
        }
        std::mem::take(&mut history.held)
    }

    /// The work that ended last among all that the wait with this id may have been for.
    fn last_work_before(&mut self, wait: Span, correlation: u32) -> Option<WorkEnd> {
        if !self.is_sorted {
            self.is_sorted = true;
            self.ended.sort_by_key(|ended| ended.time);
        }
        // The clocks of the GPU and the host differ a little, and the next work can follow at once.
        let in_time = &self.ended[..self
            .ended
            .partition_point(|ended| ended.time < wait.end + WAKE_UP_NS)];
        let mut latest_first = in_time.iter().rev().take(MAX_KEPT);
        latest_first
            .find(|ended| ended.precedes_call(correlation))
            .copied()
    }

    /// Forgets work that ended before `time_ns`. The latest of it stays, since a wait that has not
    /// ended yet may be for that.
    pub fn forget_before(&mut self, time_ns: u64) {
        let latest = self
            .ended
            .iter()
            .map(|ended| ended.time)
            .filter(|&time| time < time_ns)
            .max();
        self.ended.retain(|ended| Some(ended.time) >= latest);
    }
}
