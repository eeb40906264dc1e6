//! Events with their names resolved.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wire::measure::Span;
use wire::stack::HostActivity;
use wire::{DefinitionId, DeviceId, Event, Kind, Label, ProcessId, StreamId, ThreadId};

use crate::ids::{NameId, StackAndFlags, StackId, ThreadKey};

/// An event of any kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub process: ProcessId,
    /// The event as it was recorded, except that the `op` of a kernel is the number that
    /// [`View::shape`](crate::View::shape) takes, and that `stack` is the number of
    /// [`stack`](Self::stack).
    pub event: Event,
    pub name: NameId,
    /// The text of a range or mark, whose name may stand for many texts.
    #[serde(with = "crate::shared::optional")]
    pub label: Option<Arc<Label>>,
}

impl Item {
    /// The time from the event's start to its end.
    pub fn span(&self) -> Span {
        Span::new(self.event.start, self.event.end)
    }

    /// The stack of a call or a host sample. That of GPU work is its own, or else its launch
    /// call's. [`Names::stack`](crate::Names::stack) gives its entries.
    pub fn stack(&self) -> Option<StackId> {
        StackId::from_word(self.event.stack.0)
    }

    /// What the thread was doing, if the event is a host sample. Such an event is named after the
    /// function of its location, and its `value` is the number of samples.
    pub fn activity(&self) -> Option<HostActivity> {
        (self.event.kind == Kind::HostSample).then(|| HostActivity::from_op(self.event.op))
    }

    /// Whether the event is a range, ended or not.
    pub fn is_range(&self) -> bool {
        matches!(self.event.kind, Kind::Range | Kind::OpenRange)
    }

    /// A sort key by start, in which no two different events tie.
    pub fn order(&self) -> impl Ord + Copy + use<> {
        let Event {
            start,
            end,
            kind,
            lane,
            correlation,
            device,
            value,
            ..
        } = self.event;
        (
            start,
            Reverse(end),
            kind,
            self.process,
            device,
            lane,
            correlation,
            value,
            self.name,
        )
    }

    /// The event's thread, for a kind whose lane is one.
    pub(crate) fn thread(&self) -> ThreadKey {
        ThreadKey {
            process: self.process,
            thread: self.event.thread(),
        }
    }
}

/// The call that launched some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub span: Span,
    pub thread: ThreadId,
}

/// A call that may have launched work, with the stack that it passes on.
#[derive(Clone, Copy)]
pub(crate) struct LaunchCall {
    pub launch: Launch,
    pub stack: Option<StackId>,
}

/// A kernel, copy, memset or graph, in the compact form that the inner loops use.
///
/// The type is here and not in its track because the store keeps one for each block and device.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
    packed: StackAndFlags,
}

// A stack must not make work any larger, as the limit of a slice is stated in kernels.
const _: () = assert!(size_of::<Work>() <= 72);

impl Work {
    const HAS_LAUNCH: u8 = 1;
    const COMMUNICATES: u8 = 2;
    const IS_HELD_BACK: u8 = 4;

    /// Work whose launch call is not known yet.
    #[inline]
    pub fn new(process: ProcessId, event: &Event, name: NameId, communicates: bool) -> Self {
        let mut packed = StackAndFlags::default();
        packed.set_if(Self::COMMUNICATES, communicates);
        Work {
            span: Span::new(event.start, event.end),
            launch_span: Span::default(),
            value: event.value,
            op: event.op,
            name,
            stream: event.stream(),
            correlation: event.correlation,
            launch_thread: ThreadId(0),
            process,
            device: event.device,
            kind: event.kind,
            packed,
        }
    }

    /// The call that launched the work, if it has been found.
    #[inline]
    pub fn launch(&self) -> Option<Launch> {
        if self.packed.has(Self::HAS_LAUNCH) {
            Some(Launch {
                span: self.launch_span,
                thread: self.launch_thread,
            })
        } else {
            None
        }
    }

    #[inline]
    pub fn set_launch(&mut self, call: LaunchCall) {
        self.packed.set_if(Self::HAS_LAUNCH, true);
        self.launch_span = call.launch.span;
        self.launch_thread = call.launch.thread;
        self.default_stack_to(call.stack);
    }

    /// The work's own stack, or else that of its launch call.
    #[inline]
    pub fn stack(&self) -> Option<StackId> {
        self.packed.stack()
    }

    /// Gives the work a stack, unless it has one.
    #[inline]
    pub fn default_stack_to(&mut self, stack: Option<StackId>) {
        self.packed.default_to(stack);
    }

    /// Whether the work is a collective kernel.
    #[inline]
    pub fn communicates(&self) -> bool {
        self.packed.has(Self::COMMUNICATES)
    }

    /// Whether the work's stream had just been told to wait for something outside the GPU.
    #[inline]
    pub fn is_held_back(&self) -> bool {
        self.packed.has(Self::IS_HELD_BACK)
    }

    #[inline]
    pub fn hold_back_if(&mut self, is_held_back: bool) {
        self.packed.set_if(Self::IS_HELD_BACK, is_held_back);
    }

    /// Whether the work runs code, which a copy or a memset does not.
    #[inline]
    pub fn is_kernel_or_graph(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Graph)
    }

    /// Orders work by start. Of work that starts together, the first is the one that ends the gap.
    #[inline]
    pub fn order(&self, other: &Work) -> Ordering {
        self.span
            .start
            .cmp(&other.span.start)
            .then_with(|| self.tie_breaker().cmp(&other.tie_breaker()))
    }

    #[inline]
    fn tie_breaker(&self) -> impl Ord + use<> {
        (self.span.end, self.process, self.stream, self.correlation)
    }

    /// The work as an event of any kind.
    pub fn item(&self) -> Item {
        let event = Event {
            start: self.span.start,
            end: self.span.end,
            value: self.value,
            op: self.op,
            lane: self.stream.0,
            correlation: self.correlation,
            device: self.device,
            kind: self.kind,
            overrides: 0,
            stack: DefinitionId(StackId::to_word(self.stack())),
        };
        Item {
            process: self.process,
            event,
            name: self.name,
            label: None,
        }
    }
}
