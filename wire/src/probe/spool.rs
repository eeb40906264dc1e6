//! The layout of a probe's spool: a file in memory that holds whatever the probe has not sent yet.
//!
//! The probe maps it, and the sampler keeps its descriptor. However the process ends, the sampler
//! then reads the rest of the stream from there. It has three parts:
//!
//! - The header, a row of native-endian `u64` [`Field`]s. A field is stored after the bytes that it
//!   speaks of.
//! - The journal, with the ranges and marks that are not in a frame yet, as [`Entry`]s in postcard.
//! - The queue, a ring of the stream's bytes. Offsets in the stream count from the end of `Hello`.

use serde::{Deserialize, Serialize};

use crate::{Event, Kind};

/// The largest size of a page. Parts begin at multiples of it, since memory is given back in whole
/// pages.
pub const PAGE_BYTES: usize = 64 << 10;

pub const JOURNAL_OFFSET: usize = PAGE_BYTES;
pub const JOURNAL_BYTES: usize = 192 << 10;
pub const QUEUE_OFFSET: usize = JOURNAL_OFFSET + JOURNAL_BYTES;
pub const QUEUE_BYTES: usize = 32 << 20;
pub const BYTES: usize = QUEUE_OFFSET + QUEUE_BYTES;

const _: () = assert!(QUEUE_OFFSET.is_multiple_of(PAGE_BYTES) && BYTES.is_multiple_of(PAGE_BYTES));

/// A field of the header, by its index.
#[derive(Clone, Copy)]
pub enum Field {
    /// The offset in the stream up to which the queue has been written.
    QueueEnd,
    /// An offset in the stream that lies at the queue's first byte.
    QueueBase,
    /// Events that were dropped, and whose hole is not in the queue yet.
    LostEvents,
    /// The journal's generation in the upper half, and its length in the lower.
    Journal,
    /// 1 if the process has called `_exit` with status 0.
    ExitedWell,
}

/// Where the byte at `offset` of the stream lies in the queue.
pub fn queue_position(offset: u64, base: u64) -> usize {
    (offset.wrapping_sub(base) % QUEUE_BYTES as u64) as usize
}

/// A mark, a finished range, or a range that has just been opened.
#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    kind: Kind,
    start: u64,
    duration: u64,
    thread: u32,
    id: u32,
    value: i64,
    pub domain: &'a str,
    pub text: &'a str,
}

impl<'a> Entry<'a> {
    /// The most that an entry takes beside its two texts.
    pub const MAX_OVERHEAD: usize = 1 + 10 + 10 + 5 + 5 + 10 + 3 + 3;

    pub fn new(event: &Event, domain: &'a str, text: &'a str) -> Self {
        let &Event {
            kind,
            start,
            end,
            lane: thread,
            correlation: id,
            value,
            ..
        } = event;
        Entry {
            kind,
            start,
            duration: end.saturating_sub(start),
            thread,
            id,
            value,
            domain,
            text,
        }
    }

    pub fn event(&self) -> Event {
        let &Entry {
            kind,
            start,
            duration,
            thread: lane,
            id: correlation,
            value,
            ..
        } = self;
        Event {
            kind,
            start,
            end: start.saturating_add(duration),
            lane,
            correlation,
            value,
            ..Event::default()
        }
    }

    /// Writes the entry to `out`, and returns its size, or `None` if it does not fit.
    pub fn write(&self, out: &mut [u8]) -> Option<usize> {
        postcard::to_slice(self, out)
            .ok()
            .map(|written| written.len())
    }

    /// The entries of a journal, up to the first that cannot be read.
    pub fn read_all(mut journal: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (entry, rest) = postcard::take_from_bytes(journal).ok()?;
            journal = rest;
            Some(entry)
        })
    }
}
