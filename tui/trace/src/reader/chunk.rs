//! A block, unpacked and divided among the tracks.

use std::cell::RefCell;

use parking_lot::Mutex;
use wire::block::{Block, Unpacker};
use wire::{Batch, Frame};

use crate::ids::NameId;
use crate::store::blocks::{BlockEntry, Digest, Fault};
use crate::store::fingerprint;
use crate::store::names::Dictionary;
use crate::store::state::State;
use crate::tracks::DecodedTracks;
use crate::tracks::decode::{DecodeContext, label_bytes};

/// Twice what a writer puts in a block. Events keep their labels alive, and long labels compress to
/// nothing.
const MAX_LABEL_BYTES: usize = 2 * wire::limits::LABEL_BYTES;

/// About what a label takes in memory beside its letters: its two strings, its reference count and
/// the allocator's share.
const LABEL_OVERHEAD_BYTES: usize = size_of::<wire::Label>() + 48;

/// The producers that write 0 for a correlation id that their input lacks.
const IMPORTERS: [&str; 6] = [
    "JAX or TensorFlow profiler",
    "Nsight Systems",
    "ONNX Runtime",
    "PyTorch profiler",
    "TensorFlow timeline",
    "trtexec",
];

/// The events of one block, ready for look-up by time.
#[derive(Default)]
pub(crate) struct Chunk {
    pub tracks: DecodedTracks,
    /// The names of the events, in no order.
    pub names: Vec<NameId>,
    /// The memory that the events' labels hold.
    label_memory: usize,
}

/// The memory in which a thread unpacks one block after another.
#[derive(Default)]
struct Buffers {
    frame: Vec<u8>,
    unpacker: Unpacker,
    batch: Batch,
}

impl Buffers {
    /// Reads a block of a trace that is moved by `moved_ns` into `batch`, with its own times.
    fn unpack(&mut self, entry: &BlockEntry, moved_ns: u64) -> Result<(), Fault> {
        entry
            .location
            .read(&mut self.frame)
            .map_err(|_| Fault::Damaged)?;
        wire::console::restore(&mut self.frame);
        let frame = Frame::parse(&mut self.frame).map_err(|_| Fault::Damaged)?;
        let first_hash = entry.location.hash;
        if first_hash.is_some_and(|hash| hash != fingerprint::hash(&frame)) {
            return Err(Fault::Damaged);
        }
        let block = Block::parse(&frame).map_err(|_| Fault::Damaged)?;
        if block.summary.moved(moved_ns) != entry.summary {
            return Err(Fault::Damaged);
        }

        match self.unpacker.unpack(&block, &mut self.batch) {
            Err(wire::Error::UnknownCodec(_)) => Err(Fault::NewerCodec),
            Err(_) => Err(Fault::Damaged),
            Ok(()) if label_bytes(&self.batch.labels) > MAX_LABEL_BYTES => Err(Fault::Damaged),
            Ok(()) => Ok(()),
        }
    }
}

impl Chunk {
    /// Reads a block of `state` from disk, and decodes it.
    pub fn load(
        entry: &BlockEntry,
        state: &State,
        names: &Mutex<Dictionary>,
    ) -> Result<Chunk, Fault> {
        thread_local! {
            static BUFFERS: RefCell<Buffers> = RefCell::default();
        }
        BUFFERS.with_borrow_mut(|buffers| {
            buffers.unpack(entry, state.moved_ns)?;
            if state.moved_ns > 0 {
                for event in &mut buffers.batch.events {
                    event.start += state.moved_ns;
                    event.end += state.moved_ns;
                }
            }
            Ok(Chunk::decode(&mut buffers.batch, entry, state, names))
        })
    }

    fn decode(
        batch: &mut Batch,
        entry: &BlockEntry,
        state: &State,
        names: &Mutex<Dictionary>,
    ) -> Chunk {
        for label in &mut batch.labels {
            state.secrets.hide_in_label(&mut label.text);
        }
        let label_overhead = batch.labels.len() * LABEL_OVERHEAD_BYTES;
        let is_import = IMPORTERS
            .iter()
            .any(|name| state.facts.header.producer.starts_with(name));

        let mut context = DecodeContext::new(batch, &entry.summary, names, is_import);
        let tracks = DecodedTracks::decode(&batch.events, &mut context);
        Chunk {
            tracks,
            names: context.names(),
            label_memory: context.label_bytes + label_overhead,
        }
    }

    pub fn digest(&self) -> Digest {
        Digest {
            devices: self.tracks.work.extents(),
            calls: self.tracks.calls.ids(),
            has_ranges: !self.tracks.ranges.items.is_empty(),
        }
    }

    /// The memory that the chunk holds.
    pub fn bytes(&self) -> usize {
        self.tracks.bytes() + self.label_memory + size_of_val(&self.names[..]) + size_of::<Chunk>()
    }
}
