//! The calls and the GPU work of one process in one span of time, with what each waited for.

use std::ops::Range;

use wire::codes::{CallClass, CallRole};
use wire::measure::Span;
use wire::{DeviceId, Kind, ProcessId, StreamId, ThreadId};

use crate::idle::stacks::IdleShare;
use crate::ids::{NameId, StackId};
use crate::lane::Lane;

/// A CUDA call, with the host code that led up to it.
#[derive(Clone, Debug)]
pub struct HostCall {
    pub span: Span,
    pub thread: ThreadId,
    pub name: NameId,
    pub stack: Option<StackId>,
    pub class: CallClass,
    pub(super) role: Option<CallRole>,
    /// The time since the latest call of any thread returned. Threads hand work to each other in
    /// ways that no record shows, so the host code of a process counts as one sequence.
    pub before: Span,
    /// The part of `before` in which the profiler held the thread up.
    pub stalled_before_ns: u64,
    /// The part of the call in which it did.
    pub stalled_ns: u64,
    /// The part of the call that went to compiling and loading kernels.
    pub loading_ns: u64,
    /// The call that returned last before this one began.
    pub(super) follows: Option<u32>,
    /// The work that the host is taken to have polled for since then. `before` starts at its end.
    pub(super) polled: Option<u32>,
    /// The thread's own call before this one.
    pub(super) previous: Option<u32>,
    /// The work that the call launched.
    pub(super) work: Range<u32>,
    /// The work that had to end before CUDA's queue had room for the call's own.
    pub(super) room: Option<u32>,
    /// The time from when the call could go ahead until its work was issued.
    pub(super) lead_ns: u64,
    pub(super) awaited: Option<Awaited>,
    /// The time from then, or from the end of what it awaited, until it returned. A copy can return
    /// before its work has ended, which makes this negative.
    pub(super) tail_ns: i64,
}

impl HostCall {
    /// The positions of the work that the call launched.
    pub fn work(&self) -> Range<usize> {
        self.work.start as usize..self.work.end as usize
    }

    /// The position of the work that the call returns only after.
    pub fn awaited(&self) -> Option<usize> {
        self.awaited.map(|awaited| awaited.work as usize)
    }

    /// The time that the call took, apart from waiting for the GPU.
    pub fn own_ns(&self) -> u64 {
        self.lead_ns.saturating_add_signed(self.tail_ns.max(0))
    }

    /// Whether the thread makes its first call here, after other threads have made theirs.
    pub fn is_of_new_thread(&self) -> bool {
        self.previous.is_none() && self.follows.is_some()
    }
}

/// What a call waited for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Awaited {
    /// The work that ended last.
    pub work: u32,
    /// Whether the call waits for all earlier work, whichever ends last.
    pub is_everything: bool,
}

/// A kernel, copy, memset or graph.
#[derive(Clone, Debug)]
pub struct GpuWork {
    pub span: Span,
    pub name: NameId,
    pub stack: Option<StackId>,
    pub kind: Kind,
    /// A kernel's shape, or a copy's route.
    pub op: u32,
    /// The size of a copy or memset, or the graph of a kernel.
    pub value: i64,
    pub device: DeviceId,
    pub stream: StreamId,
    pub communicates: bool,
    pub(super) call: Option<u32>,
    /// The work before it in its stream or its graph.
    pub(super) previous: Option<u32>,
    /// How long after its call has issued it, and after `previous` has ended, it can start.
    pub(super) launch_delay_ns: i64,
    pub(super) queue_delay_ns: i64,
    /// How long it then still waits, for a host function or for a copy to be staged.
    pub(super) held_ns: u64,
    pub(super) started_by: Edge,
}

impl GpuWork {
    /// The position of the call that launched the work, if that is in the excerpt.
    pub fn call(&self) -> Option<usize> {
        self.call.map(|call| call as usize)
    }

    /// Whether the work could have started sooner, had it been launched sooner.
    pub fn waited_for_launch(&self) -> bool {
        self.started_by == Edge::Launch
    }

    /// Whether the work is a node of a graph.
    pub fn is_in_graph(&self) -> bool {
        self.kind == Kind::Kernel && self.value > 0
    }
}

/// Which of the things that work depends on came last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edge {
    /// None of them is in the excerpt.
    Unknown,
    Launch,
    Previous,
    /// This work of another stream.
    Other(u32),
}

/// Something outside its own stream that work, or a synchronising call, had to wait for.
#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    pub waiter: Waiter,
    pub on: DependsOn,
    /// The position of the call that told the stream to wait, if there is one.
    pub told_by: Option<usize>,
    /// The time for which this alone held the waiter back. It is empty if the waiter was not ready
    /// before.
    pub wait: Span,
    /// How long after the other work's end the waiter can start.
    pub(super) delay_ns: i64,
}

/// The position of what a [`Dependency`] holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Work(usize),
    Call(usize),
}

/// What a [`Dependency`] is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DependsOn {
    /// The work at this position, after which another stream recorded an event.
    Event(usize),
    /// The work at this position, of another stream. No record says so, but the waiter was ready
    /// long before and started as that ended.
    Inferred(usize),
    /// A function that the stream runs on the host, or something else outside the GPU.
    HostFunction,
}

impl DependsOn {
    /// The position of the other stream's work.
    pub fn work(self) -> Option<usize> {
        match self {
            DependsOn::Event(work) | DependsOn::Inferred(work) => Some(work),
            DependsOn::HostFunction => None,
        }
    }
}

/// What samples found in the host code before a call.
#[derive(Clone, Copy, Debug)]
pub struct Sampled {
    /// The position of the call.
    pub call: usize,
    /// Its time is that of the samples' periods.
    pub share: IdleShare,
}

/// One process in one span of time. Each list is in an order in which nothing depends on what comes
/// later.
pub struct Excerpt {
    pub process: ProcessId,
    pub span: Span,
    /// How many times its own length the excerpt stands for, if it is part of a sample.
    pub weight: f64,
    pub calls: Vec<HostCall>,
    pub work: Vec<GpuWork>,
    /// Those of work come in the order of the work, and then those of calls.
    pub dependencies: Vec<Dependency>,
    /// In the order of the calls.
    pub samples: Vec<Sampled>,
    pub(super) ends: Ends,
    /// The union of the work.
    pub(super) busy: Vec<Span>,
}

impl Excerpt {
    /// The time in `span` in which the process had no work running.
    pub fn idle_ns(&self, span: Span) -> u64 {
        let mut idle_ns = 0;
        span.split(&self.busy, |part, is_busy| {
            if !is_busy {
                idle_ns += part.duration();
            }
        });
        idle_ns
    }

    /// When a call handed its work to the GPU.
    pub(super) fn issued(&self, call: &HostCall) -> u64 {
        let room_at = call
            .room
            .map_or(0, |room| self.work[room as usize].span.end);
        call.span.start.max(room_at) + call.lead_ns
    }

    /// The end of the last work.
    pub fn end(&self) -> u64 {
        self.busy.last().map_or(self.span.start, |busy| busy.end)
    }

    /// The row of the timeline that shows some work.
    pub fn lane_of(&self, work: &GpuWork) -> Lane {
        Lane::Stream {
            device: work.device,
            process: self.process,
            stream: work.stream,
        }
    }
}

/// When a piece of work ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub time: u64,
    pub work: u32,
}

/// The ends of all work, in order.
pub(super) struct Ends(Vec<End>);

impl Ends {
    /// The latest work that was launched early enough is looked for among this many.
    const MAX_SEARCHED: usize = 64;

    pub fn new(work: &[GpuWork]) -> Self {
        let ends = (0..).zip(work).map(|(position, work)| End {
            time: work.span.end,
            work: position,
        });
        let mut ends: Vec<End> = ends.collect();
        ends.sort();
        Ends(ends)
    }

    /// How much work had ended by `time`.
    pub fn count_by(&self, time: u64) -> usize {
        self.0.partition_point(|end| end.time <= time)
    }

    /// Of the work before position `limit`, that which ended last by `time`.
    pub fn latest_by(&self, time: u64, limit: u32) -> Option<End> {
        let ended = self.0[..self.count_by(time)].iter().rev();
        let mut candidates = ended.take(Self::MAX_SEARCHED);
        candidates.find(|end| end.work < limit).copied()
    }

    /// Like [`latest_by`](Self::latest_by), if all the work before `limit` has ended by then.
    pub fn last_of_all_by(&self, time: u64, limit: u32) -> Option<End> {
        let last = self.latest_by(time, limit)?;
        (self.count_by(last.time) >= limit as usize).then_some(last)
    }

    /// The first few ends after `time`.
    pub fn after(&self, time: u64) -> impl Iterator<Item = &End> {
        self.0[self.count_by(time)..]
            .iter()
            .take(Self::MAX_SEARCHED)
    }
}

/// The time from `from` to `to`, which is negative if `to` is earlier.
pub(super) fn between(from: u64, to: u64) -> i64 {
    to.wrapping_sub(from) as i64
}
