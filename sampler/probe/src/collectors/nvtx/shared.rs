//! What the buffers of all threads have in common. An ordinary call uses none of it.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use wire::codes::Level;

use crate::outbox::{EventBlock, Outbox};
use crate::process::Process;
use crate::system::{lock, lock_unless};

/// The memory that open ranges may take. A program that never closes them must not grow for ever.
const MAX_OPEN_BYTES: usize = 4 << 20;

pub const TOO_MANY_OPEN: &str =
    "it has too many NVTX ranges open, so new ones are left out. Close each range that is opened";

/// A block with room for the longest domain and text together.
pub type LargeBlock = EventBlock<{ 16 << 10 }, { 2 * wire::limits::TEXT_BYTES + 16 }>;

/// The state that threads share. Its locks are only taken with signals blocked, so a handler that
/// calls `exit` never finds its own thread holding one.
pub struct Shared {
    pub outbox: &'static Outbox,
    pub process: &'static Process,
    /// The first range id that no thread has been given. It goes on counting between recordings, so
    /// that an id from an earlier one cannot end a new range.
    next_id: AtomicU32,
    /// The memory for open ranges that threads have been given.
    open_bytes: AtomicUsize,
    /// Empty whenever it is not locked.
    large_block: Mutex<Box<LargeBlock>>,
    /// What this recording has been warned of.
    warnings: Mutex<Vec<String>>,
}

impl Shared {
    pub fn new(outbox: &'static Outbox, process: &'static Process) -> Self {
        Shared {
            outbox,
            process,
            next_id: AtomicU32::new(0),
            open_bytes: AtomicUsize::new(0),
            large_block: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    /// Reserves `count` range ids, and gives the first.
    pub fn reserve_ids(&self, count: u32) -> u32 {
        self.next_id.fetch_add(count, Relaxed)
    }

    /// Reserves memory for open ranges, and says whether any was left.
    pub fn reserve_open_bytes(&self, bytes: usize) -> bool {
        let reserved = self.open_bytes.fetch_update(Relaxed, Relaxed, |used| {
            if used < MAX_OPEN_BYTES {
                Some(used + bytes)
            } else {
                None
            }
        });
        reserved.is_ok()
    }

    pub fn release_open_bytes(&self, bytes: usize) {
        self.open_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Locks the large block. It gives `None` only in a forked child, whose events are not wanted.
    pub fn large_block(&self) -> Option<MutexGuard<'_, Box<LargeBlock>>> {
        lock_unless(&self.large_block, |_| !self.process.is_current())
    }

    /// Sends a warning, unless this recording has had it.
    pub fn warn_once(&self, text: &str) {
        if !self.process.is_current() {
            return;
        }
        let mut warnings = lock(&self.warnings);
        if !warnings.iter().any(|earlier| earlier == text) {
            warnings.push(text.to_owned());
            self.outbox.note(Level::WARNING, text);
        }
    }

    /// Prepares for another recording. Every thread's buffer must have been reset.
    pub fn reset(&self) {
        self.open_bytes.store(0, Relaxed);
        lock(&self.warnings).clear();
    }
}
