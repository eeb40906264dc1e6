//! The track of CUDA calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::codes::CallClass;
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::{Span, Tally};
use wire::{DefinitionId, Event, Kind, ThreadId};

use super::budget::{LANE_BYTES, MemoryBudget};
use super::canvas::Canvas;
use super::decode::{DecodeContext, RecentCall};
use super::runs::{Gathered, Run, Runs, Timed};
use super::track::{Block, Decode, SliceContext, SumContext, Track};
use crate::ids::{NameId, StackAndFlags, StackId, ThreadKey};
use crate::item::{Item, Launch, LaunchCall, Work};
use crate::lane::Lane;
use crate::store::blocks::CallIds;
use crate::sums::merge::Merge;

/// Up to this many threads, searching each one's calls is cheaper than sorting them together.
const MAX_THREADS_SEARCHED: usize = 16;

/// The result with which a query says that work is still running.
const NOT_READY: i32 = 600;

/// A call, in the compact form that the inner loops use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub span: Span,
    pub name: NameId,
    pub correlation: u32,
    pub status: i32,
    /// The flags hold the class in their lowest bits.
    packed: StackAndFlags,
}

// A stack must not make the calls of a trace without stacks any larger.
const _: () = assert!(size_of::<Call>() <= 32);

impl Call {
    const WAITS: u8 = 1 << 6;
    const CLASS_MASK: u8 = Self::WAITS - 1;

    #[inline]
    pub fn class(&self) -> CallClass {
        CallClass(self.packed.flags() & Self::CLASS_MASK)
    }

    /// Whether the call returns only once the GPU has done earlier work.
    #[inline]
    pub fn waits(&self) -> bool {
        self.packed.has(Self::WAITS)
    }

    #[inline]
    pub fn stack(&self) -> Option<StackId> {
        self.packed.stack()
    }

    /// The call as an event of any kind.
    pub fn item(&self, key: ThreadKey) -> Item {
        let event = Event {
            start: self.span.start,
            end: self.span.end,
            value: self.status.into(),
            lane: key.thread.0,
            correlation: self.correlation,
            stack: DefinitionId(StackId::to_word(self.stack())),
            kind: Kind::Call,
            ..Event::default()
        };
        Item {
            process: key.process,
            event,
            name: self.name,
            label: None,
        }
    }

    fn has_failed(&self) -> bool {
        self.status != 0 && self.status != NOT_READY
    }

    fn search_key(&self) -> SearchKey {
        SearchKey {
            correlation: self.correlation,
            start: self.span.start,
        }
    }
}

impl Timed for Call {
    #[inline]
    fn span(&self) -> Span {
        self.span
    }

    /// A call comes before those that it makes.
    fn sort(calls: &mut [Call]) {
        if !calls.is_sorted_by(|a, b| a.span.start < b.span.start) {
            calls.sort_by_key(|call| (call.span.start, Reverse(call.span.end), call.correlation));
        }
    }
}

/// The order in which calls are searched for the one that launched some work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SearchKey {
    correlation: u32,
    start: u64,
}

/// Where a call is in its block.
#[derive(Clone, Copy)]
struct CallPosition {
    run: u32,
    index: u32,
}

/// A call, with its thread.
struct ThreadCall<'a> {
    thread: ThreadId,
    call: &'a Call,
}

/// The calls of one block.
#[derive(Default)]
pub(crate) struct CallBlock {
    threads: Runs<ThreadId, Call>,
    /// How many calls have the correlation id 0.
    zero_ids: u32,
    /// Whether 0 stands for the lack of an id here, as it does in imports and where calls share it.
    zero_is_absent: bool,
    /// All calls in order of their search keys, or `None` if each thread's can be searched as they
    /// are.
    search_order: OnceLock<Option<Vec<CallPosition>>>,
}

impl Decode for CallBlock {
    #[inline]
    fn push(&mut self, event: &Event, context: &mut DecodeContext<'_>) {
        let meaning = context.meaning(event);
        let span = Span::new(event.start, event.end);
        let thread = event.thread();
        let correlation = event.correlation;
        let stack = context.stack(event);

        let recent = &mut context.recent_calls;
        recent.earlier_holder = recent.last_holder;
        recent.last_holder = if meaning.holds_stream {
            Some(thread)
        } else {
            None
        };
        if correlation == 0 {
            // Work with id 0 is left to `launch_of`, which knows by then whether that is an id.
            recent.last = None;
            self.zero_ids += 1;
        } else {
            recent.last = Some(RecentCall {
                correlation,
                call: LaunchCall {
                    launch: Launch { span, thread },
                    stack,
                },
            });
        }

        let status = event.value as i32;
        let mut packed = StackAndFlags::new(stack, meaning.class.0);
        packed.set_if(Call::WAITS, meaning.waits);
        let call = Call {
            span,
            name: meaning.name,
            correlation,
            status,
            packed,
        };
        self.threads.push(
            thread,
            call,
            context.summary.events - context.summary.gpu_events,
        );
    }

    fn finish(&mut self, context: &DecodeContext<'_>) {
        self.threads.finish();
        self.zero_is_absent = context.is_import || self.zero_ids > 1;
    }

    fn bytes(&self) -> usize {
        self.threads.capacity() * (size_of::<Call>() + size_of::<CallPosition>())
    }
}

impl CallBlock {
    /// The interval of the calls' correlation ids.
    pub fn ids(&self) -> Option<CallIds> {
        let mut ids = self
            .threads
            .events()
            .map(|call| call.correlation)
            .filter(|&id| self.is_id(id));
        let first = ids.next()?;
        let mut lowest = 0;
        let mut highest = 0;
        for id in ids {
            let offset = id.wrapping_sub(first) as i32;
            lowest = offset.min(lowest);
            highest = offset.max(highest);
        }
        Some(CallIds {
            first: first.wrapping_add_signed(lowest),
            width: highest.abs_diff(lowest),
        })
    }

    /// The call in this block that launched `work`: the latest with its id that could have.
    pub fn launch_of(&self, work: &Work) -> Option<LaunchCall> {
        let latest = SearchKey {
            correlation: work.correlation,
            start: work.span.start + CLOCK_SKEW_NS,
        };
        let ThreadCall { thread, call } = self.last_call_up_to(latest)?;
        if call.correlation != work.correlation || !self.is_id(work.correlation) {
            return None;
        }
        Some(LaunchCall {
            launch: Launch {
                span: call.span,
                thread,
            },
            stack: call.stack(),
        })
    }

    fn is_id(&self, correlation: u32) -> bool {
        correlation != 0 || !self.zero_is_absent
    }

    fn last_call_up_to(&self, latest: SearchKey) -> Option<ThreadCall<'_>> {
        if let Some(order) = self.search_order.get_or_init(|| self.sort_for_search()) {
            let count = order
                .partition_point(|&position| self.call_at(position).call.search_key() <= latest);
            return Some(self.call_at(*order[..count].last()?));
        }
        let candidates = self.threads.iter().filter_map(|run| {
            let count = run
                .events
                .partition_point(|call| call.search_key() <= latest);
            Some(ThreadCall {
                thread: run.key,
                call: run.events[..count].last()?,
            })
        });
        candidates.max_by_key(|candidate| candidate.call.search_key())
    }

    fn call_at(&self, position: CallPosition) -> ThreadCall<'_> {
        let run = &self.threads[position.run as usize];
        ThreadCall {
            thread: run.key,
            call: &run.events[position.index as usize],
        }
    }

    /// Gives `None` if there are few threads and each one's ids rise, as they do until they wrap.
    fn sort_for_search(&self) -> Option<Vec<CallPosition>> {
        if self.threads.len() <= MAX_THREADS_SEARCHED
            && self
                .threads
                .iter()
                .all(|run| run.events.is_sorted_by_key(Call::search_key))
        {
            return None;
        }
        let mut order = Vec::new();
        for (run, thread) in (0..).zip(self.threads.iter()) {
            order.extend((0..thread.events.len() as u32).map(|index| CallPosition { run, index }));
        }
        order.sort_by_key(|&position| self.call_at(position).call.search_key());
        Some(order)
    }
}

/// The calls of one slice.
#[derive(Default)]
pub(crate) struct CallTrack {
    /// The calls of each thread that touch the slice, in order.
    pub threads: BTreeMap<ThreadKey, Gathered<Call>>,
}

impl Track for CallTrack {
    type Decoded = CallBlock;
    type Sums = CallSums;

    fn gather<'a>(
        &mut self,
        blocks: impl Iterator<Item = Block<'a, CallBlock>>,
        span: Span,
        budget: &mut MemoryBudget,
    ) {
        let mut runs = BTreeMap::<ThreadKey, Vec<&Run<ThreadId, Call>>>::new();
        for Block { process, decoded } in blocks {
            budget.charge(decoded.threads.len() * LANE_BYTES);
            for run in decoded.threads.iter() {
                runs.entry(ThreadKey {
                    process,
                    thread: run.key,
                })
                .or_default()
                .push(run);
            }
        }
        for (key, runs) in runs {
            budget.charge(self.threads.entry(key).or_default().add(&runs, span));
        }
    }

    fn finish(&mut self) {
        for calls in self.threads.values_mut() {
            calls.finish();
        }
    }

    fn for_each_item(
        &self,
        _context: SliceContext<'_>,
        window: Span,
        each: &mut impl FnMut(Lane, Item),
    ) {
        for (&key, calls) in &self.threads {
            for call in calls.iter().filter(|call| call.span.falls_in(window)) {
                each(Lane::of_calls(key), call.item(key));
            }
        }
    }

    fn paint(&self, _context: SliceContext<'_>, canvas: &mut Canvas<'_>) {
        for (&key, calls) in &self.threads {
            let lane = Lane::of_calls(key);
            let mut painter = canvas.painter();
            for call in calls.iter() {
                painter.add(call.span, call.name);
                if canvas.is_wide(call.span) {
                    canvas.add_wide(lane, call.item(key));
                }
            }
            canvas.add_row(lane, painter);
        }
    }

    fn sum(&self, sums: &mut CallSums, context: &mut SumContext<'_>) {
        for (&key, calls) in &self.threads {
            let inside = calls.starting_from(context.span.start);
            for namesakes in inside.chunk_by(|a, b| a.name == b.name) {
                let tally = sums.by_name.entry(namesakes[0].name).or_default();
                for call in namesakes {
                    tally.add(call.span.duration());
                }
            }

            if context.names.has_stacks() {
                sums.count_waits(calls, context.span);
            }

            let mut failed = inside.iter().filter(|call| call.has_failed());
            if let Some(first) = failed.next() {
                sums.note_failure(&first.item(key));
                sums.failed += 1 + failed.count() as u64;
            }
        }
    }

    fn painted_events(&self) -> usize {
        self.threads.values().map(|calls| calls.len()).sum()
    }

    fn bytes(&self) -> usize {
        self.threads.values().map(Gathered::bytes).sum()
    }
}

/// The sums of calls.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CallSums {
    pub by_name: FxHashMap<NameId, Tally>,
    /// How many calls with each stack waited for the GPU.
    pub waits: FxHashMap<StackId, u64>,
    /// How many calls failed.
    pub failed: u64,
    pub first_failure: Option<Item>,
}

impl CallSums {
    /// Counts the waits that start in `span`. One that another makes is not counted again.
    fn count_waits(&mut self, calls: &[Call], span: Span) {
        let mut waited_until = 0;
        for call in calls.iter().filter(|call| call.waits()) {
            if let Some(stack) = call.stack()
                && call.span.start >= waited_until
            {
                waited_until = call.span.end;
                if span.contains(call.span.start) {
                    *self.waits.entry(stack).or_default() += 1;
                }
            }
        }
    }

    fn note_failure(&mut self, call: &Item) {
        if self
            .first_failure
            .as_ref()
            .is_none_or(|first| call.order() < first.order())
        {
            self.first_failure = Some(call.clone());
        }
    }
}

impl Merge for CallSums {
    fn merge(&mut self, later: &Self) {
        let CallSums {
            by_name,
            waits,
            failed,
            first_failure,
        } = later;
        self.by_name.merge(by_name);
        self.waits.merge(waits);
        self.failed += failed;
        if let Some(call) = first_failure {
            self.note_failure(call);
        }
    }
}
