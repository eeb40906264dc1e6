//! Unpacks a store's blocks as they are needed, and keeps the latest.

pub(crate) mod chunk;

use std::cell::Cell;
use std::sync::Arc;

use wire::measure::Span;
use wire::{DeviceId, ProcessId};

use crate::item::Work;
use crate::store::Store;
use crate::store::blocks::{BlockEntry, Digest, Fault};
use crate::store::cache::SharedLru;
use crate::store::state::State;
use crate::tracks::budget::MemoryBudget;
use crate::tracks::sensors::{Sample, SensorTrack};
use crate::tracks::track::{Block, Track};
use chunk::Chunk;

const CHUNK_CACHE_BYTES: usize = 64 << 20;

#[derive(PartialEq, Eq, Hash, Clone, Copy)]
struct ChunkKey {
    /// The state's `epoch`, with which the names in a chunk change.
    epoch: u64,
    block: usize,
}

/// What the readers of one store keep of the blocks that they have unpacked.
pub(crate) struct BlockCache {
    chunks: SharedLru<ChunkKey, Chunk>,
}

impl BlockCache {
    pub fn new() -> Self {
        BlockCache {
            chunks: SharedLru::new(CHUNK_CACHE_BYTES),
        }
    }

    /// A cache that shares this one's room.
    pub fn for_another_store(&self) -> Self {
        BlockCache {
            chunks: self.chunks.for_another_store(),
        }
    }

    pub fn clear_chunks(&self) {
        self.chunks.clear();
    }
}

/// Reads the blocks of one state of a store.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub store: &'a Store,
    pub state: &'a State,
    pub cache: &'a BlockCache,
}

impl Reader<'_> {
    /// A block's events. There are none if the block is left out.
    pub fn chunk(&self, entry: &BlockEntry) -> Arc<Chunk> {
        if self.store.is_left_out(entry) {
            return Arc::default();
        }
        let key = ChunkKey {
            epoch: self.state.epoch,
            block: entry.number,
        };
        if let Some(chunk) = self.cache.chunks.get(key) {
            return chunk;
        }

        let chunk = match Chunk::load(entry, self.state, &self.store.names) {
            Ok(chunk) => Arc::new(chunk),
            Err(fault) => {
                self.store.leave_out(entry, fault);
                Arc::default()
            }
        };
        entry.digest.get_or_init(|| {
            let digest = chunk.digest();
            self.store.note_extents(&digest.devices);
            digest
        });
        self.cache.chunks.insert(key, chunk.clone(), chunk.bytes());
        chunk
    }

    /// Like [`chunk`](Self::chunk), but once `budget` is spent the block is left out for good, and
    /// its time is unknown.
    pub fn chunk_within(&self, budget: &MemoryBudget, entry: &BlockEntry) -> Arc<Chunk> {
        if budget.is_spent() {
            self.store.leave_out(entry, Fault::Crowded);
        }
        self.chunk(entry)
    }

    /// A block's digest, for which the block is unpacked if it never was.
    pub fn digest<'e>(&self, entry: &'e BlockEntry) -> &'e Digest {
        if entry.digest.get().is_none() {
            self.chunk(entry);
        }
        entry.digest.get_or_init(Digest::default)
    }

    /// The first work on `device` that starts at `time` or later.
    pub fn work_from(&self, device: DeviceId, time: u64) -> Option<Work> {
        let mut best: Option<Work> = None;
        // The search narrows as it goes: blocks that begin after the best so far are skipped.
        let best_start = Cell::new(u64::MAX);
        for entry in self
            .state
            .blocks
            .matching(|span| lies_between(span, time, best_start.get()))
        {
            if !entry
                .gpu_span()
                .is_some_and(|span| lies_between(span, time, best_start.get()))
            {
                continue;
            }
            let Some(work) = self.first_work_in(entry, device, time) else {
                continue;
            };
            if best.is_none_or(|best| work.order(&best).is_lt()) {
                best = Some(work);
                best_start.set(work.span.start);
            }
        }
        best
    }

    fn first_work_in(&self, entry: &BlockEntry, device: DeviceId, time: u64) -> Option<Work> {
        let extents = &self.digest(entry).devices;
        let extent = extents
            .iter()
            .find(|extent| extent.first.device == device && extent.last_start >= time)?;
        if extent.first.span.start >= time {
            return Some(extent.first);
        }
        self.chunk(entry).tracks.work.first_from(device, time)
    }

    /// The samples that the `wanted` processes took in `span`, in order.
    pub fn samples(&self, span: Span, wanted: fn(ProcessId) -> bool) -> Vec<Sample> {
        let mut track = SensorTrack::default();
        let mut budget = MemoryBudget::default();
        for entry in self.state.blocks.within(span) {
            let process = entry.summary.process;
            if entry.has_host_events() && wanted(process) {
                let chunk = self.chunk_within(&budget, entry);
                track.gather(
                    [Block {
                        process,
                        decoded: &chunk.tracks.sensors,
                    }]
                    .into_iter(),
                    span,
                    &mut budget,
                );
            }
        }
        track.finish();
        track.samples
    }

    /// The samples of the node's sensors in `span`, in order. This unpacks none of the program's
    /// events.
    pub fn node_samples(&self, span: Span) -> Vec<Sample> {
        self.samples(span, |process| process == ProcessId::NODE)
    }
}

/// Whether `span` has a moment from `first` to `last`, both included.
fn lies_between(span: Span, first: u64, last: u64) -> bool {
    span.end > first && span.start <= last
}
