//! Packs a batch into predicted columns. Order and contexts are this side's choice; a reader follows any.

use rustc_hash::FxHashMap;

use super::bits::{BitWriter, bit_length, push_varint, zigzag};
use super::compress::{Compressor, Texture};
use super::model::{Coder, DIRECT_TOKENS, Model, Part, Predictor, Signature, TICK_BITS, tag};
use super::order::Order;
use super::{Block, Summary, override_columns};
use crate::{Batch, Event, body};

/// Below this many events, contexts finer than the signature cost more to describe than they save.
const EVENTS_FOR_FINE_CONTEXTS: usize = 1500;

/// Buffers that are kept from block to block.
#[derive(Default)]
pub struct Packer {
    order: Order,
    signatures: Vec<Signature>,
    signature_indexes: FxHashMap<Signature, u16>,
    /// The signature of each event, in order.
    sequence: Vec<u16>,
    contexts: FxHashMap<u64, u32>,
    model: Model,
    columns: [Vec<u8>; tag::COUNT],
    compressor: Compressor,
    packed: Vec<u8>,
}

impl Packer {
    /// `batch` is within the limits of a block. Also returns what the block refers to.
    pub fn pack(&mut self, batch: &Batch) -> (Block<'_>, &[Signature]) {
        let summary = Summary::of(batch.process, &batch.events);
        self.columns.iter_mut().for_each(Vec::clear);
        for label in &batch.labels {
            body::append(&mut self.columns[usize::from(super::tag::LABELS)], label);
        }
        self.order.arrange(&batch.events);
        self.number_signatures(&batch.events);
        self.model.reset(&self.signatures, summary.first_ns);
        self.code(&batch.events);
        if !batch.overrides.is_empty() {
            self.code_overrides(batch);
        }

        self.packed.clear();
        for (tag, column) in (0..).zip(&self.columns).filter(|(_, column)| !column.is_empty()) {
            let texture = match tag {
                tag::HOST_TOKENS | tag::GPU_TOKENS | tag::GPU_REMAINDERS => Texture::Noisy,
                tag::BITS => Texture::Random,
                _ => Texture::Repeating,
            };
            self.compressor.append(&mut self.packed, tag, column, texture);
        }
        (Block { summary, columns: &self.packed }, &self.signatures)
    }

    fn code_overrides(&mut self, batch: &Batch) {
        let tags = [super::tag::OVERRIDE_MASKS, super::tag::OVERRIDE_VALUES].map(usize::from);
        let [masks, values] = self.columns.get_disjoint_mut(tags).expect("the tags are those of two columns");
        let events = self.order.indexes.iter().map(|&index| &batch.events[index as usize]);
        override_columns::write(batch, events, masks, values);
    }

    fn number_signatures(&mut self, events: &[Event]) {
        self.signatures.clear();
        self.signature_indexes.clear();
        self.sequence.clear();
        for &index in &self.order.indexes {
            let signature = Signature::of(&events[index as usize]);
            self.sequence.push(*self.signature_indexes.entry(signature).or_insert_with(|| {
                body::append(&mut self.columns[usize::from(tag::SIGNATURES)], &signature);
                self.signatures.push(signature);
                (self.signatures.len() - 1) as u16
            }));
        }
    }

    /// Launch calls all look alike, so what tells them apart is the work before and after.
    fn context_key(&self, position: usize) -> [u16; 3] {
        let at = |offset| self.sequence.get(position.wrapping_add_signed(offset)).copied().unwrap_or(0);
        let is_gpu_work = |signature: u16| self.signatures[usize::from(signature)].kind.is_gpu_work();
        match at(0) {
            own if self.sequence.len() < EVENTS_FOR_FINE_CONTEXTS && is_gpu_work(own) => [own, 0, 0],
            own if self.sequence.len() < EVENTS_FOR_FINE_CONTEXTS => [own, 0, at(1)],
            own if is_gpu_work(own) => [own, if is_gpu_work(at(-1)) { at(-1) } else { at(-2) }, 0],
            own => [own, at(-1), at(1)],
        }
    }

    fn code(&mut self, events: &[Event]) {
        self.contexts.clear();
        let (mut bits, mut previous) = (BitWriter::default(), 0);
        for position in 0..self.order.indexes.len() {
            let (key, fresh) = (self.context_key(position), self.contexts.len() as u32);
            let context =
                *self.contexts.entry(key.iter().fold(0, |all, &part| all << 16 | u64::from(part))).or_insert(fresh);
            let step = if context == fresh {
                push_varint(&mut self.columns[usize::from(tag::CONTEXTS)], key[0].into());
                self.model.open_context(key[0].into());
                0
            } else {
                zigzag(i64::from(context) - i64::from(previous)) + 1
            };
            push_varint(&mut self.columns[usize::from(tag::ORDER)], step);
            previous = context;
            let event = &events[self.order.indexes[position] as usize];
            self.model.code(context as usize, &mut Writer { event, columns: &mut self.columns, bits: &mut bits });
        }
        bits.finish(&mut self.columns[usize::from(tag::BITS)]);
    }
}

struct Writer<'a> {
    event: &'a Event,
    columns: &'a mut [Vec<u8>; tag::COUNT],
    bits: &'a mut BitWriter,
}

impl Writer<'_> {
    fn column(&mut self, tag: u8) -> &mut Vec<u8> {
        &mut self.columns[usize::from(tag)]
    }

    fn distance(&self, part: Part, base: u64) -> i64 {
        let time = match part {
            Part::Start => self.event.start,
            Part::Duration => self.event.duration(),
        };
        time.wrapping_sub(base) as i64
    }

    #[inline]
    fn write_error(&mut self, tokens: u8, actual: i64, predictor: &Predictor) {
        let (error, noise_bits) = (predictor.error(actual), predictor.noise_bits());
        let (token, raw_bits) = match error >> noise_bits {
            scaled if scaled < DIRECT_TOKENS.into() => (scaled as u8, noise_bits),
            scaled => (DIRECT_TOKENS + (bit_length(scaled) - 5) as u8, bit_length(error) - 1),
        };
        self.column(tokens).push(token);
        self.bits.push(&mut self.columns[usize::from(tag::BITS)], error, raw_bits);
    }
}

impl Coder for Writer<'_> {
    fn host(&mut self, part: Part, base: u64, predictor: &Predictor) -> i64 {
        let distance = self.distance(part, base);
        self.write_error(tag::HOST_TOKENS, distance, predictor);
        distance
    }

    fn gpu(&mut self, part: Part, base: u64, offset: i64, predictor: &Predictor) -> (i64, u64) {
        let distance = self.distance(part, base);
        let (ticks, remainder) = ((distance >> TICK_BITS).wrapping_sub(offset), distance & ((1 << TICK_BITS) - 1));
        self.write_error(tag::GPU_TOKENS, ticks, predictor);
        self.column(tag::GPU_REMAINDERS).push(remainder as u8);
        (ticks, remainder as u64)
    }

    fn correlation(&mut self, previous: u32) -> u32 {
        let step = self.event.correlation.wrapping_sub(previous) as i32;
        push_varint(self.column(tag::CORRELATIONS), zigzag(step.into()));
        self.event.correlation
    }

    fn value(&mut self, previous: i64) -> i64 {
        let step = self.event.value.wrapping_sub(previous);
        push_varint(self.column(tag::VALUES), zigzag(step));
        self.event.value
    }
}
