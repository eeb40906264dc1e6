//! Finds waits that outlast all the work which they waited for.
//!
//! A kernel or a graph that launches more work from the device is reported, and that further work is not. All that shows
//! it is the wait. A thread can also be slow to wake, so one such wait proves nothing.

use rustc_hash::FxHashMap;

use super::Span;
use crate::Event;

/// How long a thread may take to wake up after the work that it waited for.
pub const WAKING_NS: u64 = 1_000_000;

/// Work is taken to launch more once this many waits for it, and nine in ten, have been too long.
const MIN_LONG_WAITS: u64 = 5;

const MAX_KEPT: usize = 4096;

#[derive(Clone, Copy)]
struct Ended {
    time: u64,
    correlation: u32,
    op: u32,
}

/// The waits for one kind of work.
#[derive(Default)]
struct History {
    waits: u64,
    long_waits: u64,
    /// The excess of the first few, which is reported once there is no more doubt.
    held: Vec<Span>,
}

#[derive(Default)]
pub struct LongWaits {
    /// The last work of each recent launch.
    ended: Vec<Ended>,
    is_sorted: bool,
    /// By the `op` of the last work before the wait.
    histories: FxHashMap<u32, History>,
}

impl LongWaits {
    #[inline]
    pub fn add_work(&mut self, work: &Event) {
        let ended = Ended { time: work.end, correlation: work.correlation, op: work.op };
        match self.ended.last_mut().filter(|last| last.correlation == work.correlation) {
            Some(last) if last.time >= ended.time => {}
            Some(last) => *last = ended,
            None => self.ended.push(ended),
        }
        self.is_sorted = false;
    }

    /// Returns the time that this wait shows to be unknown. With `is_expected`, one long wait is enough.
    pub fn judge(&mut self, wait: Span, correlation: u32, is_expected: bool) -> Vec<Span> {
        let Some(last) = self.last_work_before(wait, correlation) else { return Vec::new() };
        let excess = Span::new(last.time.max(wait.start), wait.end);
        let is_long = excess.duration() > WAKING_NS;
        if is_expected {
            return Vec::from_iter(is_long.then_some(excess));
        }
        // A wait that came too late to see anything says nothing.
        if !is_long && wait.start > last.time + WAKING_NS {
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
        match history.long_waits * 10 >= history.waits * 9 {
            true if history.long_waits >= MIN_LONG_WAITS => std::mem::take(&mut history.held),
            true => Vec::new(),
            false => {
                history.held.clear();
                Vec::new()
            }
        }
    }

    fn last_work_before(&mut self, wait: Span, correlation: u32) -> Option<Ended> {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.ended.sort_by_key(|ended| ended.time);
        }
        // The clocks of the GPU and the host differ a little, and the next work can follow at once.
        let in_time = &self.ended[..self.ended.partition_point(|ended| ended.time < wait.end + WAKING_NS)];
        let is_launched_before = |ended: &&Ended| correlation.wrapping_sub(ended.correlation) as i32 >= 0;
        in_time.iter().rev().take(MAX_KEPT).find(is_launched_before).copied()
    }

    /// The latest of the earlier work stays, since a wait that has not ended yet may be for that.
    pub fn forget_before(&mut self, time_ns: u64) {
        let latest = self.ended.iter().map(|ended| ended.time).filter(|&time| time < time_ns).max();
        self.ended.retain(|ended| Some(ended.time) >= latest);
    }
}
