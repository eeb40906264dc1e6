//! The track for any kind of event that is listed, drawn and selected, but not summed.
//!
//! Events are kept whole, and the table of kinds says which row each goes on.

use wire::kinds::LaneField;
use wire::measure::Span;
use wire::{DeviceId, Event, Kind};

use super::budget::MemoryBudget;
use super::canvas::Canvas;
use super::decode::DecodeContext;
use super::track::{Block, Decode, SliceContext, SumContext, Track};
use crate::item::Item;
use crate::lane::Lane;

/// Whole events of one block, in the block's order. Any track can use this as its `Decoded`.
#[derive(Default)]
pub(crate) struct ItemList {
    pub items: Vec<Item>,
    /// The memory of the labels that the events can keep alive.
    label_bytes: usize,
}

impl ItemList {
    /// Appends the events whose span is `wanted` to `list`, and charges them to `budget`.
    pub fn copy_to(
        &self,
        list: &mut Vec<Item>,
        wanted: impl Fn(Span) -> bool,
        budget: &mut MemoryBudget,
    ) {
        let count_before = list.len();
        list.extend(
            self.items
                .iter()
                .filter(|item| wanted(item.span()))
                .cloned(),
        );
        if list.len() > count_before {
            // An event counts twice, for its place in indices such as those of ranges.
            budget.charge((list.len() - count_before) * size_of::<Item>() * 2 + self.label_bytes);
        }
    }
}

impl Decode for ItemList {
    #[inline]
    fn push(&mut self, event: &Event, context: &mut DecodeContext<'_>) {
        self.items.push(context.item(event));
    }

    fn finish(&mut self, context: &DecodeContext<'_>) {
        if self.items.iter().any(|item| item.label.is_some()) {
            self.label_bytes = context.label_bytes;
        }
    }

    fn bytes(&self) -> usize {
        self.items.capacity() * size_of::<Item>()
    }
}

/// The events of some kinds in one slice.
#[derive(Default)]
pub(crate) struct PlainTrack {
    /// The events that overlap the slice, in order.
    pub items: Vec<Item>,
}

impl Track for PlainTrack {
    type Decoded = ItemList;
    type Sums = ();

    fn gather<'a>(
        &mut self,
        blocks: impl Iterator<Item = Block<'a, ItemList>>,
        span: Span,
        budget: &mut MemoryBudget,
    ) {
        for block in blocks {
            block
                .decoded
                .copy_to(&mut self.items, |own| own.falls_in(span), budget);
        }
    }

    fn finish(&mut self) {
        self.items.sort_by_key(Item::order);
    }

    fn for_each_item(
        &self,
        _context: SliceContext<'_>,
        window: Span,
        each: &mut impl FnMut(Lane, Item),
    ) {
        for item in self
            .items
            .iter()
            .filter(|item| item.span().falls_in(window))
        {
            each(lane_of(item), item.clone());
        }
    }

    fn paint(&self, _context: SliceContext<'_>, canvas: &mut Canvas<'_>) {
        for item in &self.items {
            canvas.add_item(lane_of(item), item);
        }
    }

    fn sum(&self, _sums: &mut (), _context: &mut SumContext<'_>) {}

    fn painted_events(&self) -> usize {
        self.items.len()
    }

    fn bytes(&self) -> usize {
        self.items.len() * size_of::<Item>()
    }
}

/// The row of an event, by what its kind's `lane` holds.
pub(crate) fn lane_of(item: &Item) -> Lane {
    let process = item.process;
    let event = &item.event;
    match event.kind.info().lane {
        LaneField::Stream => Lane::Queued {
            device: event.device,
            process,
            stream: event.stream(),
        },
        LaneField::Device => Lane::Device(DeviceId(event.lane as u16)),
        LaneField::Memory if event.kind == Kind::PageFaults => Lane::PageFaults(event.device),
        LaneField::Memory if event.kind == Kind::Migration => Lane::Migrations(event.device),
        LaneField::Memory => Lane::Allocations(event.device),
        LaneField::Thread if event.kind.is_labelled() => Lane::Marks {
            process,
            thread: event.thread(),
        },
        LaneField::Thread | LaneField::MetricScope | LaneField::Unknown => Lane::Overheads {
            process,
            thread: event.thread(),
        },
    }
}
