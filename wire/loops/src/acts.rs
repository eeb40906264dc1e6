//! What a program does to its GPU, in the order in which it does it: it launches work, and waits.

use serde::{Deserialize, Serialize};
use wire::codes::{Direction, Route};
use wire::measure::Span;
use wire::{DeviceId, Event, Kind, ProcessId, ThreadId};

use crate::names::{NameId, StackId};

/// The thread of work whose launch call is not in the trace.
pub const UNKNOWN_THREAD: ThreadId = ThreadId(0);

/// A process's use of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub process: ProcessId,
    pub device: DeviceId,
}

/// What an act does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Deed {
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
    /// The deed of GPU work with this name, and these fields of its event.
    #[inline]
    pub fn of_work(name: NameId, kind: Kind, op: u32, value: i64) -> Deed {
        if matches!(kind, Kind::Kernel | Kind::Graph) {
            if value == 0 || value == Event::MEASURED {
                Deed::Kernel(name)
            } else {
                Deed::Graph(value as u32)
            }
        } else if kind == Kind::Copy && Route::from_op(op).direction == Direction::HOST_TO_DEVICE {
            Deed::Upload(name)
        } else {
            Deed::Transfer(name)
        }
    }

    /// Whether the deed runs code on the GPU.
    pub fn computes(self) -> bool {
        matches!(self, Deed::Kernel(_) | Deed::Graph(_))
    }
}

/// What makes two acts the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Symbol {
    pub deed: Deed,
    /// The stack of the call, where acts are told apart in detail.
    pub stack: Option<StackId>,
    /// The number of a kernel's launch shape in that case, and otherwise 0.
    pub shape: u32,
}

/// One launch with all its work, or one wait.
#[derive(Clone, Copy, Debug)]
pub struct Act {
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
    /// The act of a call that waited for the GPU, and returned at `end`.
    #[inline]
    pub fn wait(end: u64, thread: ThreadId, correlation: u32, stack: Option<StackId>) -> Act {
        Act {
            time: end,
            work: Span::new(end, end),
            deed: Deed::Wait,
            thread,
            correlation,
            stack,
            shape: 0,
        }
    }

    #[inline]
    pub(crate) fn symbol(&self, is_detailed: bool) -> Symbol {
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

/// Sorts acts, and makes one of those that share a call and of waits that follow each other.
pub fn put_in_order(acts: &mut Vec<Act>) {
    // The acts are a few ordered runs, which the stable sort only merges.
    acts.sort_by_key(|act| act.time);
    acts.dedup_by(|next, kept| {
        let are_waits = kept.deed == Deed::Wait && next.deed == Deed::Wait;
        (are_waits && kept.thread == next.thread) || kept.absorb(next)
    });
}
