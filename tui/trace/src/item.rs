//! Events with their names resolved.

use std::sync::Arc;

use wire::codes::{CallClass, Direction, Memory, Route};
use wire::measure::Span;
use wire::{DeviceId, ProcessId, StreamId, ThreadId};
use wire::{Event, Kind, Label};

use crate::NameId;

/// An event of any kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub process: ProcessId,
    /// As it was recorded, except that the `op` of a kernel is the number that
    /// [`View::shape`](crate::View::shape) takes.
    pub event: Event,
    pub name: NameId,
    /// The text of a range or mark, whose name may stand for many texts.
    pub label: Option<Arc<Label>>,
}

impl Item {
    pub fn span(&self) -> Span {
        Span::new(self.event.start, self.event.end)
    }

    pub fn is_range(&self) -> bool {
        matches!(self.event.kind, Kind::Range | Kind::OpenRange)
    }

    /// An order in which no two different events tie.
    pub fn order(&self) -> impl Ord + Copy + use<> {
        let Event { start, end, kind, lane, correlation, device, value, .. } = self.event;
        (start, std::cmp::Reverse(end), kind, self.process, device, lane, correlation, value, self.name)
    }
}

/// The call that launched some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub span: Span,
    pub thread: ThreadId,
}

/// A kernel, copy, memset or graph, in the form that the inner loops want.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub span: Span,
    launch_span: Span,
    pub value: i64,
    pub op: u32,
    pub name: NameId,
    pub stream: StreamId,
    pub correlation: u32,
    launch_thread: ThreadId,
    pub process: ProcessId,
    pub device: DeviceId,
    pub kind: Kind,
    launched: bool,
    pub communicates: bool,
    /// Its stream had just been told to wait for something outside the GPU.
    pub is_held_back: bool,
}

impl Work {
    #[inline]
    pub fn new(process: ProcessId, event: &Event, name: NameId, communicates: bool) -> Self {
        let &Event { start, end, value, op, lane, correlation, device, kind, .. } = event;
        Work {
            span: Span::new(start, end),
            launch_span: Span::default(),
            value,
            op,
            name,
            stream: StreamId(lane),
            correlation,
            launch_thread: ThreadId(0),
            process,
            device,
            kind,
            launched: false,
            communicates,
            is_held_back: false,
        }
    }

    #[inline]
    pub fn launch(&self) -> Option<Launch> {
        self.launched.then_some(Launch { span: self.launch_span, thread: self.launch_thread })
    }

    #[inline]
    pub fn set_launch(&mut self, launch: Launch) {
        (self.launched, self.launch_span, self.launch_thread) = (true, launch.span, launch.thread);
    }

    /// Whether `call` launched this as a copy that it then had to wait for.
    #[inline]
    pub fn holds_up(&self, call: &Call) -> bool {
        let route = Route::from_op(self.op);
        let involves_host = !matches!(route.direction, Direction::DEVICE_TO_DEVICE | Direction::PEER_TO_PEER);
        self.kind == Kind::Copy
            && self.is_launched_by(call)
            && (call.blocks && involves_host || route.destination == Memory::PAGEABLE)
    }

    #[inline]
    pub fn is_launched_by(&self, call: &Call) -> bool {
        self.launched && (self.correlation, self.launch_span) == (call.correlation, call.span)
    }

    /// Of work that starts together, the first in this order is the one that ends the gap.
    #[inline]
    pub fn order(&self, other: &Work) -> std::cmp::Ordering {
        let rest = |work: &Work| (work.span.end, work.process, work.stream, work.correlation);
        self.span.start.cmp(&other.span.start).then_with(|| rest(self).cmp(&rest(other)))
    }

    pub fn item(&self) -> Item {
        let &Work { span: Span { start, end }, value, op, name, stream, correlation, process, device, kind, .. } = self;
        let event = Event { start, end, value, op, lane: stream.0, correlation, device, kind, overrides: 0 };
        Item { process, event, name, label: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub span: Span,
    pub name: NameId,
    pub correlation: u32,
    pub status: i32,
    pub class: CallClass,
    /// A copying call that is not `Async`.
    pub blocks: bool,
}

impl Call {
    pub fn item(&self, process: ProcessId, thread: ThreadId) -> Item {
        let &Call { span: Span { start, end }, name, correlation, status, .. } = self;
        let (kind, value) = (Kind::Call, status.into());
        let event = Event { start, end, value, lane: thread.0, correlation, kind, ..Event::default() };
        Item { process, event, name, label: None }
    }
}
