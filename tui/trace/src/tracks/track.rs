//! What a track must be able to do, and what it is given to do that with.

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wire::measure::Span;
use wire::{Event, MetricId, ProcessId};

use super::budget::MemoryBudget;
use super::canvas::Canvas;
use super::decode::DecodeContext;
use super::range_index::Attribution;
use crate::item::Item;
use crate::lane::Lane;
use crate::store::facts::Facts;
use crate::store::names::{Dictionary, Names};
use crate::sums::level::Reading;
use crate::sums::merge::Merge;

/// A track's events in one unpacked block.
pub(crate) trait Decode: Default {
    /// Adds an event of one of the track's kinds. Events come in the order of the block.
    fn push(&mut self, event: &Event, context: &mut DecodeContext<'_>);

    /// Prepares the events for look-up, after the last one.
    fn finish(&mut self, _context: &DecodeContext<'_>) {}

    /// The memory that the events hold, by which the cache of unpacked blocks is bounded.
    fn bytes(&self) -> usize;
}

/// One kind of data. A value holds the track's events in one slice of time.
///
/// Slices need nothing from each other, and are computed in any order. An event that overlaps
/// several is in each, so a sum should count an event only in the slice where it starts.
pub(crate) trait Track: Default {
    /// The track's events in one block.
    type Decoded: Decode;

    /// What totals keep of the track's events, or `()`.
    type Sums: Merge + Serialize + DeserializeOwned;

    /// Takes the events that overlap `span` from some blocks, and charges their memory to `budget`.
    /// A slice may call this several times.
    fn gather<'a>(
        &mut self,
        blocks: impl Iterator<Item = Block<'a, Self::Decoded>>,
        span: Span,
        budget: &mut MemoryBudget,
    ) where
        Self::Decoded: 'a;

    /// Puts the events in order, after the last [`gather`](Self::gather).
    fn finish(&mut self);

    /// Gives each event that overlaps `window`, with its row of the timeline. This is how events
    /// are listed, searched for, selected and exported. The window lies in the slice.
    fn for_each_item(
        &self,
        context: SliceContext<'_>,
        window: Span,
        each: &mut impl FnMut(Lane, Item),
    );

    /// Paints the events on their rows.
    fn paint(&self, context: SliceContext<'_>, canvas: &mut Canvas<'_>);

    /// Adds the events to the sums of the slices before.
    fn sum(&self, sums: &mut Self::Sums, context: &mut SumContext<'_>);

    /// How many events [`paint`](Self::paint) paints, by which a tile's bins are bounded.
    fn painted_events(&self) -> usize;

    /// The memory that the events hold, by which the cache of slices is bounded.
    fn bytes(&self) -> usize;
}

/// The decoded events of one block, with the process that they belong to.
pub(crate) struct Block<'a, D> {
    pub process: ProcessId,
    pub decoded: &'a D,
}

/// What a track needs in order to put its events on rows.
#[derive(Clone, Copy)]
pub(crate) struct SliceContext<'a> {
    /// The slice's span.
    pub span: Span,
    pub names: &'a Mutex<Dictionary>,
}

/// What a track needs in order to sum its events.
pub(crate) struct SumContext<'a> {
    /// The slice's span.
    pub span: Span,
    pub facts: &'a Facts,
    /// A table that has all of the slice's names.
    pub names: &'a Names,
    /// Finds the ranges that were open when something was launched.
    pub attribution: Attribution<'a>,
    pub power: Vec<PowerReadings<'a>>,
}

/// What one power sensor read in a slice.
pub(crate) struct PowerReadings<'a> {
    pub metric: MetricId,
    pub readings: &'a [Reading],
}
