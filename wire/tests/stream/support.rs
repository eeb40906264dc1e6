//! Writing, reading and making up streams.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::ser::SerializeTuple;
use wire::block::Unpacker;
use wire::frame::{self, Body, Frame};
use wire::record::Header;
use wire::{
    Batch, Content, DeviceId, Encoder, EncoderOptions, Event, Kind, Label, Overrides, Piece,
    ProcessId, Record, Skipped, Splitter,
};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0x6770_7475),
        failure_persistence: None,
        ..Default::default()
    }
}

/// What a reader makes of the bytes between two zeros.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Record(Record),
    Block(Batch),
    Unknown,
    Refused(wire::Error),
    Skipped(Skipped),
}

/// What was read from some bytes of a stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Located {
    pub bytes: Range<usize>,
    pub read: Read,
}

/// Reads a stream that is fed `chunk` bytes at a time.
pub fn read_in_chunks(bytes: &[u8], chunk: usize) -> Vec<Located> {
    let mut splitter = Splitter::default();
    let mut unpacker = Unpacker::default();
    let mut pieces = Vec::new();
    for mut rest in bytes.chunks(chunk) {
        while let Some(piece) = splitter.next_piece(&mut rest) {
            pieces.push(read_piece(piece, &mut unpacker));
        }
    }
    if let Some(piece) = splitter.finish() {
        pieces.push(read_piece(piece, &mut unpacker));
    }
    pieces
}

fn read_piece(piece: Piece<'_>, unpacker: &mut Unpacker) -> Located {
    let read = match piece.frame {
        Ok(frame) => read_frame(&frame, unpacker).unwrap_or_else(Read::Refused),
        Err(skipped) => Read::Skipped(skipped),
    };
    Located {
        bytes: piece.offset as usize..(piece.offset + piece.length) as usize,
        read,
    }
}

fn read_frame(frame: &Frame<'_>, unpacker: &mut Unpacker) -> Result<Read, wire::Error> {
    match Content::parse(frame)? {
        Content::Record(record) => Ok(Read::Record(record)),
        Content::Block(block) => {
            let mut batch = Batch::default();
            unpacker.unpack(&block, &mut batch)?;
            Ok(Read::Block(batch))
        }
        Content::Unknown => Ok(Read::Unknown),
    }
}

pub fn read(bytes: &[u8]) -> Vec<Read> {
    read_in_chunks(bytes, 1 << 20)
        .into_iter()
        .map(|piece| piece.read)
        .collect()
}

pub fn records(bytes: &[u8]) -> Vec<Record> {
    read(bytes)
        .into_iter()
        .filter_map(|read| {
            if let Read::Record(record) = read {
                Some(record)
            } else {
                None
            }
        })
        .collect()
}

/// An event with what it refers to, in place of indexes into its batch.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resolved {
    pub process: ProcessId,
    pub event: Event,
    label: Option<Label>,
    overrides: Option<Overrides>,
}

/// The events of some batches, in a form that depends neither on order nor on indexes.
pub fn resolved<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<Resolved> {
    let mut events = Vec::new();
    for batch in batches {
        for event in &batch.events {
            let label = batch.label(event).cloned();
            let op = if label.is_some() { 0 } else { event.op };
            let overrides = batch.overrides_of(event).copied();
            events.push(Resolved {
                process: batch.process,
                event: Event {
                    op,
                    overrides: 0,
                    stack: wire::DefinitionId::NONE,
                    ..*event
                },
                label,
                overrides,
            });
        }
    }
    events.sort();
    events
}

pub fn blocks(pieces: &[Read]) -> impl Iterator<Item = &Batch> {
    pieces.iter().filter_map(|read| {
        if let Read::Block(batch) = read {
            Some(batch)
        } else {
            None
        }
    })
}

pub fn encoder(block_events: usize) -> Encoder {
    let mut encoder = Encoder::new(
        0x0403_0201,
        EncoderOptions {
            block_events,
            ..EncoderOptions::default()
        },
    );
    encoder.push_record(&Header::new().into());
    encoder
}

pub fn encode(batches: &[Batch], block_events: usize) -> Vec<u8> {
    let mut encoder = encoder(block_events);
    for batch in batches {
        assert_eq!(encoder.push_batch(batch), 0);
    }
    encoder.flush();
    std::mem::take(encoder.output())
}

/// A frame's kind and any bytes as its body, which get a valid checksum.
pub struct Raw {
    pub kind: u32,
    pub body: Vec<u8>,
}

impl serde::Serialize for Raw {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = serializer.serialize_tuple(self.body.len())?;
        for byte in &self.body {
            bytes.serialize_element(byte)?;
        }
        bytes.end()
    }
}

impl Body for Raw {
    fn kind(&self) -> u32 {
        self.kind
    }
}

pub fn framed(body: &impl Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::append(0x0403_0201, 0, body, &mut bytes).unwrap();
    bytes
}

pub fn raw(kind: u32, body: Vec<u8>) -> Raw {
    Raw { kind, body }
}

/// The kind and body of each good frame.
pub fn bodies(stream: &[u8]) -> Vec<Raw> {
    let mut bodies = Vec::new();
    for piece in stream.split(|&byte| byte == 0) {
        if let Ok(frame) = Frame::parse(&mut piece.to_vec()) {
            bodies.push(raw(frame.kind, frame.body.to_vec()));
        }
    }
    bodies
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn time() -> impl Strategy<Value = u64> {
    const HALF: u64 = wire::limits::TIME_NS / 2;
    prop_oneof![8 => 0..100_000u64, 1 => 0..HALF, 1 => Just(HALF - 1)]
}

fn small() -> impl Strategy<Value = u32> {
    prop_oneof![8 => 0..3u32, 1 => any::<u32>(), 1 => u32::MAX - 2..]
}

/// Makes events that are mostly close together, as real ones are. Extremes, unknown kinds and
/// wrapping correlations are mixed in.
fn event() -> impl Strategy<Value = Event> {
    let kind = prop::sample::select(vec![0, 0, 1, 2, 9, 16, 16, 17, 18, 22, 32, 33, 34, 200])
        .prop_map(Kind::from_code);
    let value = prop_oneof![Just(0), any::<i64>(), Just(i64::MIN), Just(i64::MAX)];
    (
        kind,
        time(),
        time(),
        small(),
        small(),
        small(),
        (0..2u16).prop_map(DeviceId),
        value,
        0..=3u32,
        small().prop_map(wire::DefinitionId),
    )
        .prop_map(
            |(kind, start, duration, op, lane, correlation, device, value, overrides, stack)| {
                let overrides = if kind == Kind::Kernel { overrides } else { 0 };
                let op = if kind.is_labelled() { op % 3 } else { op };
                Event {
                    stack,
                    kind,
                    start,
                    end: start + duration,
                    op,
                    lane,
                    correlation,
                    device,
                    value,
                    overrides,
                }
            },
        )
}

pub fn batches(max_events: usize) -> impl Strategy<Value = Vec<Batch>> {
    let labels = prop::collection::vec(
        (".{0,3}", ".{0,12}").prop_map(|(domain, text)| Label { domain, text }),
        3,
    );
    let field = prop_oneof![4 => Just(0), 4 => 0..300u32, 1 => any::<u32>()];
    let overrides = prop::array::uniform(field)
        .prop_map(Overrides)
        .prop_filter("they change something", |overrides| !overrides.is_none());
    let batch = (
        (0..3u32).prop_map(ProcessId),
        prop::collection::vec(event(), 1..max_events),
        labels,
        prop::collection::vec(overrides, 3),
    );
    let batch = batch.prop_map(|(process, events, labels, overrides)| Batch {
        process,
        events,
        labels,
        overrides,
    });
    prop::collection::vec(batch, 1..4)
}
