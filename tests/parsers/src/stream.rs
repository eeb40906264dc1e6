//! The decoder of our own format: streams, records and blocks.

use wire::block::{self, Block, RowBlock, Summary, Unpacker};
use wire::{Batch, Content, Frame, Kind, Overrides, Splitter};

use crate::frames::{GOLDEN_TRACE, PlainBlock, RawFrame, golden_frames, seal, seed_recordings};

/// Decodes a stream. Whatever the decoder accepts must keep its promises.
pub fn check(mut stream: &[u8]) {
    block::Peek::new(stream.get(1..).unwrap_or_default());

    let mut splitter = Splitter::default();
    let mut decoder = Decoder::default();
    while let Some(piece) = splitter.next_piece(&mut stream) {
        if let Ok(frame) = piece.frame {
            decoder.accepts(&frame);
        }
    }
    splitter.finish();
}

/// Each frame by itself, the whole trace, and its start as a terminal passes it on.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds: Vec<Vec<u8>> = golden_frames().chunks(1).map(seal).collect();
    seeds.push(GOLDEN_TRACE.to_vec());
    let lines: Vec<&[u8]> = GOLDEN_TRACE.split(|&byte| byte == b'\n').take(8).collect();
    seeds.push(lines.join(b"\r\n".as_slice()));
    seeds
}

/// Decodes one frame. The input's first byte is its kind, and the rest is its body.
pub(crate) fn check_record(input: &[u8]) {
    if let Some((&kind, body)) = input.split_first() {
        Decoder::default().accepts(&Frame {
            kind: kind.into(),
            recording: 0,
            sequence: 0,
            body,
        });
    }
}

pub(crate) fn record_seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for RawFrame { kind, body } in seed_frames() {
        if kind != block::KIND {
            seeds.push([&[kind as u8], body.as_slice()].concat());
        }
    }
    seeds
}

/// Decodes the body of one block.
pub(crate) fn check_block(body: &[u8]) {
    Decoder::default().accepts(&Frame {
        kind: block::KIND,
        recording: 0,
        sequence: 0,
        body,
    });
}

/// Each block of the seeds, with its compression, without, and in rows.
pub(crate) fn block_seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for block in seed_frames().filter(RawFrame::is_block) {
        seeds.push(PlainBlock::of(&block).to_frame().body);
        seeds.push(in_rows(&block));
        seeds.push(block.body);
    }
    seeds
}

fn seed_frames() -> impl Iterator<Item = RawFrame> {
    seed_recordings().into_iter().flatten()
}

/// The events of a block in rows, as a probe sends them. Each kernel overrides its shape's grid.
fn in_rows(block: &RawFrame) -> Vec<u8> {
    let mut decoder = Decoder::default();
    assert!(decoder.accepts(&block.as_frame()));
    let batch = decoder.batch;
    let mut rows = RowBlock::<512, 128, 64, 64>::new(batch.process);
    for (number, event) in (1..).zip(&batch.events) {
        // What finds no room is left out.
        let _ = match batch.label(event) {
            Some(label) => rows.push_labelled(event, &label.domain, &label.text),
            None if event.kind == Kind::Kernel => {
                rows.push_with_overrides(event, &Overrides::from_grid([number, 1, 1]))
            }
            None => rows.push(event),
        };
    }
    RawFrame::of(&rows).body
}

/// Decodes frames with one unpacker, as readers do, so that a block can leave state for the next.
#[derive(Default)]
pub(crate) struct Decoder {
    unpacker: Unpacker,
    batch: Batch,
}

impl Decoder {
    /// Whether the frame can be read. It panics if a block is accepted that should not be.
    pub fn accepts(&mut self, frame: &Frame) -> bool {
        match Content::parse(frame) {
            Ok(Content::Block(block)) => self.accepts_block(&block),
            Ok(Content::Record(_) | Content::Unknown) => true,
            Err(_) => false,
        }
    }

    fn accepts_block(&mut self, block: &Block) -> bool {
        let batch = &mut self.batch;
        if self.unpacker.unpack(block, batch).is_err() {
            return false;
        }
        for event in &batch.events {
            assert!(event.has_valid_times(), "{event:?}");
            assert_eq!(
                event.kind.is_labelled(),
                batch.label(event).is_some(),
                "{event:?}"
            );
        }
        assert_eq!(Summary::of(batch.process, &batch.events), block.summary);
        true
    }
}
