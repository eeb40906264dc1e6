//! The track of sampled hardware counters.
//!
//! The samples have no part in a slice, since they are only of use as a whole:
//! [`estimate`](crate::estimate) reads them from their blocks.

use wire::Event;
use wire::measure::Span;

use super::budget::MemoryBudget;
use super::canvas::Canvas;
use super::decode::DecodeContext;
use super::track::{Block, Decode, SliceContext, SumContext, Track};
use crate::item::Item;
use crate::lane::Lane;

/// Samples of one block as they were recorded, in the block's order.
#[derive(Default)]
pub(crate) struct SampleList {
    pub samples: Vec<Event>,
}

impl Decode for SampleList {
    #[inline]
    fn push(&mut self, event: &Event, _context: &mut DecodeContext<'_>) {
        self.samples.push(*event);
    }

    fn bytes(&self) -> usize {
        self.samples.capacity() * size_of::<Event>()
    }
}

#[derive(Default)]
pub(crate) struct CounterTrack;

impl Track for CounterTrack {
    type Decoded = SampleList;
    type Sums = ();

    fn gather<'a>(
        &mut self,
        _: impl Iterator<Item = Block<'a, SampleList>>,
        _: Span,
        _: &mut MemoryBudget,
    ) {
    }

    fn finish(&mut self) {}

    fn for_each_item(&self, _: SliceContext<'_>, _: Span, _: &mut impl FnMut(Lane, Item)) {}

    fn paint(&self, _: SliceContext<'_>, _: &mut Canvas<'_>) {}

    fn sum(&self, _: &mut (), _: &mut SumContext<'_>) {}

    fn painted_events(&self) -> usize {
        0
    }

    fn bytes(&self) -> usize {
        0
    }
}
