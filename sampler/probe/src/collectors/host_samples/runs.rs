//! Joins the samples of each thread that are alike into events.

use rustc_hash::FxHashMap;
use wire::measure::Span;
use wire::stack::{HostActivity, SharedStack};
use wire::{Event, Kind, ThreadId};

/// The longest run. It is only sent when it ends, so a killed program loses this much.
const MAX_RUN_NS: u64 = 500_000_000;

/// How many ended runs may wait to be sent. No more are taken beyond that.
const MAX_ENDED: usize = 1 << 15;

/// What one look at a thread has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub activity: HostActivity,
    pub stack: Option<SharedStack>,
}

/// Samples of one thread that follow each other at one period, and are alike.
pub struct Run {
    thread: ThreadId,
    span: Span,
    count: i64,
    pub sample: Sample,
}

impl Run {
    /// The run's event, but for its stack.
    pub fn event(&self) -> Event {
        Event {
            kind: Kind::HostSample,
            start: self.span.start,
            end: self.span.end,
            lane: self.thread.0,
            op: self.sample.activity.to_op(),
            value: self.count,
            ..Event::default()
        }
    }
}

#[derive(Default)]
pub struct Runs {
    open: FxHashMap<ThreadId, Run>,
    ended: Vec<Run>,
}

impl Runs {
    /// Takes the samples that stand for `span`. The runs of all other threads end.
    pub fn add_round(&mut self, span: Span, samples: Vec<(ThreadId, Sample)>) {
        if self.ended.len() >= MAX_ENDED {
            return;
        }
        let mut earlier = std::mem::take(&mut self.open);
        for (thread, sample) in samples {
            let mut run = Run {
                thread,
                span,
                count: 1,
                sample,
            };
            if let Some(before) = earlier.remove(&thread) {
                let before_ns = before.span.end - before.span.start;
                let goes_on = before.span.end == span.start
                    && before_ns == before.count as u64 * (span.end - span.start)
                    && span.end - before.span.start <= MAX_RUN_NS
                    && before.sample == run.sample;
                if goes_on {
                    run.span.start = before.span.start;
                    run.count += before.count;
                } else {
                    self.ended.push(before);
                }
            }
            self.open.insert(thread, run);
        }
        self.ended.extend(earlier.into_values());
    }

    pub fn earliest_open_end(&self) -> Option<u64> {
        self.open.values().map(|run| run.span.end).min()
    }

    pub fn end_all(&mut self) {
        self.ended.extend(self.open.drain().map(|(_, run)| run));
    }

    pub fn take_ended(&mut self) -> Vec<Run> {
        std::mem::take(&mut self.ended)
    }
}

#[cfg(test)]
mod tests {
    use wire::stack::ThreadState;

    use super::*;

    #[test]
    fn a_run_ends_at_a_change_a_pause_another_period_and_its_longest() {
        const HALF_NS: u64 = MAX_RUN_NS / 2;
        let mut runs = Runs::default();
        for (start, end, state) in [
            (0, 10, ThreadState::RUNNING),
            (10, 20, ThreadState::RUNNING),
            (20, 30, ThreadState::LOCK),
            (50, 60, ThreadState::LOCK),
            (60, 70, ThreadState::LOCK),
            (70, 70 + HALF_NS, ThreadState::LOCK),
            (70 + HALF_NS, 70 + 2 * HALF_NS, ThreadState::LOCK),
            (70 + 2 * HALF_NS, 70 + 3 * HALF_NS, ThreadState::LOCK),
        ] {
            let mut sample = Sample::default();
            sample.activity.state = state;
            runs.add_round(Span::new(start, end), vec![(ThreadId(1), sample)]);
        }
        runs.end_all();
        let events = runs.take_ended().into_iter().map(|run| run.event());
        let found: Vec<_> = events.map(|event| (event.start, event.value)).collect();
        assert_eq!(
            found,
            [(0, 2), (20, 1), (50, 2), (70, 2), (70 + MAX_RUN_NS, 1)]
        );
    }
}
