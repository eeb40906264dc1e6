//! Replays an excerpt, with some of its costs taken out.

use wire::measure::Total;

use super::excerpt::{DependsOn, Excerpt, HostCall, Waiter};

/// What is changed about a call.
#[derive(Clone, Copy, Default)]
struct CallChange {
    /// The time that is taken off the host code before it.
    cut_before_ns: u64,
    /// The time that is taken off the call itself.
    cut_ns: u64,
    wait: WaitChange,
    keeps_time: bool,
}

#[derive(Clone, Copy, Default)]
enum WaitChange {
    #[default]
    Unchanged,
    Dropped,
    /// The call waits for this earlier work instead, if there is any.
    Deferred(Option<u32>),
}

/// What is changed about a piece of work.
#[derive(Clone, Copy, Default)]
struct WorkChange {
    cut_ns: u64,
    is_not_held: bool,
    starts_at_once: bool,
}

/// Changes to an excerpt, and the time at which it would end with them. Each method takes the
/// position of a call, a piece of work or a dependency in the excerpt.
#[derive(Clone)]
pub struct Replay<'a> {
    excerpt: &'a Excerpt,
    calls: Vec<CallChange>,
    work: Vec<WorkChange>,
    dropped_dependencies: Vec<bool>,
}

impl<'a> Replay<'a> {
    /// Starts with no change.
    pub fn new(excerpt: &'a Excerpt) -> Self {
        Replay {
            excerpt,
            calls: vec![CallChange::default(); excerpt.calls.len()],
            work: vec![WorkChange::default(); excerpt.work.len()],
            dropped_dependencies: vec![false; excerpt.dependencies.len()],
        }
    }

    /// Takes time off the host code before a call.
    pub fn shorten_before(&mut self, call: usize, ns: u64) {
        let change = &mut self.calls[call];
        change.cut_before_ns = change.cut_before_ns.saturating_add(ns);
    }

    /// Takes time off a call. It still waits for the GPU if it did.
    pub fn shorten_call(&mut self, call: usize, ns: u64) {
        let change = &mut self.calls[call];
        change.cut_ns = change.cut_ns.saturating_add(ns);
    }

    /// Takes out a call, with its wait and its work.
    pub fn remove_call(&mut self, call: usize) {
        self.shorten_call(call, u64::MAX);
        self.calls[call].wait = WaitChange::Dropped;
        for work in self.excerpt.calls[call].work() {
            self.remove_work(work);
        }
    }

    /// Has a call wait only for the work that had ended `lag_ns` before it began. So the host gets
    /// that far ahead of the GPU, and no further.
    pub fn defer_wait(&mut self, call: usize, lag_ns: u64) {
        let own = &self.excerpt.calls[call];
        let time = own.span.start.saturating_sub(lag_ns);
        let ended = self.excerpt.ends.latest_by(time, own.work.start);
        self.calls[call].wait = WaitChange::Deferred(ended.map(|end| end.work));
    }

    /// Keeps a call from starting any sooner than it did, as after a sleep until a set time.
    pub fn keep_time(&mut self, call: usize) {
        self.calls[call].keeps_time = true;
    }

    /// Takes time off a piece of work.
    pub fn shorten_work(&mut self, work: usize, ns: u64) {
        self.work[work].cut_ns = ns;
    }

    /// Has a piece of work start without the driver's delay.
    pub fn start_at_once(&mut self, work: usize) {
        self.work[work].starts_at_once = true;
    }

    /// Has a copy start without being staged first.
    pub fn skip_staging(&mut self, work: usize) {
        self.work[work].is_not_held = true;
    }

    /// Has a piece of work take no time at all.
    pub fn remove_work(&mut self, work: usize) {
        self.shorten_work(work, u64::MAX);
        self.start_at_once(work);
        self.skip_staging(work);
    }

    /// Lets what a dependency held back go ahead.
    pub fn drop_dependency(&mut self, position: usize) {
        self.dropped_dependencies[position] = true;
        let dependency = &self.excerpt.dependencies[position];
        match dependency.waiter {
            Waiter::Work(work) if dependency.on == DependsOn::HostFunction => {
                self.work[work].is_not_held = true;
            }
            Waiter::Work(_) => {}
            Waiter::Call(call) => self.shorten_call(call, dependency.wait.duration()),
        }
    }

    /// The most that the changes can save, if they let no more work overlap than did: the idle time,
    /// and what is taken off the work. Streams may still drift apart in a replay, which knows no
    /// limit to what runs side by side.
    pub fn max_saving_ns(&self) -> Option<u64> {
        let defers = |call: &CallChange| matches!(call.wait, WaitChange::Deferred(_));
        if self.dropped_dependencies.contains(&true) || self.calls.iter().any(defers) {
            return None;
        }
        let work = self.excerpt.work.iter().zip(&self.work);
        let cuts = work.map(|(work, change)| change.cut_ns.min(work.span.duration()));
        Some(
            cuts.total()
                .saturating_add(self.excerpt.idle_ns(self.excerpt.span)),
        )
    }

    /// Replays the excerpt, and gives the time at which its last work ends.
    pub fn end(&self) -> u64 {
        let mut clock = Clock {
            replay: self,
            call_ends: Vec::with_capacity(self.calls.len()),
            work_ends: Vec::with_capacity(self.work.len()),
            next_dependency: 0,
            latest_end: self.excerpt.span.start,
        };
        for (call, change) in self.excerpt.calls.iter().zip(&self.calls) {
            clock.run_work_until(call.work().start, None);
            clock.run_call(call, change);
        }
        clock.run_work_until(self.work.len(), None);
        clock.latest_end
    }
}

/// The times of a replay, as far as it has come.
struct Clock<'a> {
    replay: &'a Replay<'a>,
    call_ends: Vec<u64>,
    work_ends: Vec<u64>,
    next_dependency: usize,
    /// The latest of `work_ends`.
    latest_end: u64,
}

impl Clock<'_> {
    fn run_call(&mut self, call: &HostCall, change: &CallChange) {
        let returned = self.end_of_call(call.follows);
        let polled = call.polled.map(|work| self.work_ends[work as usize]);
        let since = returned.max(polled).unwrap_or(call.before.start);
        let before_ns = call.before.duration().saturating_sub(change.cut_before_ns);
        let mut start = since.saturating_add(before_ns);
        start = start.max(self.end_of_call(call.previous).unwrap_or(0));
        if change.keeps_time {
            start = start.max(call.span.start);
        }
        if let Some(room) = call.room {
            start = start.max(self.work_ends[room as usize]);
        }

        let issued = start.saturating_add(call.lead_ns.saturating_sub(change.cut_ns));
        self.run_work_until(call.work().end, Some(issued));

        let mut tail_ns = call.tail_ns;
        if tail_ns > 0 {
            let cut_ns = change.cut_ns.saturating_sub(call.lead_ns);
            tail_ns = (tail_ns as u64).saturating_sub(cut_ns) as i64;
        }
        let returns = match (change.wait, call.awaited) {
            (WaitChange::Dropped | WaitChange::Deferred(None), _) => issued,
            (WaitChange::Deferred(Some(work)), _) => self.work_ends[work as usize],
            (WaitChange::Unchanged, None) => issued.saturating_add_signed(tail_ns),
            (WaitChange::Unchanged, Some(awaited)) => {
                let end = if awaited.is_everything {
                    self.latest_end
                } else {
                    self.work_ends[awaited.work as usize]
                };
                issued.max(end).saturating_add_signed(tail_ns)
            }
        };
        self.call_ends.push(returns.max(issued));
    }

    fn end_of_call(&self, call: Option<u32>) -> Option<u64> {
        Some(self.call_ends[call? as usize])
    }

    /// Runs the work before the position `limit`, which a call has `issued` if it has one.
    fn run_work_until(&mut self, limit: usize, issued: Option<u64>) {
        for position in self.work_ends.len()..limit {
            let work = &self.replay.excerpt.work[position];
            let change = self.replay.work[position];
            let after = |time: u64, delay_ns: i64| {
                let most_ns = if change.starts_at_once { 0 } else { i64::MAX };
                time.saturating_add_signed(delay_ns.min(most_ns))
            };
            let launched = issued.map(|issued| after(issued, work.launch_delay_ns));
            let queued = work
                .previous
                .map(|previous| after(self.work_ends[previous as usize], work.queue_delay_ns));
            let joined = self.end_of_dependencies(position);

            let mut start = launched.max(queued).max(joined).unwrap_or(work.span.start);
            if !change.is_not_held {
                start = start.saturating_add(work.held_ns);
            }
            let end = start.saturating_add(work.span.duration().saturating_sub(change.cut_ns));
            self.work_ends.push(end);
            self.latest_end = self.latest_end.max(end);
        }
    }

    /// The time from which other streams let the work at `position` start.
    fn end_of_dependencies(&mut self, position: usize) -> Option<u64> {
        let mut latest = None;
        while let Some(dependency) = self.replay.excerpt.dependencies.get(self.next_dependency)
            && dependency.waiter == Waiter::Work(position)
        {
            if !self.replay.dropped_dependencies[self.next_dependency]
                && let Some(other) = dependency.on.work()
            {
                let end = self.work_ends[other].saturating_add_signed(dependency.delay_ns);
                latest = latest.max(Some(end));
            }
            self.next_dependency += 1;
        }
        latest
    }
}
