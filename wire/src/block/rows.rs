//! Blocks of plain rows, built in fixed memory.

use serde::ser::{Serialize, SerializeTuple, Serializer};

use super::column::{Column, tag};
use super::override_columns::Change;
use super::packed::KIND;
use super::summary::Summary;
use crate::frame::Body;
use crate::{DefinitionId, DeviceId, Event, Kind, Overrides, ProcessId, body, limits};

/// One event as it stands in the column of rows.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Row {
    kind: Kind,
    op: u32,
    device: DeviceId,
    lane: u32,
    correlation: u32,
    start: u64,
    duration: u64,
    value: i64,
}

impl Row {
    /// The most that the row of an event with valid times takes.
    const MAX_BYTES: usize = 1 + 5 + 3 + 5 + 5 + 9 + 9 + 10;

    #[inline]
    fn of(event: &Event) -> Row {
        let &Event {
            kind,
            op,
            device,
            lane,
            correlation,
            start,
            value,
            ..
        } = event;
        Row {
            kind,
            op,
            device,
            lane,
            correlation,
            start,
            duration: event.duration(),
            value,
        }
    }

    #[cfg(feature = "std")]
    #[inline]
    pub fn event(self) -> Event {
        let Row {
            kind,
            op,
            device,
            lane,
            correlation,
            start,
            duration,
            value,
        } = self;
        Event {
            start,
            end: start.saturating_add(duration),
            value,
            op,
            lane,
            correlation,
            device,
            kind,
            overrides: 0,
            stack: DefinitionId::NONE,
        }
    }
}

/// An uncompressed block with room for `ROWS` bytes of events and `LABELS` bytes of their text.
/// Each of the two columns of overrides has room for `OVERRIDES` bytes, and that of stacks for
/// `STACKS`.
///
/// Write it with [`FrameWriter`](crate::FrameWriter), then [`clear`](Self::clear) it.
pub struct RowBlock<
    const ROWS: usize,
    const LABELS: usize = 0,
    const OVERRIDES: usize = 0,
    const STACKS: usize = 0,
> {
    summary: Summary,
    rows: heapless::Vec<u8, ROWS>,
    labels: heapless::Vec<u8, LABELS>,
    label_count: u32,
    override_masks: heapless::Vec<u8, OVERRIDES>,
    override_values: heapless::Vec<u8, OVERRIDES>,
    /// The number of kernels that have a mask. Those after the last one with overrides need none.
    mask_count: u32,
    last_overrides: Overrides,
    stacks: heapless::Vec<u8, STACKS>,
    /// The number of events in that column. Those after the last one with a stack need not be.
    stack_count: u32,
}

impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize, const STACKS: usize>
    RowBlock<ROWS, LABELS, OVERRIDES, STACKS>
{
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
            stacks: heapless::Vec::new(),
            stack_count: 0,
        }
    }

    /// The summary of the events so far.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Adds an event with valid times. Returns `false`, and changes nothing, if the block is full.
    #[must_use]
    pub fn push(&mut self, event: &Event) -> bool {
        if self.summary.events as usize >= limits::BLOCK_EVENTS {
            return false;
        }
        let mut encoded = [0; Row::MAX_BYTES];
        let Ok(row) = postcard::to_slice(&Row::of(event), &mut encoded) else {
            return false;
        };
        if self.rows.len() + row.len() > ROWS || !self.push_stack(event.stack) {
            return false;
        }
        self.summary.add(event);
        self.rows.extend_from_slice(row).is_ok()
    }

    /// Adds the stack of the next event. Returns `false`, and changes nothing, if there is no room.
    #[inline]
    fn push_stack(&mut self, stack: DefinitionId) -> bool {
        if stack == DefinitionId::NONE {
            return true;
        }
        let length = self.stacks.len();
        let events_without = (self.summary.events - self.stack_count) as usize;
        let fits = self.stacks.resize(length + events_without, 0).is_ok()
            && push_varint(&mut self.stacks, stack.0);
        if fits {
            self.stack_count = self.summary.events + 1;
        } else {
            self.stacks.truncate(length);
        }
        fits
    }

    /// Adds a range or mark, as [`push`](Self::push) does, and sets its `op`.
    #[must_use]
    pub fn push_labelled(&mut self, event: &Event, domain: &str, text: &str) -> bool {
        let label = [limits::clip(domain), limits::clip(text)];
        let start = self.labels.len();
        let fits = self.labels.resize(start + body::size(&label), 0).is_ok()
            && postcard::to_slice(&label, &mut self.labels[start..]).is_ok()
            && self.push(&Event {
                op: self.label_count,
                ..*event
            });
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
        let change = Change::between(&self.last_overrides, overrides);
        let fits = self
            .override_masks
            .resize(masks_length + plain_kernels, 0)
            .is_ok()
            && push_varint(&mut self.override_masks, change.mask())
            && change
                .values()
                .all(|value| push_varint(&mut self.override_values, value))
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

    /// Empties the block.
    pub fn clear(&mut self) {
        self.summary = Summary::new(self.summary.process);
        self.rows.clear();
        self.labels.clear();
        self.label_count = 0;
        self.override_masks.clear();
        self.override_values.clear();
        self.mask_count = 0;
        self.last_overrides = Overrides::NONE;
        self.stacks.clear();
        self.stack_count = 0;
    }
}

/// Appends a varint to a column. Returns `false` if there is no room for it.
fn push_varint<const BYTES: usize>(column: &mut heapless::Vec<u8, BYTES>, value: u32) -> bool {
    let mut encoded = [0; 5];
    postcard::to_slice(&value, &mut encoded)
        .is_ok_and(|varint| column.extend_from_slice(varint).is_ok())
}

/// Writes what a [`Block`](super::Block) would, without first joining the columns in another
/// buffer.
impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize, const STACKS: usize> Serialize
    for RowBlock<ROWS, LABELS, OVERRIDES, STACKS>
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let all_columns = [
            Column::plain(tag::LABELS, &self.labels),
            Column::plain(tag::ROWS, &self.rows),
            Column::plain(tag::OVERRIDE_MASKS, &self.override_masks),
            Column::plain(tag::OVERRIDE_VALUES, &self.override_values),
            Column::plain(tag::STACKS, &self.stacks),
        ];
        // Only the first two are there even when they are empty.
        let columns = all_columns
            .iter()
            .filter(|column| column.tag <= tag::ROWS || !column.bytes.is_empty());
        let mut block = serializer.serialize_tuple(2 + columns.clone().count())?;
        block.serialize_element(&self.summary)?;
        block.serialize_element(&columns.clone().map(body::size).sum::<usize>())?;
        for column in columns {
            block.serialize_element(column)?;
        }
        block.end()
    }
}

impl<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize, const STACKS: usize> Body
    for RowBlock<ROWS, LABELS, OVERRIDES, STACKS>
{
    fn kind(&self) -> u32 {
        KIND
    }
}
