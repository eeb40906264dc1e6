//! Where each block lies on disk and in time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use wire::block::Summary;
use wire::measure::Span;

use crate::item::Work;
use crate::lock;

const PAGE_BLOCKS: usize = 64;

/// A file that holds blocks.
pub(crate) enum Storage {
    Open(File),
    /// It is opened for each read, since a recording can have more files than a process may keep open.
    Closed(PathBuf),
}

impl Storage {
    /// Gives `read` the file, at `offset`.
    pub fn at<T>(&self, offset: u64, read: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let mut file = match self {
            Storage::Open(file) => file,
            Storage::Closed(path) => &File::open(path)?,
        };
        file.seek(SeekFrom::Start(offset))?;
        read(file)
    }
}

#[derive(Clone)]
pub(crate) struct Place {
    pub file: Arc<Mutex<Storage>>,
    pub offset: u64,
    pub length: usize,
}

impl Place {
    pub fn read(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        bytes.resize(self.length, 0);
        lock(&self.file).at(self.offset, |mut file| file.read_exact(bytes))
    }
}

/// What unpacking a block revealed, kept so that searches can pass it over.
#[derive(Default)]
pub(crate) struct Digest {
    /// For each device, its first work and the latest start of any.
    pub devices: Vec<(Work, u64)>,
    /// The first correlation id of its calls and how far the others lie after it, wrapping.
    pub calls: Option<(u32, u32)>,
    pub has_ranges: bool,
}

impl Digest {
    pub fn may_hold_call(&self, correlation: u32) -> bool {
        self.calls.is_some_and(|(first, reach)| correlation.wrapping_sub(first) <= reach)
    }
}

pub(crate) struct Entry {
    /// Its place in the stream.
    pub number: usize,
    pub summary: Summary,
    pub place: Place,
    pub digest: OnceLock<Digest>,
}

impl Entry {
    pub fn new(summary: Summary, place: Place) -> Self {
        Entry { number: 0, summary, place, digest: OnceLock::new() }
    }

    /// Includes the last instant, at which an event without duration may lie.
    pub fn span(&self) -> Span {
        Span::new(self.summary.first_ns, self.summary.last_ns + 1)
    }

    pub fn gpu_span(&self) -> Option<Span> {
        (self.summary.gpu_events > 0).then(|| Span::new(self.summary.gpu_first_ns, self.summary.gpu_last_ns + 1))
    }

    pub fn has_host_events(&self) -> bool {
        self.summary.events > self.summary.gpu_events
    }
}

#[derive(Clone)]
struct Page {
    span: Span,
    entries: Vec<Arc<Entry>>,
}

/// In order of arrival, which is roughly that of time, so most pages can be passed over by their span.
#[derive(Clone, Default)]
pub(crate) struct Blocks {
    pages: Vec<Arc<Page>>,
    count: usize,
    /// Blocks that have been dropped from the front.
    forgotten: usize,
}

impl Blocks {
    pub fn push(&mut self, entry: Entry) {
        self.keep(Arc::new(Entry { number: self.next_number(), ..entry }));
    }

    pub fn next_number(&self) -> usize {
        self.forgotten + self.count
    }

    /// Also forgets the digests of the blocks that are kept, because the numbers of their names start again.
    pub fn forget_before(&mut self, number: usize) {
        let pages = std::mem::replace(self, Blocks { forgotten: number, ..Blocks::default() }).pages;
        let entries = pages.iter().flat_map(|page| &page.entries);
        for entry in entries.filter(|entry| entry.number >= number) {
            self.push(Entry::new(entry.summary, entry.place.clone()));
        }
    }

    fn keep(&mut self, entry: Arc<Entry>) {
        if self.count.is_multiple_of(PAGE_BLOCKS) {
            self.pages.push(Arc::new(Page { span: entry.span(), entries: Vec::new() }));
        }
        let page = Arc::make_mut(&mut self.pages[self.count / PAGE_BLOCKS]);
        page.span = page.span.hull(entry.span());
        page.entries.push(entry);
        self.count += 1;
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The blocks that have a moment in `window`, in order of arrival.
    pub fn within(&self, window: Span) -> impl DoubleEndedIterator<Item = &Entry> {
        self.matching(move |span| span.falls_in(window))
    }

    /// The blocks whose span is `wanted`. That must also hold of any span around a wanted one.
    pub fn matching(&self, wanted: impl Fn(Span) -> bool + Copy) -> impl DoubleEndedIterator<Item = &Entry> {
        let pages = self.pages.iter().filter(move |page| wanted(page.span));
        pages.flat_map(|page| &page.entries).map(Arc::as_ref).filter(move |entry| wanted(entry.span()))
    }
}
