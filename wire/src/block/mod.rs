//! Blocks: a batch of one process's events in tagged columns, with a summary that can be read without unpacking.
//!
//! A block holds its events either as plain rows, which cost almost nothing to write, or as predicted columns,
//! which are a fifth of the size.

mod override_columns;
mod rows;

#[cfg(feature = "std")]
mod bits;
#[cfg(feature = "std")]
mod compress;
#[cfg(feature = "std")]
mod model;
#[cfg(feature = "std")]
mod order;
#[cfg(feature = "std")]
mod pack;
#[cfg(feature = "std")]
mod peek;
#[cfg(feature = "std")]
mod unpack;

#[cfg(feature = "std")]
pub use pack::Packer;
#[cfg(feature = "std")]
pub use peek::Peek;
pub use rows::RowBlock;
#[cfg(feature = "std")]
pub use unpack::Unpacker;

use serde::{Deserialize, Serialize};

use crate::frame::{Body, Frame};
use crate::{Error, Event, Kind, ProcessId, body, limits};

/// The frame kind of a block.
pub const KIND: u32 = 2;

/// What a block holds, enough to index it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub process: ProcessId,
    /// Of every kind.
    pub events: u32,
    /// The earliest start and the latest end of all events.
    pub first_ns: u64,
    pub last_ns: u64,
    /// All GPU work, of which the next three are parts.
    pub gpu_events: u32,
    pub kernels: u32,
    pub copies: u32,
    pub memsets: u32,
    /// The earliest start and the latest end of GPU work, or both 0.
    pub gpu_first_ns: u64,
    pub gpu_last_ns: u64,
}

impl Summary {
    pub fn new(process: ProcessId) -> Self {
        Summary { process, ..Self::default() }
    }

    pub fn of(process: ProcessId, events: &[Event]) -> Self {
        let mut summary = Self::new(process);
        events.iter().for_each(|event| summary.add(event));
        summary
    }

    #[inline]
    pub fn add(&mut self, event: &Event) {
        self.first_ns = if self.events == 0 { event.start } else { self.first_ns.min(event.start) };
        self.last_ns = self.last_ns.max(event.end);
        self.events += 1;
        if event.kind.is_gpu_work() {
            self.gpu_first_ns = if self.gpu_events == 0 { event.start } else { self.gpu_first_ns.min(event.start) };
            self.gpu_last_ns = self.gpu_last_ns.max(event.end);
            self.gpu_events += 1;
            self.kernels += u32::from(event.kind == Kind::Kernel);
            self.copies += u32::from(event.kind == Kind::Copy);
            self.memsets += u32::from(event.kind == Kind::Memset);
        }
    }
}

/// A block whose columns are still packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block<'a> {
    pub summary: Summary,
    #[serde(serialize_with = "body::as_bytes")]
    columns: &'a [u8],
}

impl<'a> Block<'a> {
    /// The same events with other labels, as many as before. Its columns are written to `columns`.
    #[cfg(feature = "std")]
    pub fn with_labels<'b>(&self, labels: &[crate::Label], columns: &'b mut Vec<u8>) -> Result<Block<'b>, Error> {
        let mut texts = Vec::new();
        labels.iter().for_each(|label| body::append(&mut texts, label));
        body::append(columns, &Column::plain(tag::LABELS, &texts));
        let mut rest = self.columns;
        while !rest.is_empty() {
            let column: Column<'_> = body::take(&mut rest, "column")?;
            if column.tag != tag::LABELS {
                body::append(columns, &column);
            }
        }
        Ok(Block { summary: self.summary, columns })
    }

    pub fn parse(frame: &Frame<'a>) -> Result<Self, Error> {
        let block: Self = frame.read("block")?;
        let Summary { events, first_ns, last_ns, gpu_events, gpu_first_ns, gpu_last_ns, .. } = block.summary;
        let counted = [block.summary.kernels, block.summary.copies, block.summary.memsets].map(u64::from);
        if events as usize > limits::BLOCK_EVENTS {
            Err(Error::TooLarge("a block's event count"))
        } else if last_ns >= limits::TIME_NS {
            Err(Error::TooLarge("a time"))
        } else if first_ns > last_ns
            || gpu_first_ns > gpu_last_ns
            || gpu_last_ns > last_ns
            || gpu_events > events
            || counted.iter().sum::<u64>() > u64::from(gpu_events)
        {
            Err(Error::Malformed("block summary"))
        } else {
            Ok(block)
        }
    }
}

impl Body for Block<'_> {
    fn kind(&self) -> u32 {
        KIND
    }
}

/// One column as it travels.
#[derive(Serialize, Deserialize)]
struct Column<'a> {
    tag: u8,
    /// 0 is uncompressed.
    codec: u8,
    /// The length after decompression.
    length: usize,
    #[serde(serialize_with = "body::as_bytes")]
    bytes: &'a [u8],
}

impl<'a> Column<'a> {
    fn plain(tag: u8, bytes: &'a [u8]) -> Self {
        Column { tag, codec: 0, length: bytes.len(), bytes }
    }
}

mod tag {
    pub const LABELS: u8 = 0;
    pub const ROWS: u8 = 1;
    pub const OVERRIDE_MASKS: u8 = 11;
    pub const OVERRIDE_VALUES: u8 = 12;
}
