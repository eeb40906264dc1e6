//! Blocks of plain rows, built in fixed memory.

use serde::ser::{Serialize, SerializeTuple, Serializer};

use super::{Column, KIND, Summary, override_columns, tag};
use crate::frame::Body;
use crate::{DeviceId, Event, Kind, Overrides, ProcessId, body, limits};

/// Kind, op, device, lane, correlation, start, duration and value.
pub(super) type Row = (Kind, u32, DeviceId, u32, u32, u64, u64, i64);

const LARGEST_ROW: usize = 1 + 5 + 3 + 5 + 5 + 9 + 9 + 10;

/// An uncompressed block with room for `ROWS` bytes of events and `LABELS` bytes of their text. Each of the two
/// columns of overrides has room for `OVERRIDES` bytes.
///
/// Write it with [`FrameWriter`](crate::FrameWriter), then [`clear`](Self::clear) it.
pub struct RowBlock<const ROWS: usize, const LABELS: usize = 0, const OVERRIDES: usize = 0> {
    summary: Summary,
    rows: heapless::Vec<u8, ROWS>,
    labels: heapless::Vec<u8, LABELS>,
    label_count: u32,
    override_masks: heapless::Vec<u8, OVERRIDES>,
    override_values: heapless::Vec<u8, OVERRIDES>,
    /// How many kernels have a mask. Those after the last one with overrides need none.
    mask_count: u32,
    last_overrides: Overrides,
}

impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize> RowBlock<ROWS, LABELS, OVERRIDES> {
    pub fn new(process: ProcessId) -> Self {
        RowBlock {
            summary: Summary::new(process),
            rows: heapless::Vec::new(),
            labels: heapless::Vec::new(),
            label_count: 0,
            override_masks: heapless::Vec::new(),
            override_values: heapless::Vec::new(),
            mask_count: 0,
            last_overrides: Overrides::NONE,
        }
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Adds an event with valid times. Returns `false`, and changes nothing, if the block is full.
    #[must_use]
    pub fn push(&mut self, event: &Event) -> bool {
        let &Event { kind, op, device, lane, correlation, start, value, .. } = event;
        let row: Row = (kind, op, device, lane, correlation, start, event.duration(), value);
        let mut encoded = [0; LARGEST_ROW];
        let fits = (self.summary.events as usize) < limits::BLOCK_EVENTS
            && postcard::to_slice(&row, &mut encoded).is_ok_and(|row| self.rows.extend_from_slice(row).is_ok());
        if fits {
            self.summary.add(event);
        }
        fits
    }

    /// Adds a range or mark, as [`push`](Self::push) does, and sets its `op`.
    #[must_use]
    pub fn push_labelled(&mut self, event: &Event, domain: &str, text: &str) -> bool {
        let (label, start) = ((limits::clip(domain), limits::clip(text)), self.labels.len());
        let fits = self.labels.resize(start + body::size(&label), 0).is_ok()
            && postcard::to_slice(&label, &mut self.labels[start..]).is_ok()
            && self.push(&Event { op: self.label_count, ..*event });
        if fits {
            self.label_count += 1;
        } else {
            self.labels.truncate(start);
        }
        fits
    }

    /// Adds an event as [`push`](Self::push) does. If it is a kernel, it gets these overrides.
    #[must_use]
    pub fn push_with_overrides(&mut self, event: &Event, overrides: &Overrides) -> bool {
        if event.kind != Kind::Kernel || overrides.is_none() {
            return self.push(event);
        }
        let masks_length = self.override_masks.len();
        let values_length = self.override_values.len();
        let plain_kernels = (self.summary.kernels - self.mask_count) as usize;
        let (mask, mut values) = override_columns::encode(&self.last_overrides, overrides);
        let fits = self.override_masks.resize(masks_length + plain_kernels, 0).is_ok()
            && push_varint(&mut self.override_masks, mask)
            && values.all(|value| push_varint(&mut self.override_values, value))
            && self.push(event);
        if fits {
            self.mask_count = self.summary.kernels;
            self.last_overrides = *overrides;
        } else {
            self.override_masks.truncate(masks_length);
            self.override_values.truncate(values_length);
        }
        fits
    }

    pub fn clear(&mut self) {
        self.summary = Summary::new(self.summary.process);
        self.rows.clear();
        self.labels.clear();
        self.label_count = 0;
        self.override_masks.clear();
        self.override_values.clear();
        self.mask_count = 0;
        self.last_overrides = Overrides::NONE;
    }
}

/// Returns `false` if the column has no room for `value`.
fn push_varint<const BYTES: usize>(column: &mut heapless::Vec<u8, BYTES>, value: u32) -> bool {
    let mut encoded = [0; 5];
    postcard::to_slice(&value, &mut encoded).is_ok_and(|varint| column.extend_from_slice(varint).is_ok())
}

/// Writes what a [`Block`](super::Block) would, without first joining the columns in another buffer.
impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize> Serialize for RowBlock<ROWS, LABELS, OVERRIDES> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let all_columns = [
            Column::plain(tag::LABELS, &self.labels),
            Column::plain(tag::ROWS, &self.rows),
            Column::plain(tag::OVERRIDE_MASKS, &self.override_masks),
            Column::plain(tag::OVERRIDE_VALUES, &self.override_values),
        ];
        let columns = if self.override_masks.is_empty() { &all_columns[..2] } else { &all_columns[..] };
        let mut block = serializer.serialize_tuple(2 + columns.len())?;
        block.serialize_element(&self.summary)?;
        block.serialize_element(&columns.iter().map(body::size).sum::<usize>())?;
        for column in columns {
            block.serialize_element(column)?;
        }
        block.end()
    }
}

impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize> Body for RowBlock<ROWS, LABELS, OVERRIDES> {
    fn kind(&self) -> u32 {
        KIND
    }
}
