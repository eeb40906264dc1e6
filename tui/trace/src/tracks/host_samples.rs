//! The track of host samples: what the program's threads were doing, about a hundred times a
//! second.

use std::collections::BTreeMap;

use wire::measure::Span;
use wire::stack::HostActivity;
use wire::{DefinitionId, Event, Kind, ThreadId};

use super::budget::{LANE_BYTES, MemoryBudget};
use super::canvas::Canvas;
use super::decode::DecodeContext;
use super::runs::{Gathered, Run, Runs, Timed};
use super::track::{Block, Decode, SliceContext, SumContext, Track};
use crate::ids::{NameId, StackId, ThreadKey};
use crate::item::Item;
use crate::lane::Lane;

/// Samples of one thread that followed each other and were all alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleRun {
    pub span: Span,
    value: i64,
    /// The function of the stack's location.
    name: NameId,
    pub stack: Option<StackId>,
    op: u32,
}

impl SampleRun {
    pub fn activity(&self) -> HostActivity {
        HostActivity::from_op(self.op)
    }

    /// How many samples the run stands for. No two are taken in the same ns.
    fn count(&self) -> u64 {
        (self.value.max(0) as u64).min(self.span.duration())
    }

    /// The end of the first `count` samples' periods. The samples divide the run into equal periods,
    /// and each was taken in the last ns of its own.
    fn end_of(&self, count: u64) -> u64 {
        let offset = u128::from(self.span.duration()) * u128::from(count);
        self.span.start + offset.div_ceil(self.count().into()) as u64
    }

    /// How many of the samples were taken before `time`.
    fn count_before(&self, time: u64) -> u64 {
        let offset = u128::from(time.min(self.span.end).saturating_sub(self.span.start));
        (offset * u128::from(self.count()) / u128::from(self.span.duration())) as u64
    }

    /// The samples that were taken in `window`, if there are any.
    pub fn taken_in(&self, window: Span) -> Option<Taken> {
        if self.count() == 0 {
            return None;
        }
        let earlier = self.count_before(window.start);
        let all = self.count_before(window.end);
        if earlier >= all {
            return None;
        }
        Some(Taken {
            count: all - earlier,
            first_moment: self.end_of(earlier + 1) - 1,
            periods_ns: self.end_of(all) - self.end_of(earlier),
        })
    }

    fn item(&self, key: ThreadKey) -> Item {
        let event = Event {
            start: self.span.start,
            end: self.span.end,
            value: self.value,
            op: self.op,
            lane: key.thread.0,
            stack: DefinitionId(StackId::to_word(self.stack)),
            kind: Kind::HostSample,
            ..Event::default()
        };
        Item {
            process: key.process,
            event,
            name: self.name,
            label: None,
        }
    }
}

/// Some samples of a run that followed each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Taken {
    pub count: u64,
    /// When the first was taken.
    pub first_moment: u64,
    /// The time that they stand for.
    pub periods_ns: u64,
}

impl Timed for SampleRun {
    #[inline]
    fn span(&self) -> Span {
        self.span
    }

    fn sort(runs: &mut [SampleRun]) {
        runs.sort_by_key(|run| run.span);
    }
}

/// The host samples of one block.
#[derive(Default)]
pub(crate) struct SampleBlock {
    threads: Runs<ThreadId, SampleRun>,
}

impl Decode for SampleBlock {
    fn push(&mut self, event: &Event, context: &mut DecodeContext<'_>) {
        let stack = context.stack(event);
        let run = SampleRun {
            span: Span::new(event.start, event.end),
            value: event.value,
            name: context.sample_name(event, stack),
            stack,
            op: event.op,
        };
        self.threads.push(event.thread(), run, 0);
    }

    fn finish(&mut self, _context: &DecodeContext<'_>) {
        self.threads.finish();
    }

    fn bytes(&self) -> usize {
        self.threads.capacity() * size_of::<SampleRun>()
    }
}

/// The host samples of one slice.
#[derive(Default)]
pub(crate) struct SampleTrack {
    /// The runs of each thread that touch the slice, in order.
    pub threads: BTreeMap<ThreadKey, Gathered<SampleRun>>,
}

impl Track for SampleTrack {
    type Decoded = SampleBlock;
    type Sums = ();

    fn gather<'a>(
        &mut self,
        blocks: impl Iterator<Item = Block<'a, SampleBlock>>,
        span: Span,
        budget: &mut MemoryBudget,
    ) {
        let mut runs = BTreeMap::<ThreadKey, Vec<&Run<ThreadId, SampleRun>>>::new();
        for Block { process, decoded } in blocks {
            budget.charge(decoded.threads.len() * LANE_BYTES);
            for run in decoded.threads.iter() {
                let thread = run.key;
                let key = ThreadKey { process, thread };
                runs.entry(key).or_default().push(run);
            }
        }
        for (key, runs) in runs {
            budget.charge(self.threads.entry(key).or_default().add(&runs, span));
        }
    }

    fn finish(&mut self) {
        for runs in self.threads.values_mut() {
            runs.finish();
        }
    }

    fn for_each_item(
        &self,
        _context: SliceContext<'_>,
        window: Span,
        each: &mut impl FnMut(Lane, Item),
    ) {
        for (&key, runs) in &self.threads {
            for run in runs.iter().filter(|run| run.span.falls_in(window)) {
                each(Lane::of_samples(key), run.item(key));
            }
        }
    }

    fn paint(&self, _context: SliceContext<'_>, canvas: &mut Canvas<'_>) {
        for (&key, runs) in &self.threads {
            for run in runs.iter() {
                canvas.add_item(Lane::of_samples(key), &run.item(key));
            }
        }
    }

    /// Samples count only where they explain idle time.
    fn sum(&self, _sums: &mut (), _context: &mut SumContext<'_>) {}

    fn painted_events(&self) -> usize {
        self.threads.values().map(|runs| runs.len()).sum()
    }

    fn bytes(&self) -> usize {
        self.threads.values().map(Gathered::bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sample_is_in_one_window_however_a_run_is_cut() {
        let run = SampleRun {
            span: Span::new(100, 200),
            value: 7,
            name: NameId(0),
            stack: None,
            op: 0,
        };
        for cut in 90..210 {
            let windows = [Span::new(0, cut), Span::new(cut, 300)];
            let mut count = 0;
            let mut ns = 0;
            for window in windows {
                let Some(taken) = run.taken_in(window) else {
                    continue;
                };
                assert!(window.contains(taken.first_moment));
                count += taken.count;
                ns += taken.periods_ns;
            }
            assert_eq!((count, ns), (7, 100));
        }
    }
}
