//! The memory that the probe shares with the sampler, so that what it has recorded outlives the process.
//! [`wire::probe::spool`] has the layout.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustix::fs::MemfdFlags;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use wire::probe::spool::{self, Entry, Field, JOURNAL_BYTES, JOURNAL_OFFSET, QUEUE_BYTES, QUEUE_OFFSET};

/// How much of the queue stays in memory once a backlog has been sent.
const KEPT_QUEUE_BYTES: usize = 2 << 20;
const _: () = assert!(KEPT_QUEUE_BYTES.is_multiple_of(spool::PAGE_BYTES));

/// Where the newest spool lies, or null.
static NEWEST: AtomicPtr<u8> = AtomicPtr::new(null_mut());

/// A forked child has a probe of its own, and must not write to its parent's spool. It cannot simply go without one: a
/// signal handler may fork while its thread is writing there, and the child goes on with that write.
pub fn replace_in_child() {
    let start = NEWEST.swap(null_mut(), Relaxed);
    if !start.is_null() {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: the spool is still mapped there, since `NEWEST` is cleared before it is unmapped.
        let _ = unsafe { mm::mmap_anonymous(start.cast(), spool::BYTES, ProtFlags::READ | ProtFlags::WRITE, flags) };
    }
}

pub struct Spool(*mut u8);

// SAFETY: the header is only used through atomics, and each other part has one owner: the `Journal` or the `Ring`.
unsafe impl Send for Spool {}
// SAFETY: likewise.
unsafe impl Sync for Spool {}

impl Spool {
    /// A new spool: its descriptor for the sampler, and the one handle on each of its two parts.
    pub fn create() -> Option<(OwnedFd, Journal, Ring)> {
        let file = rustix::fs::memfd_create(c"gptui-spool", MemfdFlags::CLOEXEC).ok()?;
        rustix::fs::ftruncate(&file, spool::BYTES as u64).ok()?;
        // SAFETY: this makes a new mapping at an address that the kernel chooses, and changes only that mapping.
        let spool = unsafe {
            // It starts without access, or `mlockall` in the program would have all its pages allocated at once.
            let start = mm::mmap(null_mut(), spool::BYTES, ProtFlags::empty(), MapFlags::SHARED, &file, 0);
            let spool = Spool(start.ok()?.cast());
            let _ = mm::munlock(spool.0.cast(), spool::BYTES);
            // A core file has no use for it.
            let _ = mm::madvise(spool.0.cast(), spool::BYTES, Advice::LinuxDontDump);
            mm::mprotect(spool.0.cast(), spool::BYTES, MprotectFlags::READ | MprotectFlags::WRITE).ok()?;
            Arc::new(spool)
        };
        NEWEST.store(spool.0, Relaxed);
        let journal = Journal { spool: spool.clone(), generation: 1, length: 0 };
        Some((file, journal, Ring { spool, pid: std::process::id(), base: 0, start: 0, end: 0 }))
    }

    /// It is safe in a signal handler.
    pub fn set(&self, field: Field, value: u64) {
        // SAFETY: the header lies at the start of the mapping, which is aligned, and is only used through atomics.
        unsafe { AtomicU64::from_ptr(self.0.cast::<u64>().add(field as usize)) }.store(value, Release);
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = NEWEST.compare_exchange(self.0, null_mut(), Relaxed, Relaxed);
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        let _ = unsafe { mm::munmap(self.0.cast(), spool::BYTES) };
    }
}

/// A copy of the ranges and marks that have not been put into a frame yet.
pub struct Journal {
    spool: Arc<Spool>,
    generation: u32,
    length: usize,
}

impl Journal {
    pub fn has_room_for(&self, domain: &str, text: &str) -> bool {
        self.length + Entry::MAX_OVERHEAD + domain.len() + text.len() <= JOURNAL_BYTES
    }

    pub fn append(&mut self, entry: &Entry<'_>) {
        // SAFETY: this part of the mapping is used by this journal alone, and the sampler only reads it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.spool.0.add(JOURNAL_OFFSET), JOURNAL_BYTES) };
        self.length += entry.write(&mut bytes[self.length..]).unwrap_or(0);
        self.publish();
    }

    /// `None` while it is empty.
    pub fn generation(&self) -> Option<u32> {
        (self.length > 0).then_some(self.generation)
    }

    pub fn start_next_generation(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.length = 0;
        self.publish();
    }

    fn publish(&self) {
        self.spool.set(Field::Journal, u64::from(self.generation) << 32 | self.length as u64);
    }
}

/// The bytes of the stream from `start` to `end`, which have not been sent.
pub struct Ring {
    pub spool: Arc<Spool>,
    /// A child that ran no fork handlers still shares the spool, and must leave the stream alone.
    pid: u32,
    base: u64,
    start: u64,
    end: u64,
}

impl Ring {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this part of the mapping is used by this ring alone, and the sampler only reads it.
        unsafe { std::slice::from_raw_parts_mut(self.spool.0.add(QUEUE_OFFSET), QUEUE_BYTES) }
    }

    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// The caller has checked that there is room. A reader sees all of `new` or none of it.
    pub fn push(&mut self, new: &[u8]) {
        if self.pid != std::process::id() {
            return;
        }
        let position = spool::queue_position(self.end, self.base);
        let (first, wrapped) = new.split_at(new.len().min(QUEUE_BYTES - position));
        self.bytes()[position..][..first.len()].copy_from_slice(first);
        self.bytes()[..wrapped.len()].copy_from_slice(wrapped);
        self.end += new.len() as u64;
        self.spool.set(Field::QueueEnd, self.end);
    }

    /// The oldest bytes, as far as they lie in one piece.
    pub fn front(&mut self) -> &[u8] {
        let position = spool::queue_position(self.start, self.base);
        let length = self.len().min(QUEUE_BYTES - position);
        &self.bytes()[position..][..length]
    }

    /// Forgets bytes that have been sent. An empty ring begins at its first page again, so that few pages are in use.
    pub fn consume(&mut self, length: usize) {
        self.start += length as u64;
        if self.start < self.end {
            return;
        }
        if self.end - self.base > KEPT_QUEUE_BYTES as u64 {
            let unused = &mut self.bytes()[KEPT_QUEUE_BYTES..];
            // SAFETY: these are whole pages of our own, whose contents are no longer needed.
            let _ = unsafe { mm::madvise(unused.as_mut_ptr().cast(), unused.len(), Advice::LinuxRemove) };
        }
        self.base = self.end;
        self.spool.set(Field::QueueBase, self.base);
    }
}
