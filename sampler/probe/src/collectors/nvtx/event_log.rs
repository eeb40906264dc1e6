//! The events of one thread that have not been sent, and their copy in the spool's journal.

use std::sync::Arc;

use wire::Event;
use wire::probe::spool::Entry;

use super::shared::Shared;
use crate::outbox::{EventBlock, Message};
use crate::spool::Journal;
use crate::system::without_signals;

/// How many bytes of frames a thread gathers before it asks for a flush, where there is no journal
/// to keep them safe. Where there is one, its size is the limit.
const MAX_UNJOURNALED_BYTES: usize = 16 << 10;

/// A block that is small enough for each thread to have one.
type SmallBlock = EventBlock<{ 4 << 10 }, { 4 << 10 }>;

/// A thread's unsent events. It allocates only with signals blocked, so that a handler which forks
/// during a mark cannot find the allocator locked. It keeps its memory, so that this is rare.
#[derive(Default)]
pub struct EventLog {
    pub journal: Option<Arc<Journal>>,
    /// The newest events. The block is made on first use.
    block: Option<Box<SmallBlock>>,
    /// The frames of earlier events.
    frames: Message,
    /// Where an entry is encoded on its way to the journal.
    entry_buffer: Vec<u8>,
    /// Whether the call that is under way must wait for a flush before it returns, because what it recorded
    /// would not outlive the process, or takes too much room.
    pub needs_flush: bool,
}

impl EventLog {
    /// Keeps a mark or a finished range until the next flush.
    pub fn add(&mut self, shared: &Shared, event: &Event, domain: &str, text: &str) {
        let has_fitted = self
            .block
            .as_mut()
            .is_some_and(|block| block.push_labelled(event, domain, text));
        if !has_fitted {
            self.add_to_new_block(shared, event, domain, text);
        }
        self.write_journal(event, domain, text);
    }

    #[cold]
    fn add_to_new_block(&mut self, shared: &Shared, event: &Event, domain: &str, text: &str) {
        let block = self
            .block
            .get_or_insert_with(|| without_signals(Box::default));
        if self.frames.has_room_for(block) {
            self.frames.take_events(block);
        } else {
            without_signals(|| self.frames.take_events(block));
        }
        if !block.push_labelled(event, domain, text) {
            without_signals(|| {
                if let Some(mut large_block) = shared.large_block() {
                    let has_fitted = large_block.push_labelled(event, domain, text);
                    debug_assert!(has_fitted, "an empty large block has room for any label");
                    self.frames.take_events(&mut large_block);
                }
            });
        }
        self.needs_flush |= self.journal.is_none() && self.frames.size() >= MAX_UNJOURNALED_BYTES;
    }

    /// Copies an event to the journal, if there is one.
    pub fn write_journal(&mut self, event: &Event, domain: &str, text: &str) {
        let Some(journal) = &self.journal else { return };
        let max_length = Entry::MAX_OVERHEAD + domain.len() + text.len();
        if self.entry_buffer.len() < max_length {
            without_signals(|| self.entry_buffer.resize(max_length.next_power_of_two(), 0));
        }
        let length = Entry::new(event, domain, text).write(&mut self.entry_buffer);
        let is_safe = length.is_some_and(|length| journal.append(&self.entry_buffer[..length]));
        self.needs_flush |= !is_safe;
    }

    /// Moves all events into `message`.
    pub fn drain_into(&mut self, message: &mut Message) {
        message.append(&mut self.frames);
        if let Some(block) = &mut self.block {
            message.take_events(block);
        }
    }

    /// Frees the memory of a log that has been drained.
    pub fn free_memory(&mut self) {
        self.block = None;
        self.frames = Message::default();
        self.entry_buffer = Vec::new();
    }
}
