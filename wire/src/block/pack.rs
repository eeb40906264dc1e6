//! Packs a batch into predicted columns. The order and the contexts are the writer's choice, and a
//! reader follows any.

use rustc_hash::{FxHashMap, FxHashSet};

use super::bits::{BitWriter, bit_length, push_varint, zigzag};
use super::column::tag;
use super::compress::{Compressor, Redundancy};
use super::model::{
    Coder, DIRECT_TOKENS, GpuInterval, Model, Part, Predictor, Signature, TICK_BITS,
};
use super::order::Order;
use super::override_columns;
use super::packed::Block;
use super::summary::Summary;
use crate::{Batch, DefinitionId, Event, body};

/// Below this many events, contexts finer than the signature cost more to describe than they save.
const EVENTS_FOR_FINE_CONTEXTS: usize = 1500;

/// Packs batches into blocks, in buffers that are kept from block to block.
#[derive(Default)]
pub struct Packer {
    order: Order,
    signatures: Vec<Signature>,
    signature_indexes: FxHashMap<Signature, u16>,
    /// The signature of each event, in order.
    sequence: Vec<u16>,
    contexts: FxHashMap<u64, u32>,
    /// The stacks that the events have, each once.
    stacks: FxHashSet<DefinitionId>,
    model: Model,
    columns: [Vec<u8>; tag::COUNT],
    compressor: Compressor,
    packed: Vec<u8>,
}

/// A block that has just been packed.
pub struct PackerOutput<'a> {
    pub block: Block<'a>,
    signatures: &'a [Signature],
    stacks: &'a FxHashSet<DefinitionId>,
}

impl PackerOutput<'_> {
    /// The names, shapes and stacks that the block's events refer to. One may come several times.
    pub fn definitions(&self) -> impl Iterator<Item = DefinitionId> {
        let defined = self
            .signatures
            .iter()
            .filter(|signature| signature.kind.is_defined());
        let ops = defined.map(|signature| DefinitionId(signature.op));
        ops.chain(self.stacks.iter().copied())
    }
}

impl Packer {
    /// Packs a batch, which must be within the limits of a block.
    pub fn pack(&mut self, batch: &Batch) -> PackerOutput<'_> {
        let summary = Summary::of(batch.process, &batch.events);
        for column in &mut self.columns {
            column.clear();
        }
        for label in &batch.labels {
            body::append(&mut self.columns[usize::from(tag::LABELS)], label);
        }

        self.order.arrange(&batch.events);
        self.number_signatures(&batch.events);
        self.model.reset(&self.signatures, summary.first_ns);
        self.code(&batch.events);
        if !batch.overrides.is_empty() {
            self.code_overrides(batch);
        }

        self.code_stacks(&batch.events);

        self.packed.clear();
        for (tag, column) in (0..)
            .zip(&self.columns)
            .filter(|(_, column)| !column.is_empty())
        {
            let redundancy = match tag {
                tag::HOST_TOKENS | tag::GPU_TOKENS | tag::GPU_REMAINDERS => Redundancy::Frequencies,
                tag::BITS => Redundancy::None,
                _ => Redundancy::Sequences,
            };
            self.compressor
                .append(&mut self.packed, tag, column, redundancy);
        }
        PackerOutput {
            block: Block {
                summary,
                columns: &self.packed,
            },
            signatures: &self.signatures,
            stacks: &self.stacks,
        }
    }

    fn code_overrides(&mut self, batch: &Batch) {
        let tags = [tag::OVERRIDE_MASKS, tag::OVERRIDE_VALUES].map(usize::from);
        let [masks, values] = self
            .columns
            .get_disjoint_mut(tags)
            .expect("the tags are those of two columns");
        let events = self
            .order
            .indexes
            .iter()
            .map(|&index| &batch.events[index as usize]);
        override_columns::write(batch, events, masks, values);
    }

    fn code_stacks(&mut self, events: &[Event]) {
        self.stacks.clear();
        let column = &mut self.columns[usize::from(tag::STACKS)];
        let mut needed_bytes = 0;
        for &index in &self.order.indexes {
            let stack = events[index as usize].stack;
            push_varint(column, stack.0.into());
            if stack != DefinitionId::NONE {
                self.stacks.insert(stack);
                needed_bytes = column.len();
            }
        }
        column.truncate(needed_bytes);
    }

    /// Numbers the signatures in the order in which they first come.
    fn number_signatures(&mut self, events: &[Event]) {
        self.signatures.clear();
        self.signature_indexes.clear();
        self.sequence.clear();
        for &index in &self.order.indexes {
            let signature = Signature::of(&events[index as usize]);
            let number = *self.signature_indexes.entry(signature).or_insert_with(|| {
                body::append(&mut self.columns[usize::from(tag::SIGNATURES)], &signature);
                self.signatures.push(signature);
                (self.signatures.len() - 1) as u16
            });
            self.sequence.push(number);
        }
    }

    /// The signature of the event that lies `offset` from `position`, or 0 beyond the block's ends.
    #[inline]
    fn signature_at(&self, position: usize, offset: isize) -> u16 {
        self.sequence
            .get(position.wrapping_add_signed(offset))
            .copied()
            .unwrap_or(0)
    }

    #[inline]
    fn is_gpu_work(&self, signature: u16) -> bool {
        self.signatures[usize::from(signature)].kind.is_gpu_work()
    }

    /// The key of an event's context. Launch calls all look alike, so what tells them apart is the
    /// work before and after.
    fn context_key(&self, position: usize) -> u64 {
        let own = self.signature_at(position, 0);
        let is_gpu_work = self.is_gpu_work(own);

        let mut before = 0;
        if self.sequence.len() >= EVENTS_FOR_FINE_CONTEXTS {
            before = self.signature_at(position, -1);
            if is_gpu_work && !self.is_gpu_work(before) {
                before = self.signature_at(position, -2);
            }
        }
        let after = if is_gpu_work {
            0
        } else {
            self.signature_at(position, 1)
        };
        u64::from(own) << 32 | u64::from(before) << 16 | u64::from(after)
    }

    /// Writes each event's context and numbers to the columns.
    fn code(&mut self, events: &[Event]) {
        self.contexts.clear();
        let mut bits = BitWriter::default();
        let mut previous = 0;
        for position in 0..self.order.indexes.len() {
            let key = self.context_key(position);
            let new_context = self.contexts.len() as u32;
            let context = *self.contexts.entry(key).or_insert(new_context);
            let jump = if context == new_context {
                let signature = self.sequence[position];
                push_varint(
                    &mut self.columns[usize::from(tag::CONTEXTS)],
                    signature.into(),
                );
                self.model.open_context(signature.into());
                0
            } else {
                zigzag(i64::from(context) - i64::from(previous)) + 1
            };
            push_varint(&mut self.columns[usize::from(tag::ORDER)], jump);
            previous = context;

            let event = &events[self.order.indexes[position] as usize];
            self.model.code(
                context as usize,
                &mut Writer {
                    event,
                    columns: &mut self.columns,
                    bits: &mut bits,
                },
            );
        }
        bits.finish(&mut self.columns[usize::from(tag::BITS)]);
    }
}

/// The coder that writes the numbers of one event.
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

    /// Writes the error of the guess as a token in the column `tokens`, and raw bits.
    #[inline]
    fn write_error(&mut self, tokens: u8, actual: i64, predictor: &Predictor) {
        let error = predictor.error(actual);
        let mut raw_bits = predictor.noise_bits();
        let scaled = error >> raw_bits;
        let mut token = scaled as u8;
        if scaled >= DIRECT_TOKENS.into() {
            // The token gives the error's length, so its highest bit need not be stored.
            token = DIRECT_TOKENS + (bit_length(scaled) - 5) as u8;
            raw_bits = bit_length(error) - 1;
        }
        self.column(tokens).push(token);
        self.bits
            .push(&mut self.columns[usize::from(tag::BITS)], error, raw_bits);
    }
}

impl Coder for Writer<'_> {
    fn host(&mut self, part: Part, base: u64, predictor: &Predictor) -> i64 {
        let distance = self.distance(part, base);
        self.write_error(tag::HOST_TOKENS, distance, predictor);
        distance
    }

    fn gpu(&mut self, part: Part, base: u64, offset: i64, predictor: &Predictor) -> GpuInterval {
        let distance = self.distance(part, base);
        let ticks = (distance >> TICK_BITS).wrapping_sub(offset);
        let remainder = distance & ((1 << TICK_BITS) - 1);
        self.write_error(tag::GPU_TOKENS, ticks, predictor);
        self.column(tag::GPU_REMAINDERS).push(remainder as u8);
        GpuInterval {
            ticks,
            remainder_ns: remainder as u64,
        }
    }

    fn correlation(&mut self, previous: u32) -> u32 {
        let delta = self.event.correlation.wrapping_sub(previous) as i32;
        push_varint(self.column(tag::CORRELATIONS), zigzag(delta.into()));
        self.event.correlation
    }

    fn value(&mut self, previous: i64) -> i64 {
        let delta = self.event.value.wrapping_sub(previous);
        push_varint(self.column(tag::VALUES), zigzag(delta));
        self.event.value
    }
}
