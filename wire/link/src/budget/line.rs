//! The frames of a round, and blocks that are weighed before they are sent.

use serde::{Serialize, Serializer};

use wire::block::{self, Summary};
use wire::encoding::{BlockBuilder, Frames, Packer, append_body};
use wire::frame::Body;
use wire::measure::Span;
use wire::{Batch, DefinitionId, Event};

/// No block packs an event into less, so more events than there are bytes need not be tried.
const MIN_BYTES_AN_EVENT: usize = 1;

/// What a frame adds to its body, beside the COBS codes of a long one.
const ENVELOPE_BYTES: usize = 15;

/// One damaged byte costs a whole block, but every block has to describe its kernels anew.
#[derive(Clone, Copy)]
pub enum Blocks {
    /// About a fifth of a second of the link.
    Small = 1,
    Large = 4,
}

pub struct Line {
    pub frames: Frames,
    packer: Packer,
    block_events: usize,
    round_start: usize,
}

pub struct Packed {
    pub summary: Summary,
    /// The names and shapes that it refers to.
    pub definitions: Vec<DefinitionId>,
    body: Vec<u8>,
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut bytes = serializer.serialize_tuple(self.body.len())?;
        self.body.iter().try_for_each(|byte| bytes.serialize_element(byte))?;
        bytes.end()
    }
}

impl Body for Packed {
    fn kind(&self) -> u32 {
        block::KIND
    }
}

impl Line {
    pub fn new(recording: u32, rate: usize) -> Self {
        let (frames, block_events) = (Frames::new(recording), (rate / 22).clamp(256, 16_384));
        Line { frames, packer: Packer::default(), block_events, round_start: 0 }
    }

    pub fn begin_round(&mut self) {
        self.round_start = self.frames.output.len();
    }

    /// What is left of `bytes` after all that this round has written.
    pub fn left_of(&self, bytes: usize) -> usize {
        bytes.saturating_sub(self.frames.output.len() - self.round_start)
    }

    /// Returns the bytes written.
    pub fn write(&mut self, body: &impl Body) -> usize {
        self.frames.write(body) as usize
    }

    /// Lets readers see that a record is missing.
    pub fn skip_frame(&mut self) {
        self.frames.sequence += 1;
    }

    /// The blocks for `batches`, or `None` if they take more than `room`.
    pub fn pack(
        &mut self,
        batches: impl IntoIterator<Item = Batch>,
        size: Blocks,
        mut room: usize,
    ) -> Option<Vec<Packed>> {
        let (mut blocks, mut gathering) = (Vec::new(), BlockBuilder::default());
        for mut batch in batches.into_iter().filter(|batch| !batch.events.is_empty()) {
            batch.events.sort_by_key(|event| event.start);
            let even_size = batch.events.len().div_ceil(batch.events.len().div_ceil(self.block_events * size as usize));
            for (index, event) in batch.events.iter().enumerate() {
                gathering.push(*event, &batch);
                if gathering.is_full(even_size) || index + 1 == batch.events.len() {
                    gathering.batch.process = batch.process;
                    let block = self.pack_block(&gathering.batch);
                    room = room.checked_sub(block.body.len() + block.body.len() / 254 + ENVELOPE_BYTES)?;
                    blocks.push(block);
                    gathering.clear();
                }
            }
        }
        Some(blocks)
    }

    fn pack_block(&mut self, batch: &Batch) -> Packed {
        let (block, signatures) = self.packer.pack(batch);
        let named = signatures.iter().filter(|signature| signature.kind.is_defined());
        let mut packed = Packed {
            summary: block.summary,
            definitions: named.map(|signature| DefinitionId(signature.op)).collect(),
            body: vec![],
        };
        append_body(&mut packed.body, &block);
        packed
    }
}

pub fn could_fit(events: usize, room: usize) -> bool {
    events * MIN_BYTES_AN_EVENT <= room
}

/// From the first start to the last end.
pub fn hull<'a>(events: impl IntoIterator<Item = &'a Event>) -> Option<Span> {
    events.into_iter().map(|event| Span::new(event.start, event.end)).reduce(Span::hull)
}
