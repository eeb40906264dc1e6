//! The memory that the probe shares with the sampler, so that what it has recorded outlives the
//! process. [`wire::probe::spool`] has the layout.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use rustix::fs::MemfdFlags;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use wire::probe::spool::{self, Field, JOURNAL_BYTES, JOURNAL_OFFSET, QUEUE_BYTES, QUEUE_OFFSET};

/// How much of the queue stays in memory once a backlog has been sent.
const KEPT_QUEUE_BYTES: usize = 2 << 20;
const _: () = assert!(KEPT_QUEUE_BYTES.is_multiple_of(spool::PAGE_BYTES));

/// Where the newest spool lies, or null.
static NEWEST: AtomicPtr<u8> = AtomicPtr::new(null_mut());

/// Puts private memory in the place of the parent's spool.
///
/// A forked child has a probe of its own, and must not write to its parent's spool. It cannot
/// simply go without one: a signal handler may fork while its thread is writing there, and the
/// child goes on with that write.
pub fn replace_in_child() {
    let start = NEWEST.swap(null_mut(), Relaxed);
    if !start.is_null() {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: the spool is still mapped there, since `NEWEST` is cleared before it is unmapped.
        let _ = unsafe {
            mm::mmap_anonymous(
                start.cast(),
                spool::BYTES,
                ProtFlags::READ | ProtFlags::WRITE,
                flags,
            )
        };
    }
}

/// The mapping of a spool.
pub struct Spool(*mut u8);

// SAFETY: the header is only used through atomics. The queue belongs to the one `Ring`, and the one
// `Journal` gives each of its bytes to one writer.
unsafe impl Send for Spool {}
// SAFETY: the same argument holds for sharing.
unsafe impl Sync for Spool {}

/// A spool that has just been made, with the one handle on each of its two parts.
pub struct NewSpool {
    /// The descriptor for the sampler.
    pub file: OwnedFd,
    pub journal: Journal,
    pub ring: Ring,
}

impl Spool {
    pub fn create() -> Option<NewSpool> {
        let file = rustix::fs::memfd_create(c"gptui-spool", MemfdFlags::CLOEXEC).ok()?;
        rustix::fs::ftruncate(&file, spool::BYTES as u64).ok()?;
        let spool = Arc::new(Spool::map(&file)?);
        NEWEST.store(spool.0, Relaxed);

        let journal = Journal {
            spool: spool.clone(),
            generation: AtomicU32::new(1),
            cursor: AtomicU64::new(0),
        };
        let ring = Ring {
            spool,
            pid: std::process::id(),
            base: 0,
            start: 0,
            end: 0,
        };
        Some(NewSpool {
            file,
            journal,
            ring,
        })
    }

    fn map(file: &OwnedFd) -> Option<Self> {
        // SAFETY: this makes a new mapping at an address that the kernel chooses, and changes only
        // that mapping.
        unsafe {
            // It starts without access, or `mlockall` in the program would have all its pages
            // allocated at once.
            let start = mm::mmap(
                null_mut(),
                spool::BYTES,
                ProtFlags::empty(),
                MapFlags::SHARED,
                file,
                0,
            )
            .ok()?;
            let spool = Spool(start.cast());
            let _ = mm::munlock(start, spool::BYTES);
            // A core file has no use for it.
            let _ = mm::madvise(start, spool::BYTES, Advice::LinuxDontDump);
            mm::mprotect(
                start,
                spool::BYTES,
                MprotectFlags::READ | MprotectFlags::WRITE,
            )
            .ok()?;
            Some(spool)
        }
    }

    /// Stores a field of the header. It is safe in a signal handler.
    pub fn set(&self, field: Field, value: u64) {
        self.field(field).store(value, Release);
    }

    fn field(&self, field: Field) -> &AtomicU64 {
        // SAFETY: the header lies at the start of the mapping, which is aligned, and is only used
        // through atomics.
        unsafe { AtomicU64::from_ptr(self.0.cast::<u64>().add(field as usize)) }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = NEWEST.compare_exchange(self.0, null_mut(), Relaxed, Relaxed);
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        let _ = unsafe { mm::munmap(self.0.cast(), spool::BYTES) };
    }
}

/// A copy of the ranges and marks that are not in the stream yet. Threads append to it at the same
/// time, without a lock.
///
/// A writer reserves its bytes, fills them, and leaves. The sampler reads the journal from its
/// start up to one published length, which must never cover a half-written entry. So only a writer
/// that leaves no other behind publishes, and it publishes all that had been reserved by then.
pub struct Journal {
    spool: Arc<Spool>,
    generation: AtomicU32,
    /// The number of writers in the upper half, and the reserved bytes in the lower.
    cursor: AtomicU64,
}

const ONE_WRITER: u64 = 1 << 32;

impl Journal {
    /// Appends an encoded entry, and says whether the sampler would find it if the process ended
    /// now. It would not if the journal is full, or another writer has stalled in mid-entry.
    pub fn append(&self, entry: &[u8]) -> bool {
        let Some(offset) = self.reserve(entry.len()) else {
            return false;
        };
        // SAFETY: the bytes lie inside the journal, and are reserved for this writer until it
        // leaves. The sampler only reads them.
        unsafe {
            self.spool
                .0
                .add(JOURNAL_OFFSET + offset)
                .copy_from_nonoverlapping(entry.as_ptr(), entry.len())
        };
        self.leave();
        self.is_published_soon(offset + entry.len())
    }

    /// Joins the writers, and gives the offset of `length` bytes if there is room.
    fn reserve(&self, length: usize) -> Option<usize> {
        let before = self.cursor.fetch_update(AcqRel, Acquire, |cursor| {
            let fits = reserved_bytes(cursor) + length <= JOURNAL_BYTES;
            if fits {
                Some(cursor + ONE_WRITER + length as u64)
            } else {
                None
            }
        });
        before.ok().map(reserved_bytes)
    }

    fn leave(&self) {
        let cursor = self.cursor.fetch_sub(ONE_WRITER, AcqRel) - ONE_WRITER;
        if cursor < ONE_WRITER {
            // A later writer may have published more already.
            self.spool
                .field(Field::Journal)
                .fetch_max(self.header(reserved_bytes(cursor)), AcqRel);
        }
    }

    /// Gives writers that overlap with this one a moment to publish the first `length` bytes.
    fn is_published_soon(&self, length: usize) -> bool {
        const SPINS: u32 = 200;
        for _ in 0..SPINS {
            if self.spool.field(Field::Journal).load(Acquire) >= self.header(length) {
                return true;
            }
            std::hint::spin_loop();
        }
        false
    }

    /// The value of [`Field::Journal`] that publishes `length` bytes.
    fn header(&self, length: usize) -> u64 {
        u64::from(self.generation.load(Relaxed)) << 32 | length as u64
    }

    /// The generation of the entries, or `None` if there are none.
    pub fn generation(&self) -> Option<u32> {
        if self.cursor.load(Acquire) == 0 {
            None
        } else {
            Some(self.generation.load(Relaxed))
        }
    }

    /// Empties the journal. The caller must keep all writers out meanwhile. Even if it did not, the
    /// bytes of a writer would never be given to another.
    pub fn start_next_generation(&self) {
        let emptied = self.cursor.fetch_update(AcqRel, Acquire, |cursor| {
            if cursor < ONE_WRITER { Some(0) } else { None }
        });
        if emptied.is_ok() {
            self.generation.fetch_add(1, Relaxed);
            self.spool.set(Field::Journal, self.header(0));
        }
    }
}

fn reserved_bytes(cursor: u64) -> usize {
    (cursor % ONE_WRITER) as usize
}

/// The bytes of the stream from `start` to `end`, which have not been sent.
pub struct Ring {
    pub spool: Arc<Spool>,
    /// The process that writes the stream. A child that ran no fork handlers still shares the
    /// spool, and must leave the stream alone.
    pid: u32,
    /// An offset in the stream that lies at the ring's first byte.
    base: u64,
    start: u64,
    end: u64,
}

impl Ring {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this part of the mapping is used by this ring alone, and the sampler only reads
        // it.
        unsafe { std::slice::from_raw_parts_mut(self.spool.0.add(QUEUE_OFFSET), QUEUE_BYTES) }
    }

    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Appends bytes, for which the caller has checked that there is room. A reader sees all of
    /// them or none.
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

    /// Forgets bytes that have been sent. An empty ring begins at its first page again, so that few
    /// pages are in use.
    pub fn consume(&mut self, length: usize) {
        self.start += length as u64;
        if self.start < self.end {
            return;
        }
        if self.end - self.base > KEPT_QUEUE_BYTES as u64 {
            let unused = &mut self.bytes()[KEPT_QUEUE_BYTES..];
            // SAFETY: these are whole pages of our own, whose contents are no longer needed.
            let _ = unsafe {
                mm::madvise(
                    unused.as_mut_ptr().cast(),
                    unused.len(),
                    Advice::LinuxRemove,
                )
            };
        }
        self.base = self.end;
        self.spool.set(Field::QueueBase, self.base);
    }
}

/// Reads the published part of the journal from a spool's descriptor, as the sampler does.
#[cfg(test)]
pub fn read_journal(file: &OwnedFd) -> Vec<u8> {
    let mut header = [0; size_of::<u64>()];
    rustix::io::pread(
        file,
        &mut header[..],
        (Field::Journal as usize * size_of::<u64>()) as u64,
    )
    .unwrap();
    let mut bytes = vec![0; u64::from_ne_bytes(header) as u32 as usize];
    rustix::io::pread(file, &mut bytes[..], JOURNAL_OFFSET as u64).unwrap();
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_published_past_a_writer_in_mid_entry() {
        let NewSpool { file, journal, .. } = Spool::create().unwrap();
        assert!(journal.append(b"first"));
        assert_eq!(journal.reserve(2), Some(5));
        assert!(!journal.append(b"third"));
        assert_eq!(read_journal(&file), b"first");

        journal.leave();
        assert_eq!(read_journal(&file), b"first\0\0third");
    }

    #[test]
    fn a_full_journal_takes_entries_again_in_its_next_generation() {
        let NewSpool { file, journal, .. } = Spool::create().unwrap();
        assert!(journal.append(&vec![1; JOURNAL_BYTES]));
        assert!(!journal.append(b"more"));
        assert_eq!(journal.generation(), Some(1));

        journal.start_next_generation();
        assert_eq!(journal.generation(), None);
        assert!(journal.append(b"more"));
        assert_eq!(journal.generation(), Some(2));
        assert_eq!(read_journal(&file), b"more");
    }
}
