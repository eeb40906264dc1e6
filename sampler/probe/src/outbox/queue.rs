//! The bytes that have not been sent, and the holes that wait for room among them.

use std::collections::VecDeque;
use std::sync::Arc;

use wire::measure::Losses;
use wire::probe::spool::{Field, QUEUE_BYTES};
use wire::record::Hole;

use super::limits::MAX_BACKLOG_BYTES;
use super::message::Message;
use crate::spool::{Ring, Spool};

/// The space that is kept for holes and for the records that must not be dropped.
const RESERVED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Queue {
    store: Store,
    /// The holes for what has been dropped since the last message got in.
    pending_holes: Losses,
    /// How many events those holes count.
    pending_events: u64,
}

enum Store {
    /// The process's own memory, used until there is a spool and where none can be made.
    Private(VecDeque<u8>),
    Shared(Ring),
}

impl Default for Store {
    fn default() -> Self {
        Store::Private(VecDeque::new())
    }
}

impl Queue {
    /// How many bytes are waiting.
    pub fn backlog(&self) -> usize {
        match &self.store {
            Store::Private(bytes) => bytes.len(),
            Store::Shared(ring) => ring.len(),
        }
    }

    /// Queues a message if there is room, and says whether there was. What is dropped leaves a
    /// hole.
    pub fn try_push(&mut self, mut message: Message) -> bool {
        if let Some(hole) = message.left_out {
            self.add_pending_hole(hole);
        }
        if message.bytes.is_empty() {
            return true;
        }

        let limit = message.backlog_limit.unwrap_or(MAX_BACKLOG_BYTES);
        let has_room = self.backlog() < limit
            && self.backlog() + message.size() <= QUEUE_BYTES - RESERVED_BYTES;
        if has_room {
            self.push(&message);
        } else {
            for hole in message.contents.take() {
                self.add_pending_hole(hole);
            }
        }
        has_room
    }

    /// Queues a message behind the pending holes. A hole must go ahead of everything later, above
    /// all of the checkpoint that would call its span complete.
    pub fn push(&mut self, message: &Message) {
        for hole in self.pending_holes.take() {
            self.push_bytes(&Message::of(&hole).bytes);
        }
        self.set_pending_events(0);
        self.push_bytes(&message.bytes);
    }

    /// The oldest bytes, as far as they lie in one piece.
    pub fn front(&mut self) -> &[u8] {
        match &mut self.store {
            Store::Private(bytes) => bytes.as_slices().0,
            Store::Shared(ring) => ring.front(),
        }
    }

    /// Forgets the oldest bytes, once they have been sent.
    pub fn consume(&mut self, length: usize) {
        match &mut self.store {
            Store::Private(bytes) => drop(bytes.drain(..length)),
            Store::Shared(ring) => ring.consume(length),
        }
    }

    pub fn move_to(&mut self, mut ring: Ring) {
        if let Store::Private(bytes) = &mut self.store {
            ring.push(bytes.make_contiguous());
            self.store = Store::Shared(ring);
        }
    }

    pub fn spool(&self) -> Option<&Arc<Spool>> {
        match &self.store {
            Store::Private(_) => None,
            Store::Shared(ring) => Some(&ring.spool),
        }
    }

    fn push_bytes(&mut self, new: &[u8]) {
        if self.backlog() + new.len() > QUEUE_BYTES {
            return;
        }
        match &mut self.store {
            Store::Private(bytes) => bytes.extend(new),
            Store::Shared(ring) => ring.push(new),
        }
    }

    fn add_pending_hole(&mut self, hole: Hole) {
        self.set_pending_events(self.pending_events + hole.events);
        self.pending_holes.add(hole);
    }

    /// The spool has the count too, in case the process ends before there is room for the holes.
    fn set_pending_events(&mut self, events: u64) {
        self.pending_events = events;
        if let Some(spool) = self.spool() {
            spool.set(Field::LostEvents, events);
        }
    }
}
