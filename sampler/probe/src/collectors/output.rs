//! Builds a message of events, with the names, shapes and stacks that they refer to.
//!
//! A process has one series of ids, and so one of these, which collectors lock for a whole message.

use rustc_hash::FxHashMap;
use wire::frame::Body;
use wire::record::Shape;
use wire::stack::SharedStack;
use wire::{Batch, Catalog, DefinitionId, Event, Overrides};

use crate::outbox::{Backlog, EventBlock, Message, Outbox};

type Block = EventBlock<{ 48 << 10 }, 0, { 8 << 10 }, { 8 << 10 }>;

const MAX_REMEMBERED_STACKS: usize = 2048;

/// The fields by which a kernel's event says how it was launched.
pub struct KernelShape {
    pub id: DefinitionId,
    pub overrides: u32,
}

#[derive(Default)]
pub struct Output {
    /// The definitions that the sampler has been sent.
    catalog: Catalog,
    /// The ids of recent stacks, by their address. Holding a stack keeps its address
    /// from going to another.
    stacks: FxHashMap<usize, (SharedStack, DefinitionId)>,
    block: Box<Block>,
    /// The overrides that the kernels of the current buffer refer to. It holds no events.
    overrides: Batch,
    message: Message,
    /// How full the outbox was as the current buffer arrived.
    backlog: Backlog,
}

impl Output {
    /// Has every name and shape defined anew. Ids from before must not be used any more.
    pub fn forget_definitions(&mut self) {
        self.catalog.clear();
        self.stacks.clear();
    }

    /// Starts a message. Ids from earlier messages must not be used any more.
    pub fn begin_message(&mut self, outbox: &Outbox) {
        if self.catalog.make_room() || self.stacks.len() > MAX_REMEMBERED_STACKS {
            self.stacks.clear();
        }
        self.overrides = Batch::default();
        self.backlog = outbox.backlog();
    }

    /// The id of a name, which is defined if it is new.
    pub fn name(&mut self, text: &str) -> DefinitionId {
        self.catalog
            .name(text, |definition| self.message.add(&definition))
    }

    /// The id of a stack, which is defined if it is new.
    #[inline]
    pub fn stack(&mut self, stack: &SharedStack) -> DefinitionId {
        let known = self.stacks.entry(stack.as_ptr().addr()).or_insert_with(|| {
            let id = self
                .catalog
                .stack(stack, |record| self.message.add(&record));
            (stack.clone(), id)
        });
        known.1
    }

    /// The id of a kernel's shape, which is defined if it is new.
    #[inline]
    pub fn shape(&mut self, shape: Shape) -> KernelShape {
        let launch = self
            .catalog
            .launch(shape, |definition| self.message.add(&definition));
        KernelShape {
            id: launch.id,
            overrides: self.overrides.add_overrides(&launch.overrides),
        }
    }

    /// Adds an event with valid times, or counts it if the outbox no longer admits its kind.
    #[inline]
    pub fn push(&mut self, event: &Event) {
        if !self.backlog.admits(event.kind) {
            self.message.leave_out(event);
            return;
        }
        let overrides = self
            .overrides
            .overrides_of(event)
            .unwrap_or(&Overrides::NONE);
        while !self.block.push_with_overrides(event, overrides) {
            self.message.take_events(&mut self.block);
        }
    }

    /// Adds a record that cannot be repeated, behind the definitions that it refers to.
    pub fn add_unrepeatable(&mut self, record: &impl Body) {
        self.message.add_unrepeatable(record);
    }

    pub fn send(&mut self, outbox: &Outbox) {
        self.message.take_events(&mut self.block);
        if !outbox.try_send(std::mem::take(&mut self.message)) {
            // The message's definitions were dropped with it.
            self.forget_definitions();
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::{Kind, Record};

    use super::*;

    /// Sends the message for a buffer with one launch.
    fn send_launch(output: &mut Output, outbox: &Outbox) {
        output.begin_message(outbox);
        let call = output.name("cuLaunchKernel");
        let name = output.name("kernel");
        let shape = output.shape(Shape {
            name,
            ..Shape::default()
        });
        output.push(&Event {
            kind: Kind::Call,
            op: call.0,
            ..Event::default()
        });
        output.push(&Event {
            kind: Kind::Kernel,
            op: shape.id.0,
            ..Event::default()
        });
        output.send(outbox);
    }

    #[test]
    fn a_kernel_is_kept_when_there_is_no_more_room_for_its_call() {
        const BACKLOG: usize = 25 << 20;
        let outbox = Outbox::opened();
        outbox.fill(BACKLOG);
        send_launch(&mut Output::default(), outbox);
        outbox.consume(BACKLOG);

        let sent = outbox.take_sent();
        assert_eq!(sent.events.len(), 1);
        assert_eq!(sent.of_kind(Kind::Kernel).len(), 1);
        assert_eq!(sent.lost_events(), 1);
    }

    #[test]
    fn definitions_that_were_dropped_are_sent_again() {
        const BACKLOG: usize = 29 << 20;
        let outbox = Outbox::opened();
        let mut output = Output::default();
        outbox.fill(BACKLOG);
        send_launch(&mut output, outbox);
        outbox.consume(BACKLOG);
        send_launch(&mut output, outbox);

        let sent = outbox.take_sent();
        assert_eq!(sent.events.len(), 2);
        assert_eq!(sent.lost_events(), 2);
        let definitions = sent
            .records
            .iter()
            .filter(|record| matches!(record, Record::Name(_) | Record::Shape(_)));
        assert_eq!(definitions.count(), 3);
    }
}
