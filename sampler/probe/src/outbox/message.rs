//! Frames that are sent or dropped together, and what would be lost with them.

use wire::block::RowBlock;
use wire::codes::HoleCause;
use wire::frame::Body;
use wire::measure::Losses;
use wire::record::Hole;
use wire::{Event, Overrides, ProcessId};

use super::limits::backlog_limit;

/// A block of events that is being filled. The sizes are those of [`RowBlock`], and each way
/// to push returns `false` if the block is full.
///
/// Events get into a [`Message`] only through such a block, so none can be dropped uncounted.
pub struct EventBlock<
    const ROWS: usize,
    const LABELS: usize = 0,
    const OVERRIDES: usize = 0,
    const STACKS: usize = 0,
> {
    rows: RowBlock<ROWS, LABELS, OVERRIDES, STACKS>,
    /// The highest backlog limit among the block's events.
    backlog_limit: usize,
}

impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize, const STACKS: usize> Default
    for EventBlock<ROWS, LABELS, OVERRIDES, STACKS>
{
    fn default() -> Self {
        EventBlock {
            rows: RowBlock::new(ProcessId::NODE),
            backlog_limit: 0,
        }
    }
}

impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize, const STACKS: usize>
    EventBlock<ROWS, LABELS, OVERRIDES, STACKS>
{
    #[must_use]
    pub fn push(&mut self, event: &Event) -> bool {
        self.push_with_overrides(event, &Overrides::NONE)
    }

    #[must_use]
    pub fn push_with_overrides(&mut self, event: &Event, overrides: &Overrides) -> bool {
        self.backlog_limit = self.backlog_limit.max(backlog_limit(event.kind));
        self.rows.push_with_overrides(event, overrides)
    }

    #[must_use]
    pub fn push_labelled(&mut self, event: &Event, domain: &str, text: &str) -> bool {
        self.backlog_limit = self.backlog_limit.max(backlog_limit(event.kind));
        self.rows.push_labelled(event, domain, text)
    }
}

/// Whole frames that are sent or dropped together.
#[derive(Default)]
pub struct Message {
    pub(super) bytes: Vec<u8>,
    /// The holes that take the message's place if it is dropped.
    pub(super) contents: Losses,
    /// The hole for events that were left out of the message, whether or not it is dropped.
    pub(super) left_out: Option<Hole>,
    /// The highest backlog limit among the message's events, if it has any.
    pub(super) backlog_limit: Option<usize>,
}

impl Message {
    /// A message of one record.
    pub fn of(record: &impl Body) -> Self {
        let mut message = Message::default();
        message.add(record);
        message
    }

    /// The size of the message's frames in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record. It leaves no hole, so if the message is dropped, its sender must repeat it.
    pub fn add(&mut self, record: &impl Body) {
        // The socket is reliable and carries one recording, so the envelope's numbers are left at
        // 0. Nothing that the probe writes comes near the size limit, the only possible failure.
        let _ = wire::frame::append(0, 0, record, &mut self.bytes);
    }

    /// Adds a record that its sender cannot repeat. The message may then take the room beyond the
    /// limits of all events, so such records must be few while the outbox is crowded.
    pub fn add_unrepeatable(&mut self, record: &impl Body) {
        self.add(record);
        self.backlog_limit = Some(usize::MAX);
    }

    /// Adds a hole, in such a way that it is not lost with the message.
    pub fn add_hole(&mut self, hole: Hole) {
        self.add(&hole);
        self.contents.add(hole);
    }

    /// Whether [`take_events`](Self::take_events) would allocate nothing.
    pub fn has_room_for<const ROWS: usize, const LABELS: usize>(
        &self,
        block: &EventBlock<ROWS, LABELS>,
    ) -> bool {
        // A message that has had events before has room for their hole.
        self.bytes.capacity() - self.bytes.len() >= wire::frame::capacity_for(&block.rows)
    }

    /// Moves the events of `block` into the message.
    pub fn take_events<
        const ROWS: usize,
        const LABELS: usize,
        const OVERRIDES: usize,
        const STACKS: usize,
    >(
        &mut self,
        block: &mut EventBlock<ROWS, LABELS, OVERRIDES, STACKS>,
    ) {
        let summary = *block.rows.summary();
        let block_limit = std::mem::take(&mut block.backlog_limit);
        if summary.events == 0 {
            return;
        }
        self.add(&block.rows);
        self.contents.add(queue_hole(
            summary.first_ns,
            summary.last_ns,
            summary.events.into(),
        ));
        self.backlog_limit = self.backlog_limit.max(Some(block_limit));
        block.rows.clear();
    }

    /// Counts an event as dropped, because the outbox no longer admits its kind.
    pub fn leave_out(&mut self, event: &Event) {
        self.add_left_out(queue_hole(event.start, event.end, 1));
    }

    /// Moves all of `other` to the end. That keeps its memory.
    pub fn append(&mut self, other: &mut Message) {
        self.bytes.append(&mut other.bytes);
        for hole in other.contents.drain() {
            self.contents.add(hole);
        }
        if let Some(hole) = other.left_out.take() {
            self.add_left_out(hole);
        }
        self.backlog_limit = self.backlog_limit.max(other.backlog_limit.take());
    }

    fn add_left_out(&mut self, hole: Hole) {
        self.left_out = Some(self.left_out.map_or(hole, |earlier| earlier.joined(hole)));
    }
}

/// The hole for events that the outbox had no room for. It has one cause for all classes, since the
/// causes of [`DropClass`](wire::kinds::DropClass) blame a link and do not count as lost.
fn queue_hole(start_ns: u64, end_ns: u64, events: u64) -> Hole {
    Hole {
        process: ProcessId::NODE,
        start_ns,
        end_ns,
        cause: HoleCause::PROBE_QUEUE,
        events,
    }
}
