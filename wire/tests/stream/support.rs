use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wire::block::Unpacker;
use wire::record::Header;
use wire::{
    Batch, Content, DeviceId, Encoder, EncoderOptions, Event, Kind, Label, Overrides, Piece, ProcessId, Record,
    Skipped, Splitter,
};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(0x6770_7475), failure_persistence: None, ..Default::default() }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Record(Record),
    Block(Batch),
    Unknown,
    Refused(wire::Error),
    Skipped(Skipped),
}

/// Each piece with the bytes that it covers. The stream is fed `chunk` bytes at a time.
pub fn read_in_chunks(bytes: &[u8], chunk: usize) -> Vec<(std::ops::Range<usize>, Read)> {
    let (mut splitter, mut unpacker, mut pieces) = (Splitter::default(), Unpacker::default(), Vec::new());
    let mut take = |piece: Piece<'_>| {
        let read = match piece.frame.map(|frame| Content::parse(&frame)) {
            Ok(Ok(Content::Record(record))) => Read::Record(record),
            Ok(Ok(Content::Block(block))) => {
                let mut batch = Batch::default();
                unpacker.unpack(&block, &mut batch).map_or_else(Read::Refused, |()| Read::Block(batch))
            }
            Ok(Ok(Content::Unknown)) => Read::Unknown,
            Ok(Err(error)) => Read::Refused(error),
            Err(skipped) => Read::Skipped(skipped),
        };
        pieces.push((piece.offset as usize..(piece.offset + piece.length) as usize, read));
    };
    for mut rest in bytes.chunks(chunk) {
        while let Some(piece) = splitter.next_piece(&mut rest) {
            take(piece);
        }
    }
    splitter.finish().map(take);
    pieces
}

pub fn read(bytes: &[u8]) -> Vec<Read> {
    read_in_chunks(bytes, 1 << 20).into_iter().map(|(_, read)| read).collect()
}

pub fn records(bytes: &[u8]) -> Vec<Record> {
    read(bytes)
        .into_iter()
        .filter_map(|read| if let Read::Record(record) = read { Some(record) } else { None })
        .collect()
}

/// In a form that does not depend on order or on the indexes of labels and overrides.
pub fn resolved<'a>(
    batches: impl IntoIterator<Item = &'a Batch>,
) -> Vec<(ProcessId, Event, Option<Label>, Option<Overrides>)> {
    let resolve = |batch: &'a Batch| {
        batch.events.iter().map(move |event| {
            let label = batch.label(event).cloned();
            let op = if label.is_some() { 0 } else { event.op };
            (batch.process, Event { op, overrides: 0, ..*event }, label, batch.overrides_of(event).copied())
        })
    };
    let mut events: Vec<_> = batches.into_iter().flat_map(resolve).collect();
    events.sort();
    events
}

pub fn blocks(pieces: &[Read]) -> impl Iterator<Item = &Batch> {
    pieces.iter().filter_map(|read| if let Read::Block(batch) = read { Some(batch) } else { None })
}

pub fn encoder(block_events: usize) -> Encoder {
    let mut encoder = Encoder::new(0x0403_0201, EncoderOptions { block_events, ..EncoderOptions::default() });
    encoder.push_record(&Header::new().into());
    encoder
}

pub fn encode(batches: &[Batch], block_events: usize) -> Vec<u8> {
    let mut encoder = encoder(block_events);
    batches.iter().for_each(|batch| assert_eq!(encoder.push_batch(batch), 0));
    encoder.flush();
    std::mem::take(encoder.output())
}

/// Mostly close together, as real ones are, with extremes mixed in. Unknown kinds and wrapping correlations too.
fn event() -> impl Strategy<Value = Event> {
    const HALF: u64 = wire::limits::TIME_NS / 2;
    let time = || prop_oneof![8 => 0..100_000u64, 1 => 0..HALF, 1 => Just(HALF - 1)];
    let kind = prop::sample::select(vec![0, 0, 1, 2, 9, 16, 16, 17, 18, 32, 33, 34, 200]).prop_map(Kind::from_code);
    let small = || prop_oneof![8 => 0..3u32, 1 => any::<u32>(), 1 => u32::MAX - 2..];
    let value = prop_oneof![Just(0), any::<i64>(), Just(i64::MIN), Just(i64::MAX)];
    (kind, time(), time(), small(), small(), small(), (0..2u16).prop_map(DeviceId), value, 0..=3u32).prop_map(
        |(kind, start, duration, op, lane, correlation, device, value, overrides)| {
            let overrides = if kind == Kind::Kernel { overrides } else { 0 };
            let op = if kind.is_labelled() { op % 3 } else { op };
            Event { kind, start, end: start + duration, op, lane, correlation, device, value, overrides }
        },
    )
}

pub fn batches(most_events: usize) -> impl Strategy<Value = Vec<Batch>> {
    let labels = prop::collection::vec((".{0,3}", ".{0,12}").prop_map(|(domain, text)| Label { domain, text }), 3);
    let field = prop_oneof![4 => Just(0), 4 => 0..300u32, 1 => any::<u32>()];
    let overrides =
        prop::array::uniform(field).prop_map(Overrides).prop_filter("they change something", |it| !it.is_none());
    let batch = (
        (0..3u32).prop_map(ProcessId),
        prop::collection::vec(event(), 1..most_events),
        labels,
        prop::collection::vec(overrides, 3),
    );
    let batch = batch.prop_map(|(process, events, labels, overrides)| Batch { process, events, labels, overrides });
    prop::collection::vec(batch, 1..4)
}
