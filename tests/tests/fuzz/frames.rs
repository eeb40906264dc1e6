//! Our own format, with valid checksums around hostile contents.

use recordings::variations::Dice;
use serde::ser::{Serialize, SerializeTuple, Serializer};
use trace::{Job, PictureRequest, Span, TileSize, Trace, Window};
use wire::block::{self, Block, RowBlock, Summary, Unpacker};
use wire::frame::{self, Body};
use wire::{Batch, Content, Event, Frame, Kind, Splitter};

use crate::bend::{self, odd_integer, pick};
use crate::{campaign, gptui_campaign};

/// A frame's kind and body.
#[derive(Clone)]
pub struct Raw(pub u32, pub Vec<u8>);

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.1.len())?;
        self.1.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

impl Body for Raw {
    fn kind(&self) -> u32 {
        self.0
    }
}

impl Raw {
    pub fn of(body: &impl Body) -> Self {
        Raw(body.kind(), postcard::to_stdvec(body).unwrap())
    }

    /// Makes a block one of rows, with its events edited. Those that the format cannot carry are left out.
    pub fn edit_events(&mut self, edit: impl FnOnce(&mut Batch)) {
        let (frame, mut batch) = (Frame { kind: self.0, recording: 0, sequence: 0, body: &self.1 }, Batch::default());
        if self.0 != block::KIND
            || Block::parse(&frame).and_then(|it| Unpacker::default().unpack(&it, &mut batch)).is_err()
        {
            return;
        }
        edit(&mut batch);
        let mut rows = Box::new(RowBlock::<{ 64 << 10 }, { 8 << 10 }>::new(batch.process));
        for event in batch.events.iter().filter(|event| event.has_valid_times()) {
            let _ = match batch.label(event) {
                Some(label) => rows.push_labelled(event, &label.domain, &label.text),
                None => !event.kind.is_labelled() && rows.push(event),
            };
        }
        *self = Raw::of(&*rows);
    }
}

pub fn golden() -> Vec<Raw> {
    let bytes = std::fs::read(harness::root().join("tests/golden/version1.bin")).unwrap();
    let (mut rest, mut splitter, mut frames) = (&bytes[..], Splitter::default(), Vec::new());
    while let Some(piece) = splitter.next_piece(&mut rest) {
        frames.extend(piece.frame.map(|frame| Raw(frame.kind, frame.body.to_vec())));
    }
    frames
}

pub fn seal(frames: &[Raw]) -> Vec<u8> {
    let mut bytes = Vec::new();
    (0..).zip(frames).for_each(|(sequence, raw)| frame::append(1, sequence, raw, &mut bytes).unwrap());
    bytes
}

fn bend_event(dice: &mut Dice, event: &mut Event) {
    match dice.below(9) {
        0 => event.start = odd_integer(dice, event.end),
        1 => event.end = odd_integer(dice, event.start),
        2 => (event.start, event.end) = Some(odd_integer(dice, event.start)).map(|time| (time, time)).unwrap(),
        3 => event.op = odd_integer(dice, event.op.into()) as u32,
        4 => event.lane = odd_integer(dice, event.lane.into()) as u32,
        5 => event.device = wire::DeviceId(odd_integer(dice, 0) as u16),
        6 => event.correlation = odd_integer(dice, event.correlation.into()) as u32,
        7 => event.kind = Kind::from_code(*pick(dice, &[0, 1, 2, 3, 9, 16, 17, 18, 19, 25, 32, 33, 34, 40, 255])),
        _ => event.value = odd_integer(dice, event.value as u64) as i64,
    }
}

/// The same dice for several events make sums overflow, which one alone seldom does.
fn bend_events(dice: &mut Dice, batch: &mut Batch) {
    let (seed, one_in) =
        (dice.below(1 << 40), *pick(dice, &[1, 3, batch.events.len() as u64, batch.events.len() as u64]));
    batch.events.iter_mut().filter(|_| dice.below(one_in) == 0).for_each(|event| bend_event(&mut Dice(seed), event));
}

pub fn bend_frames(dice: &mut Dice, mut frames: Vec<Raw>) -> Vec<Raw> {
    for _ in 0..=dice.below(6) {
        let [at, other] = [(); 2].map(|()| dice.below(frames.len() as u64) as usize);
        match dice.below(12) {
            0 => drop(frames.remove(at)),
            1 => frames.insert(other, frames[at].clone()),
            2 => frames.swap(at, other),
            3..=6 => {
                let blocks: Vec<usize> = (0..frames.len()).filter(|&at| frames[at].0 == block::KIND).collect();
                frames[*pick(dice, &blocks)].edit_events(|batch| bend_events(dice, batch));
            }
            _ => bend::binary(dice, &mut frames[at].1),
        }
    }
    frames
}

/// Bends one column after undoing its compression, which would otherwise catch nearly every change.
fn bend_column(dice: &mut Dice, body: &[u8]) -> Vec<u8> {
    let (summary, mut packed): (Summary, &[u8]) = postcard::from_bytes(body).unwrap();
    let mut columns = Vec::new();
    while let Ok(((tag, codec, length, bytes), rest)) = postcard::take_from_bytes::<(u8, u8, usize, &[u8])>(packed) {
        columns.push((tag, if codec == 0 { bytes.to_vec() } else { zstd::bulk::decompress(bytes, length).unwrap() }));
        packed = rest;
    }
    for _ in 0..=dice.below(3) {
        let at = dice.below(columns.len() as u64) as usize;
        bend::binary(dice, &mut columns[at].1);
    }
    let plain = columns.iter().flat_map(|(tag, bytes)| postcard::to_stdvec(&(tag, 0u8, bytes.len(), bytes)).unwrap());
    postcard::to_stdvec(&(summary, plain.collect::<Vec<u8>>())).unwrap()
}

/// Whatever is accepted must keep the decoder's promises.
fn decode(mut bytes: &[u8]) -> crate::Verdict {
    let (mut splitter, mut unpacker, mut batch) = (Splitter::default(), Unpacker::default(), Batch::default());
    block::Peek::new(bytes.get(1..).unwrap_or_default());
    while let Some(piece) = splitter.next_piece(&mut bytes) {
        if let Ok(Ok(Content::Block(block))) = piece.frame.map(|frame| Content::parse(&frame))
            && unpacker.unpack(&block, &mut batch).is_ok()
        {
            let is_sound =
                |event: &Event| event.has_valid_times() && event.kind.is_labelled() == batch.label(event).is_some();
            assert!(batch.events.iter().all(is_sound) && Summary::of(batch.process, &batch.events) == block.summary);
        }
    }
    splitter.finish();
    Ok(())
}

#[test]
fn frames() {
    let golden = golden();
    let make = |dice: &mut Dice| {
        let mut frame = pick(dice, &golden).clone();
        (0..=dice.below(3)).for_each(|_| bend::binary(dice, &mut frame.1));
        let mut bytes = seal(&[frame, pick(dice, &golden).clone()]);
        (0..dice.below(4).saturating_sub(1)).for_each(|_| bend::binary(dice, &mut bytes));
        bytes
    };
    campaign("frames", 2000, make, decode);
}

#[test]
fn blocks() {
    let blocks: Vec<Raw> = golden().into_iter().filter(|frame| frame.0 == block::KIND).collect();
    let make = |dice: &mut Dice| {
        let block = pick(dice, &blocks);
        seal(&[Raw(block::KIND, bend_column(dice, &block.1))])
    };
    campaign("blocks", 1000, make, decode);
}

/// The same cases as `traces` without the cost of a process, and so a hundred times as many.
#[test]
fn index() {
    let golden = golden();
    let check = |input: &[u8]| {
        let Ok(trace) = Trace::from_bytes(input, TileSize { tile_events: 40, section_events: 100 }) else {
            return Ok(());
        };
        let (view, job, middle) = (trace.view(), Job::painting(), Span::new(2_000_000, 12_000_000));
        for window in [Window::ALL, middle.into()] {
            let totals = view.try_totals(window, &job).unwrap();
            let _ = (view.steps(&totals, &job), view.estimates(totals.span, &job), view.holes());
            formats::write_perfetto(&view, window, &mut std::io::sink(), &Default::default()).unwrap();
        }
        let (lanes, series) = (Vec::from_iter(view.lanes()), Vec::from_iter(view.series()));
        for window in [Span::new(0, view.span().end.max(80)), middle] {
            view.picture(&PictureRequest { window, columns: 80, lanes: &lanes, series: &series, deadline: None });
        }
        Ok(())
    };
    campaign("index", 200, |dice: &mut Dice| seal(&bend_frames(dice, golden.clone())), check);
}

#[test]
fn traces() {
    const LINES: [&str; 14] = [
        "summary case",
        "summary case --format json --from 1ms --to 9ms",
        "kernels case --by shape",
        "kernels case --format csv",
        "gaps case",
        "ranges case",
        "metrics case",
        "events case",
        "show case",
        "show case --screen node --from -3ms",
        "show case --screen kernels",
        "diff case case",
        "save case out.pftrace --force",
        "save case out.bin --force --from 2ms --to 8ms",
    ];
    let golden = golden();
    let make = |dice: &mut Dice| seal(&bend_frames(dice, golden.clone()));
    gptui_campaign("traces", 20, make, &LINES);
}
