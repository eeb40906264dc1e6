//! Where each block lies on disk and in time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wire::block::Summary;
use wire::measure::Span;

use crate::item::Work;

const PAGE_BLOCKS: usize = 64;

/// A file that holds blocks.
pub(crate) enum Storage {
    Open(File),
    /// A file that is opened for each read, since a recording can have more files than a process
    /// may keep open.
    Closed(PathBuf),
}

impl Storage {
    /// Gives `access` the file, positioned at `offset`.
    pub fn at<T>(&self, offset: u64, access: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let mut file = match self {
            Storage::Open(file) => file,
            Storage::Closed(path) => &File::open(path)?,
        };
        file.seek(SeekFrom::Start(offset))?;
        access(file)
    }
}

/// Where a block's frame is on disk.
#[derive(Clone)]
pub(crate) struct Location {
    pub file: Arc<Mutex<Storage>>,
    pub offset: u64,
    pub length: usize,
    /// The [`hash`](super::fingerprint::hash) of the frame as it was taken in, unless it was
    /// skipped. A frame that reads differently later has been overwritten.
    pub hash: Option<u64>,
}

impl Location {
    /// Replaces `bytes` with the frame.
    pub fn read(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        bytes.resize(self.length, 0);
        self.file
            .lock()
            .at(self.offset, |mut file| file.read_exact(bytes))
    }
}

/// Why a block's events are not used. The time of such a block is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Damaged,
    NewerCodec,
    /// The block did not fit in a slice's memory budget.
    Crowded,
}

/// What unpacking a block revealed, kept so that searches can skip the block.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub devices: Vec<WorkExtent>,
    pub calls: Option<CallIds>,
    pub has_ranges: bool,
}

/// Where one device's work begins and ends in a block.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct WorkExtent {
    pub first: Work,
    pub last_start: u64,
}

/// The interval in which the correlation ids of a block's calls lie. It may wrap.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CallIds {
    pub first: u32,
    /// How far after `first` the last id lies.
    pub width: u32,
}

impl Digest {
    pub fn may_hold_call(&self, correlation: u32) -> bool {
        self.calls
            .is_some_and(|ids| correlation.wrapping_sub(ids.first) <= ids.width)
    }
}

/// What the index keeps of a block.
pub(crate) struct BlockEntry {
    /// The block's position in the stream.
    pub number: usize,
    pub summary: Summary,
    pub location: Location,
    pub digest: OnceLock<Digest>,
}

impl BlockEntry {
    /// The time of the block's events. It includes the last instant, at which an event without
    /// duration may lie.
    pub fn span(&self) -> Span {
        Span::new(self.summary.first_ns, self.summary.last_ns + 1)
    }

    /// The time in which most of the block's events lie. One long range stretches its span far
    /// beyond that.
    pub fn dense_span(&self) -> Span {
        let has_much_work = self.summary.gpu_events * 8 >= self.summary.events;
        let of_work = self.gpu_span().filter(|_| has_much_work);
        of_work.unwrap_or(self.span())
    }

    /// Like [`span`](Self::span), for the block's GPU work.
    pub fn gpu_span(&self) -> Option<Span> {
        if self.summary.gpu_events == 0 {
            return None;
        }
        Some(Span::new(
            self.summary.gpu_first_ns,
            self.summary.gpu_last_ns + 1,
        ))
    }

    /// Whether the block holds anything but GPU work.
    pub fn has_host_events(&self) -> bool {
        self.summary.events > self.summary.gpu_events
    }
}

/// Blocks that arrived one after the other, with the span of them all.
#[derive(Clone)]
struct Page {
    span: Span,
    entries: Vec<Arc<BlockEntry>>,
}

/// The blocks in order of arrival. That is roughly the order of time, so a search can skip most
/// pages by their span.
#[derive(Clone, Default)]
pub(crate) struct Blocks {
    pages: Vec<Arc<Page>>,
    count: usize,
    /// How many blocks have been dropped from the front.
    forgotten: usize,
}

impl Blocks {
    pub fn push(&mut self, summary: Summary, location: Location) {
        let entry = BlockEntry {
            number: self.next_number(),
            summary,
            location,
            digest: OnceLock::new(),
        };
        if self.count.is_multiple_of(PAGE_BLOCKS) {
            self.pages.push(Arc::new(Page {
                span: entry.span(),
                entries: Vec::new(),
            }));
        }

        let page = Arc::make_mut(&mut self.pages[self.count / PAGE_BLOCKS]);
        page.span = page.span.hull(entry.span());
        page.entries.push(Arc::new(entry));
        self.count += 1;
    }

    /// No blocks, which will get the same numbers as these.
    pub fn emptied(&self) -> Blocks {
        Blocks {
            forgotten: self.forgotten,
            ..Blocks::default()
        }
    }

    /// The number that the next block will get.
    pub fn next_number(&self) -> usize {
        self.forgotten + self.count
    }

    /// Drops the blocks before `number`. The others lose their digests, because the numbers of
    /// names start again.
    pub fn forget_before(&mut self, number: usize) {
        let old = std::mem::replace(
            self,
            Blocks {
                forgotten: number,
                ..Blocks::default()
            },
        );
        for entry in old.all().filter(|entry| entry.number >= number) {
            self.push(entry.summary, entry.location.clone());
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Every block, in order of arrival.
    pub fn all(&self) -> impl Iterator<Item = &BlockEntry> {
        self.matching(|_| true)
    }

    /// The blocks that overlap `window`, in order of arrival.
    pub fn within(&self, window: Span) -> impl DoubleEndedIterator<Item = &BlockEntry> {
        self.matching(move |span| span.falls_in(window))
    }

    /// The blocks whose span is `wanted`. Any span around a wanted one must be wanted too.
    pub fn matching(
        &self,
        wanted: impl Fn(Span) -> bool + Copy,
    ) -> impl DoubleEndedIterator<Item = &BlockEntry> {
        let pages = self.pages.iter().filter(move |page| wanted(page.span));
        pages
            .flat_map(|page| &page.entries)
            .map(Arc::as_ref)
            .filter(move |entry| wanted(entry.span()))
    }
}
