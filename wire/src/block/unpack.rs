//! The only decoder of blocks. It trusts nothing in them.

use std::ops::Range;

use super::bits::{BitReader, ByteReader, unzigzag};
use super::column::{Column, tag};
use super::compress::Decompressor;
use super::model::{Coder, DIRECT_TOKENS, GpuInterval, Model, Part, Predictor, Signature};
use super::override_columns;
use super::packed::Block;
use super::rows::Row;
use super::summary::Summary;
use crate::{Batch, DefinitionId, Error, Event, Label, body, limits};

/// Unpacks blocks, in buffers that are kept from block to block.
#[derive(Default)]
pub struct Unpacker {
    decompressor: Decompressor,
    columns: Columns,
    signatures: Vec<Signature>,
    model: Model,
}

/// The decompressed columns of one block, and where the column of each tag lies.
#[derive(Default)]
struct Columns {
    bytes: Vec<u8>,
    spans: [Range<usize>; tag::COUNT],
}

impl Columns {
    fn get(&self, tag: u8) -> &[u8] {
        &self.bytes[self.spans[usize::from(tag)].clone()]
    }

    fn reader(&self, tag: u8) -> ByteReader<'_> {
        ByteReader::new(self.get(tag))
    }
}

impl Unpacker {
    /// Replaces the contents of `batch` with the block's events, in the order in which they were
    /// written.
    ///
    /// On success the events match the block's summary and have valid times, and every index of a
    /// label or of overrides is in range. On an error `batch` has no events.
    pub fn unpack(&mut self, block: &Block<'_>, batch: &mut Batch) -> Result<(), Error> {
        batch.process = block.summary.process;
        batch.events.clear();
        batch.labels.clear();
        batch.overrides.clear();
        self.fill(block, batch)
            .inspect_err(|_| batch.events.clear())
    }

    fn fill(&mut self, block: &Block<'_>, batch: &mut Batch) -> Result<(), Error> {
        self.expand(block.columns)?;
        let count = block.summary.events as usize;
        batch.events.reserve(count);
        read_list(
            self.columns.get(tag::LABELS),
            count,
            "label",
            |(domain, text)| {
                batch.labels.push(Label::new(domain, text));
            },
        )?;

        let rows = self.columns.get(tag::ROWS);
        if rows.is_empty() {
            self.read_predicted(&block.summary, &mut batch.events)?;
        } else {
            read_list(rows, count, "row", |row: Row| {
                batch.events.push(row.event())
            })?;
        }

        if !self.columns.get(tag::STACKS).is_empty() {
            read_stacks(self.columns.reader(tag::STACKS), &mut batch.events)?;
        }
        let masks = self.columns.get(tag::OVERRIDE_MASKS);
        if !masks.is_empty() {
            override_columns::read(masks, self.columns.get(tag::OVERRIDE_VALUES), batch)?;
        }

        check_events(batch, &block.summary)
    }

    /// Decompresses the columns whose tags are known.
    fn expand(&mut self, mut packed: &[u8]) -> Result<(), Error> {
        let Columns { bytes, spans } = &mut self.columns;
        *spans = Default::default();
        let mut used = 0;
        while !packed.is_empty() {
            let column: Column<'_> = body::take(&mut packed, "column")?;
            let Some(span) = spans.get_mut(usize::from(column.tag)) else {
                continue;
            };
            if column.length > limits::BLOCK_BYTES - used {
                return Err(Error::TooLarge("a block's decompressed size"));
            }
            *span = used..used + column.length;
            used = span.end;
            bytes.resize(used.max(bytes.len()), 0);
            self.decompressor
                .expand(&column, &mut bytes[span.clone()])?;
        }
        Ok(())
    }

    fn read_predicted(&mut self, summary: &Summary, events: &mut Vec<Event>) -> Result<(), Error> {
        let columns = &self.columns;
        let count = summary.events as usize;
        self.signatures.clear();
        read_list(
            columns.get(tag::SIGNATURES),
            count,
            "signature",
            |signature| self.signatures.push(signature),
        )?;
        self.model.reset(&self.signatures, summary.first_ns);

        let mut order = columns.reader(tag::ORDER);
        let mut contexts = columns.reader(tag::CONTEXTS);
        let mut reader = Reader {
            correlations: columns.reader(tag::CORRELATIONS),
            values: columns.reader(tag::VALUES),
            host_tokens: columns.reader(tag::HOST_TOKENS),
            gpu_tokens: columns.reader(tag::GPU_TOKENS),
            remainders: columns.reader(tag::GPU_REMAINDERS),
            bits: BitReader::new(columns.get(tag::BITS)),
        };
        let mut context = 0usize;
        for _ in 0..count {
            context = match order.varint() {
                0 if self.model.open_context(contexts.varint() as usize) => {
                    self.model.context_count() - 1
                }
                0 => usize::MAX,
                jump => context.wrapping_add_signed(unzigzag(jump - 1) as isize),
            };
            if context >= self.model.context_count() {
                return Err(Error::Malformed("context"));
            }
            events.push(self.model.code(context, &mut reader));
        }

        let Reader {
            correlations,
            values,
            host_tokens,
            gpu_tokens,
            remainders,
            bits,
        } = reader;
        let byte_readers = [
            order,
            contexts,
            correlations,
            values,
            host_tokens,
            gpu_tokens,
            remainders,
        ];
        if bits.overran() || byte_readers.iter().any(ByteReader::overran) {
            return Err(Error::Malformed("column"));
        }
        Ok(())
    }
}

/// Gives the events their stacks. Those beyond the column's end have none.
fn read_stacks(mut column: ByteReader<'_>, events: &mut [Event]) -> Result<(), Error> {
    for event in events {
        let id = u32::try_from(column.varint()).map_err(|_| Error::Malformed("stack"))?;
        event.stack = DefinitionId(id);
    }
    Ok(())
}

/// Checks that the events have valid times and labels, and are those that the summary describes.
fn check_events(batch: &Batch, expected: &Summary) -> Result<(), Error> {
    let mut summary = Summary::new(batch.process);
    let mut is_valid = true;
    for event in &batch.events {
        summary.add(event);
        is_valid &= event.start <= event.end
            && (!event.kind.is_labelled() || (event.op as usize) < batch.labels.len());
    }
    if is_valid && summary == *expected {
        Ok(())
    } else {
        Err(Error::Malformed("block"))
    }
}

/// Reads postcard values to the end of a column. More than `max_items` is an error.
fn read_list<'a, T: serde::Deserialize<'a>>(
    mut column: &'a [u8],
    max_items: usize,
    what: &'static str,
    mut each: impl FnMut(T),
) -> Result<(), Error> {
    for _ in 0..max_items {
        if column.is_empty() {
            break;
        }
        each(body::take(&mut column, what)?);
    }
    if column.is_empty() {
        Ok(())
    } else {
        Err(Error::Malformed(what))
    }
}

/// The coder that reads the numbers of events.
struct Reader<'a> {
    correlations: ByteReader<'a>,
    values: ByteReader<'a>,
    host_tokens: ByteReader<'a>,
    gpu_tokens: ByteReader<'a>,
    remainders: ByteReader<'a>,
    bits: BitReader<'a>,
}

#[inline(always)]
fn read_number(token: u8, bits: &mut BitReader<'_>, predictor: &Predictor) -> i64 {
    let mut raw_bits = predictor.noise_bits();
    let mut high = u64::from(token);
    if let Some(extra) = token.checked_sub(DIRECT_TOKENS) {
        // The token gives the error's length, and its highest bit is 1.
        high = 1;
        raw_bits = (raw_bits + 4 + u32::from(extra)).min(63);
    }
    predictor
        .guess()
        .wrapping_add(unzigzag(high << raw_bits | bits.take(raw_bits)))
}

impl Coder for Reader<'_> {
    #[inline(always)]
    fn host(&mut self, _: Part, _: u64, predictor: &Predictor) -> i64 {
        read_number(self.host_tokens.byte(), &mut self.bits, predictor)
    }

    #[inline(always)]
    fn gpu(&mut self, _: Part, _: u64, _: i64, predictor: &Predictor) -> GpuInterval {
        let ticks = read_number(self.gpu_tokens.byte(), &mut self.bits, predictor);
        GpuInterval {
            ticks,
            remainder_ns: self.remainders.byte().into(),
        }
    }

    #[inline(always)]
    fn correlation(&mut self, previous: u32) -> u32 {
        previous.wrapping_add(unzigzag(self.correlations.varint()) as u32)
    }

    #[inline(always)]
    fn value(&mut self, previous: i64) -> i64 {
        previous.wrapping_add(unzigzag(self.values.varint()))
    }
}
