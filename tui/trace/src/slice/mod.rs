//! Everything about one span of time, gathered from the blocks in and around it.

pub(crate) mod context;

use std::sync::Arc;

use parking_lot::Mutex;
use wire::ProcessId;
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::Span;

use crate::idle::causes::Host;
use crate::ids::NameId;
use crate::item::Item;
use crate::lane::Lane;
use crate::reader::Reader;
use crate::reader::chunk::Chunk;
use crate::store::blocks::BlockEntry;
use crate::store::cache::{QuietDevice, SharedLru, Validity};
use crate::store::names::Dictionary;
use crate::store::turns::Turns;
use crate::tracks::Tracks;
use crate::tracks::budget::MemoryBudget;
use crate::tracks::canvas::{Canvas, Painting};
use crate::tracks::track::{Block, SliceContext};
use crate::tracks::work::WorkTrack;

const SLICE_CACHE_BYTES: usize = 64 << 20;

/// The memory of the chunks that a slice holds at a time. Taking several at once lets their events
/// be copied just once.
const HELD_CHUNK_BYTES: usize = 16 << 20;

/// The events of all tracks in one span, with what lies outside the span but explains it.
pub(crate) struct Slice {
    pub span: Span,
    pub validity: Validity,
    pub tracks: Tracks,
    /// A sorted list that includes the name of every event.
    pub names: Vec<NameId>,
    /// The time in the span in which GPU work may be missing.
    holes: Vec<Span>,
    turns: Turns,
}

impl Slice {
    pub fn load(reader: Reader<'_>, span: Span) -> Slice {
        let mut tracks = Tracks::default();
        let mut names = Vec::new();
        let mut budget = MemoryBudget::default();
        let mut entries = reader.state.blocks.within(span).peekable();
        while entries.peek().is_some() {
            let chunks = next_chunks(reader, &mut entries, &budget);
            let mut blocks = Vec::with_capacity(chunks.len());
            for HeldChunk { process, chunk } in &chunks {
                names.extend_from_slice(&chunk.names);
                budget.charge(size_of_val(&chunk.names[..]));
                blocks.push(Block {
                    process: *process,
                    decoded: &chunk.tracks,
                });
            }
            tracks.gather(&blocks, span, &mut budget);
        }
        tracks.finish();
        names.sort_unstable();
        names.dedup();

        context::add(reader, span, &mut tracks, &mut budget);

        let mut holes = Vec::new();
        span.split(&reader.store.unknown(reader.state), |part, is_unknown| {
            if is_unknown {
                holes.push(part);
            }
        });
        let turns = reader.state.turns().clone();
        tracks.ranges.turns = turns.clone();
        Slice {
            span,
            validity: validity(reader.state.revision, span, &tracks.work),
            tracks,
            names,
            holes,
            turns,
        }
    }

    /// What the host did in the slice, for explaining its gaps.
    pub fn host(&self) -> Host<'_> {
        Host::new(&self.tracks, self.span, &self.holes, &self.turns)
    }

    /// Gives each event that overlaps both `window` and the slice, with its row, in no order.
    /// Samples are left out.
    pub fn for_each_item(
        &self,
        names: &Mutex<Dictionary>,
        window: Span,
        each: impl FnMut(Lane, Item),
    ) {
        self.tracks.for_each_item(
            SliceContext {
                span: self.span,
                names,
            },
            window.clip(self.span),
            each,
        );
    }

    /// The events that overlap the slice and are `wanted`, in order. Samples are left out.
    pub fn items(&self, names: &Mutex<Dictionary>, wanted: impl Fn(&Item) -> bool) -> Vec<Item> {
        let mut items = Vec::new();
        self.for_each_item(names, self.span, |_, item| {
            if wanted(&item) {
                items.push(item);
            }
        });
        items.sort_by_key(Item::order);
        items
    }

    /// Paints the events and the idle time into the bins between `edges`, which rise. Events of at
    /// least `wide_ns` are also listed.
    pub fn paint(&self, names: &Mutex<Dictionary>, edges: &[u64], wide_ns: u64) -> Painting {
        let Some(mut canvas) = Canvas::new(self.span, edges, wide_ns) else {
            return Painting::default();
        };
        self.tracks.paint(
            SliceContext {
                span: self.span,
                names,
            },
            &mut canvas,
        );

        let host = self.host();
        for (&id, device) in &self.tracks.work.devices {
            host.paint(id, device, &mut canvas);
        }
        canvas.finish()
    }

    /// The memory that the slice holds.
    fn bytes(&self) -> usize {
        self.tracks.bytes() + size_of::<Slice>()
    }
}

/// A chunk, with the process of its block.
struct HeldChunk {
    process: ProcessId,
    chunk: Arc<Chunk>,
}

/// Unpacks the next few of `entries`.
fn next_chunks<'a>(
    reader: Reader<'_>,
    entries: impl Iterator<Item = &'a BlockEntry>,
    budget: &MemoryBudget,
) -> Vec<HeldChunk> {
    let mut chunks = Vec::new();
    let mut bytes = 0;
    for entry in entries {
        let chunk = reader.chunk_within(budget, entry);
        bytes += chunk.bytes();
        chunks.push(HeldChunk {
            process: entry.summary.process,
            chunk,
        });
        if bytes >= HELD_CHUNK_BYTES {
            break;
        }
    }
    chunks
}

/// A slice has looked as far as the work that follows it, and takes a device without such work to
/// have finished.
fn validity(revision: u64, span: Span, work: &WorkTrack) -> Validity {
    let mut last_time = span.end;
    let mut devices = Vec::new();
    for (&device, own) in &work.devices {
        if let Some(next) = &own.next {
            last_time = last_time.max(next.span.start);
            devices.push(QuietDevice {
                device,
                from: u64::MAX,
            });
        }
    }
    Validity {
        revision,
        reach: last_time.saturating_add(CLOCK_SKEW_NS + 1),
        quiet_from: span.end,
        devices,
    }
}

/// The slices that were used last.
pub(crate) struct SliceCache(SharedLru<Span, Slice>);

impl SliceCache {
    pub fn new() -> Self {
        SliceCache(SharedLru::new(SLICE_CACHE_BYTES))
    }

    /// A cache that shares this one's room.
    pub fn for_another_store(&self) -> Self {
        SliceCache(self.0.for_another_store())
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

/// Gives the slices of spans that will be asked for again.
#[derive(Clone, Copy)]
pub(crate) struct Slices<'a> {
    pub reader: Reader<'a>,
    pub cache: &'a SliceCache,
}

impl Slices<'_> {
    /// The slice of `span`, if it is kept and still true.
    pub fn cached(&self, span: Span) -> Option<Arc<Slice>> {
        let slice = self.cache.0.get(span);
        slice.filter(|slice| self.reader.store.is_valid(&slice.validity))
    }

    /// The slice of `span`, which is then kept.
    pub fn get(&self, span: Span) -> Arc<Slice> {
        if let Some(slice) = self.cached(span) {
            return slice;
        }
        let slice = Arc::new(Slice::load(self.reader, span));
        self.cache.0.insert(span, slice.clone(), slice.bytes());
        slice
    }
}
