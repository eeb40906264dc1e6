//! What a program does to its GPU, in the order in which it does it: it launches work, and waits.

use wire::codes::{Direction, Route};
use wire::measure::Span;
use wire::{Event, Kind, ThreadId};

use super::evidence::Owner;
use crate::ids::{NameId, StackId};
use crate::item::Work;
use crate::slice::Slice;

/// The thread of work whose launch call is not in the trace.
const UNKNOWN_THREAD: ThreadId = ThreadId(0);

/// What an act does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Deed {
    Kernel(NameId),
    /// A launch of the graph whose id has these lowest bits.
    Graph(u32),
    /// A copy from the host, which is how a step gets its input.
    Upload(NameId),
    /// Any other copy, or a memset.
    Transfer(NameId),
    Wait,
}

impl Deed {
    #[inline]
    fn of(work: &Work) -> Deed {
        if work.is_kernel_or_graph() {
            if work.value == 0 || work.value == Event::MEASURED {
                Deed::Kernel(work.name)
            } else {
                Deed::Graph(work.value as u32)
            }
        } else if work.kind == Kind::Copy
            && Route::from_op(work.op).direction == Direction::HOST_TO_DEVICE
        {
            Deed::Upload(work.name)
        } else {
            Deed::Transfer(work.name)
        }
    }

    /// Whether the deed runs code on the GPU.
    pub fn computes(self) -> bool {
        matches!(self, Deed::Kernel(_) | Deed::Graph(_))
    }
}

/// What makes two acts the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Symbol {
    pub deed: Deed,
    /// The stack of the call, where acts are told apart in detail.
    pub stack: Option<StackId>,
    /// The number of a kernel's launch shape in that case, and otherwise 0.
    pub shape: u32,
}

/// One launch with all its work, or one wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Act {
    /// When the launch call began, or when the wait ended.
    pub time: u64,
    /// When the work ran. A wait has an empty span at its end.
    pub work: Span,
    pub deed: Deed,
    pub thread: ThreadId,
    pub correlation: u32,
    pub stack: Option<StackId>,
    /// The number of a kernel's launch shape, or 0 for any other deed.
    pub shape: u32,
}

impl Act {
    #[inline]
    fn of(work: &Work) -> Act {
        let launch = work.launch();
        let deed = Deed::of(work);
        Act {
            time: launch.map_or(work.span.start, |launch| launch.span.start),
            work: work.span,
            deed,
            thread: launch.map_or(UNKNOWN_THREAD, |launch| launch.thread),
            correlation: work.correlation,
            stack: work.stack(),
            shape: if matches!(deed, Deed::Kernel(_)) {
                work.op
            } else {
                0
            },
        }
    }

    #[inline]
    pub fn symbol(&self, is_detailed: bool) -> Symbol {
        Symbol {
            deed: self.deed,
            stack: self.stack.filter(|_| is_detailed),
            shape: if is_detailed { self.shape } else { 0 },
        }
    }

    /// Takes in `next` if one call launched both, as it does the nodes of a graph.
    #[inline]
    fn absorb(&mut self, next: &Act) -> bool {
        if self.correlation != next.correlation
            || self.thread != next.thread
            || self.deed == Deed::Wait
            || next.deed == Deed::Wait
        {
            return false;
        }
        let is_graph = matches!(next.deed, Deed::Graph(_));
        if self.time != next.time && !(is_graph && self.thread == UNKNOWN_THREAD) {
            return false;
        }
        if is_graph {
            self.deed = next.deed;
            self.shape = 0;
        }
        self.work = self.work.hull(next.work);
        true
    }
}

/// The owner's launches whose work starts in the slice, and its waits that end there, in order.
pub(super) fn of_slice(slice: &Slice, owner: Owner) -> Vec<Act> {
    let all_work = slice.tracks.work.on(owner.device);
    let mut acts = Vec::with_capacity(all_work.len());
    for work in all_work {
        if work.process == owner.process && work.span.start >= slice.span.start {
            acts.push(Act::of(work));
        }
    }

    let threads = slice.tracks.calls.threads.iter();
    for (key, calls) in threads.filter(|(key, _)| key.process == owner.process) {
        for call in calls.iter().filter(|call| call.waits()) {
            if slice.span.contains(call.span.end) {
                acts.push(Act {
                    time: call.span.end,
                    work: Span::new(call.span.end, call.span.end),
                    deed: Deed::Wait,
                    thread: key.thread,
                    correlation: call.correlation,
                    stack: call.stack(),
                    shape: 0,
                });
            }
        }
    }
    put_in_order(&mut acts);
    acts
}

/// Sorts acts, and makes one of those that share a call and of waits that follow each other.
pub(super) fn put_in_order(acts: &mut Vec<Act>) {
    // The acts are a few ordered runs, which the stable sort only merges.
    acts.sort_by_key(|act| act.time);
    acts.dedup_by(|next, kept| {
        let are_waits = kept.deed == Deed::Wait && next.deed == Deed::Wait;
        (are_waits && kept.thread == next.thread) || kept.absorb(next)
    });
}
