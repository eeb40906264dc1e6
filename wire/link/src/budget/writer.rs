//! Writes the frames of a round, and packs blocks so that their size is known before they are sent.

use serde::ser::SerializeTuple;
use serde::{Serialize, Serializer};
use wire::block::{self, Summary};
use wire::encoding::{BlockBuilder, Frames, Packer, append_body};
use wire::frame::Body;
use wire::{Batch, DefinitionId};

/// No block packs an event into less, so more events than there are bytes need not be tried.
const MIN_BYTES_PER_EVENT: usize = 1;

/// The bytes that a frame adds to its body, beside the COBS codes of a long one.
const ENVELOPE_BYTES: usize = 15;

/// The size of blocks. One damaged byte costs a whole block, but every block has to describe its
/// kernels anew.
#[derive(Clone, Copy)]
pub enum BlockSize {
    /// About a fifth of a second of the link.
    Small,
    /// Four times as much.
    Large,
}

/// Writes frames, and counts the bytes of the current round.
pub struct RoundWriter {
    frames: Frames,
    packer: Packer,
    /// The number of events in a small block.
    small_block_events: usize,
    /// The length of the output when the round began.
    round_start: usize,
}

/// A block that is ready to be written.
pub struct PackedBlock {
    pub summary: Summary,
    /// The names and shapes that the block refers to.
    pub definitions: Vec<DefinitionId>,
    body: Vec<u8>,
}

impl PackedBlock {
    /// The approximate size of the block's frame.
    fn frame_bytes(&self) -> usize {
        let cobs_codes = self.body.len() / 254;
        self.body.len() + cobs_codes + ENVELOPE_BYTES
    }
}

/// The body is encoded already, so it is written as a tuple, which adds no length.
impl Serialize for PackedBlock {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = serializer.serialize_tuple(self.body.len())?;
        for byte in &self.body {
            bytes.serialize_element(byte)?;
        }
        bytes.end()
    }
}

impl Body for PackedBlock {
    fn kind(&self) -> u32 {
        block::KIND
    }
}

impl RoundWriter {
    pub fn new(recording: u32, rate: usize) -> Self {
        RoundWriter {
            frames: Frames::new(recording),
            packer: Packer::default(),
            small_block_events: (rate / 22).clamp(256, 16_384),
            round_start: 0,
        }
    }

    /// The whole frames that are ready.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.frames.output
    }

    pub fn begin_round(&mut self) {
        self.round_start = self.frames.output.len();
    }

    /// The part of `bytes` that is left after all that this round has written.
    pub fn left_of(&self, bytes: usize) -> usize {
        bytes.saturating_sub(self.frames.output.len() - self.round_start)
    }

    /// Writes one frame, and returns its size.
    pub fn write(&mut self, body: &impl Body) -> usize {
        self.frames.write(body)
    }

    /// Passes over a frame number, which lets readers see that a record is missing.
    pub fn skip_frame(&mut self) {
        self.frames.sequence += 1;
    }

    /// Packs `batches` into blocks. Returns `None` if those take more than `free_bytes`.
    pub fn pack(
        &mut self,
        batches: impl IntoIterator<Item = Batch>,
        size: BlockSize,
        mut free_bytes: usize,
    ) -> Option<Vec<PackedBlock>> {
        let max_events = match size {
            BlockSize::Small => self.small_block_events,
            BlockSize::Large => self.small_block_events * 4,
        };
        let mut blocks = Vec::new();
        let mut builder = BlockBuilder::default();
        for mut batch in batches.into_iter().filter(|batch| !batch.events.is_empty()) {
            batch.events.sort_by_key(|event| event.start);
            builder.batch.process = batch.process;
            let block_count = batch.events.len().div_ceil(max_events);
            let events_per_block = batch.events.len().div_ceil(block_count);

            for (index, event) in batch.events.iter().enumerate() {
                builder.push(*event, &batch);
                if builder.is_full(events_per_block) || index + 1 == batch.events.len() {
                    let block = self.pack_block(&builder.batch);
                    free_bytes = free_bytes.checked_sub(block.frame_bytes())?;
                    blocks.push(block);
                    builder.clear();
                }
            }
        }
        Some(blocks)
    }

    fn pack_block(&mut self, batch: &Batch) -> PackedBlock {
        let packed = self.packer.pack(batch);
        let mut body = Vec::new();
        append_body(&mut body, &packed.block);
        PackedBlock {
            summary: packed.block.summary,
            definitions: packed.definitions().collect(),
            body,
        }
    }
}

/// Whether it is worth trying to pack this many events into `free_bytes`.
pub fn could_fit(events: usize, free_bytes: usize) -> bool {
    events * MIN_BYTES_PER_EVENT <= free_bytes
}
