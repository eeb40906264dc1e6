//! Hands buffers out to threads, and locks all of them at once for a flush.
//!
//! Nothing here runs when a thread ends. A thread-local destructor would take the loader's lock,
//! and would run inside an `exit` from a signal handler. Instead a buffer that stays unused goes
//! back to the free list, and its thread, if it still lives, gets another with its next call.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use wildmatch::WildMatch;
use wire::ThreadId;
use wire::probe::JournalSent;

use super::shared::Shared;
use super::thread_buffer::ThreadBuffer;
use crate::outbox::Message;
use crate::spool::Journal;
use crate::system::{lock_unless, try_lock};

/// Buffers are made this many at a time.
const SLOTS_PER_CHUNK: usize = 16;

/// There is room for more buffers than the limit on open ranges lets threads keep.
const MAX_CHUNKS: usize = 2048;

/// The longest that an attempt to lock everything waits for one lock, while it holds the others.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(1);

/// A buffer with its lock, on cache lines of their own. It is never freed.
#[repr(align(128))]
pub struct Slot(pub Mutex<ThreadBuffer>);

/// The buffers of all threads.
///
/// Locks are taken in this order: the directory, buffers, those of [`Shared`], the outbox. The
/// directory is only locked with signals blocked, and by a thread that holds no buffer.
pub struct Registry {
    shared: &'static Shared,
    /// Every slot by its index, which can be looked up without a lock.
    chunks: Box<[OnceLock<&'static [Slot]>]>,
    directory: Mutex<Directory>,
}

#[derive(Default)]
pub struct Directory {
    owned: Vec<&'static Slot>,
    free: Vec<&'static Slot>,
    chunk_count: usize,
    journal: Option<Arc<Journal>>,
    watched: Option<Arc<WildMatch>>,
}

impl Registry {
    pub fn new(shared: &'static Shared) -> Self {
        Registry {
            shared,
            chunks: vec![OnceLock::new(); MAX_CHUNKS].into(),
            directory: Mutex::default(),
        }
    }

    pub fn slot(&self, index: usize) -> Option<&'static Slot> {
        let chunk = self.chunks.get(index / SLOTS_PER_CHUNK)?.get()?;
        chunk.get(index % SLOTS_PER_CHUNK)
    }

    /// Locks the directory. It gives `None` only in a forked child.
    pub fn directory(&self) -> Option<MutexGuard<'_, Directory>> {
        lock_unless(&self.directory, |_| !self.shared.process.is_current())
    }

    /// Gives `thread` an empty buffer, if there is room for one. Signals must be blocked.
    pub fn assign(&self, thread: ThreadId) -> Option<&'static Slot> {
        let mut directory = self.directory()?;
        loop {
            // A free buffer may be locked by its last owner, who is finding out that it is gone.
            for position in (0..directory.free.len()).rev() {
                let slot = directory.free[position];
                let Some(mut buffer) = try_lock(&slot.0) else {
                    continue;
                };
                buffer.owner = Some(thread);
                buffer.was_used = true;
                buffer.log.journal = directory.journal.clone();
                buffer.watched = directory.watched.clone();
                directory.free.swap_remove(position);
                directory.owned.push(slot);
                return Some(slot);
            }
            self.add_chunk(&mut directory)?;
        }
    }

    fn add_chunk(&self, directory: &mut Directory) -> Option<()> {
        let first = directory.chunk_count * SLOTS_PER_CHUNK;
        let chunk = self.chunks.get(directory.chunk_count)?.get_or_init(|| {
            let buffers =
                (first..first + SLOTS_PER_CHUNK).map(|index| ThreadBuffer::new(self.shared, index));
            Vec::from_iter(buffers.map(|buffer| Slot(Mutex::new(buffer)))).leak()
        });
        directory.chunk_count += 1;
        directory.free.extend(chunk.iter().rev());
        Some(())
    }

    /// Locks every buffer that has an owner, or none if one of them stays busy. Signals must be
    /// blocked.
    pub fn try_lock_all(&self) -> Option<AllBuffers<'_>> {
        let directory = lock_unless(&self.directory, |waited| waited > ATTEMPT_TIMEOUT)?;
        let mut buffers = Vec::with_capacity(directory.owned.len());
        for &slot in &directory.owned {
            buffers.push(lock_unless(&slot.0, |waited| waited > ATTEMPT_TIMEOUT)?);
        }
        Some(AllBuffers {
            shared: self.shared,
            buffers,
            directory,
        })
    }
}

/// Every buffer in use, locked. Threads write to the journal only under their buffers' locks, so
/// none is writing now, and the buffers hold all that the journal does.
pub struct AllBuffers<'a> {
    shared: &'static Shared,
    /// The buffers in the order of `directory.owned`.
    buffers: Vec<MutexGuard<'static, ThreadBuffer>>,
    directory: MutexGuard<'a, Directory>,
}

impl AllBuffers<'_> {
    /// Sends what has finished and the ranges that are newly open, and empties the journal.
    pub fn flush(&mut self) {
        let Some(mut block) = self.shared.large_block() else {
            return;
        };
        let now = monotonic_ns();
        let mut message = Message::default();
        for buffer in &mut self.buffers {
            buffer.log.drain_into(&mut message);
            buffer.announce_open_ranges(now, &mut block, &mut message);
        }
        message.take_events(&mut block);

        // This is in one message with the events, so that the sampler gets each of them either from
        // the stream or from the journal.
        if let Some(generation) = self
            .directory
            .journal
            .as_deref()
            .and_then(Journal::generation)
        {
            message.add(&JournalSent { generation });
        }
        self.shared.outbox.try_send(message);
        if let Some(journal) = &self.directory.journal {
            journal.start_next_generation();
        }
    }

    /// Has all events from now on copied to `journal`. Call it right after a flush.
    pub fn use_journal(&mut self, journal: &Arc<Journal>) {
        self.directory.journal = Some(journal.clone());
        for buffer in &mut self.buffers {
            buffer.log.journal = Some(journal.clone());
        }
    }

    pub fn watch_ranges(&mut self, pattern: &Arc<WildMatch>) {
        self.directory.watched = Some(pattern.clone());
        for buffer in &mut self.buffers {
            buffer.watched = Some(pattern.clone());
        }
    }

    pub fn has_open_watched_range(&self) -> bool {
        self.buffers
            .iter()
            .any(|buffer| buffer.has_open_watched_range())
    }

    /// Takes back the buffers that have gone unused. Call it right after a flush.
    pub fn release_unused(mut self) {
        for buffer in &mut self.buffers {
            buffer.release_unused();
        }
        self.free_ownerless();
    }

    /// Throws away all that the buffers hold, and lets go of the journal.
    pub fn forget(mut self) {
        for buffer in &mut self.buffers {
            buffer.reset();
        }
        self.directory.journal = None;
        self.directory.watched = None;
        self.shared.reset();
        self.free_ownerless();
    }

    fn free_ownerless(mut self) {
        let slots = std::mem::take(&mut self.directory.owned);
        for (slot, buffer) in slots.into_iter().zip(&self.buffers) {
            if buffer.owner.is_some() {
                self.directory.owned.push(slot);
            } else {
                self.directory.free.push(slot);
            }
        }
    }
}
