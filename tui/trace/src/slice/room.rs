//! Bounds the memory of a slice. Blocks compress so well that a small file can put any number of events in one moment.

use std::sync::Arc;

use crate::blocks::Entry;
use crate::chunk::{Chunk, Fault};
use crate::{Item, View};
use wire::ProcessId;

/// About 3.7 million kernels, where a slice is planned to hold 65,536 events.
pub const SLICE_BYTES: usize = 256 << 20;

const HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Room {
    taken: usize,
}

impl Room {
    /// Once the room is full, a block is left out for good and its time is unknown.
    pub fn chunk(&self, view: &View, entry: &Entry) -> Arc<Chunk> {
        if self.taken >= SLICE_BYTES {
            view.leave_out(entry, Fault::Crowded);
        }
        view.chunk(entry)
    }

    /// The next few of `entries` with their processes. Taking several at once lets their events be copied just once.
    pub fn some_chunks<'a>(
        &self,
        view: &View,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Vec<(ProcessId, Arc<Chunk>)> {
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        for entry in entries {
            let chunk = self.chunk(view, entry);
            bytes += chunk.bytes();
            chunks.push((entry.summary.process, chunk));
            if bytes >= HELD_BYTES {
                break;
            }
        }
        chunks
    }

    pub fn take(&mut self, bytes: usize) {
        self.taken += bytes;
    }

    /// Adds `items` of `chunk` to `list`, paying also for the labels that they keep alive.
    pub fn keep<'a>(&mut self, chunk: &Chunk, items: impl Iterator<Item = &'a Item>, list: &mut Vec<Item>) {
        let before = list.len();
        list.extend(items.cloned());
        if list.len() > before {
            // A range also has its place in two nests.
            self.take((list.len() - before) * size_of::<Item>() * 2 + chunk.label_bytes);
        }
    }
}
