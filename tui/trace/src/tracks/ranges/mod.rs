//! The track of NVTX ranges.

mod backward;
pub(crate) mod table;
pub(crate) mod totals;

use rustc_hash::{FxHashMap, FxHashSet};
use wire::measure::Span;
use wire::{Event, Kind};

use super::budget::MemoryBudget;
use super::canvas::Canvas;
use super::plain::ItemList;
use super::range_index::{Attribution, RangeIndices};
use super::track::{Block, PowerReadings, SliceContext, SumContext, Track};
use crate::ids::ThreadKey;
use crate::item::Item;
use crate::lane::Lane;
use crate::store::facts::Facts;
use crate::store::names::Names;
use crate::store::turns::Turns;
use crate::sums::level::readings_in;
use table::Ranges;

/// Ranges that are nested deeper than this share the last row.
const MAX_DEPTH: usize = 31;

/// The ranges of one slice.
#[derive(Default)]
pub(crate) struct RangeTrack {
    /// The ranges in order, from as far back as the slice's work was launched.
    pub items: Vec<Item>,
    pub indices: RangeIndices,
    /// The recording's turns. A range that is still open holds no range of a later turn.
    pub turns: Turns,
}

impl RangeTrack {
    /// Takes the ranges that overlap `wider` from a block, other than those of the slice's `span`.
    pub fn gather_around(
        &mut self,
        block: &ItemList,
        span: Span,
        wider: Span,
        budget: &mut MemoryBudget,
    ) {
        block.copy_to(
            &mut self.items,
            |own| own.falls_in(wider) && !own.falls_in(span),
            budget,
        );
    }

    /// Orders and indexes the ranges, after the last [`gather_around`](Self::gather_around). A
    /// range that was announced as open stands once, at its longest.
    pub fn build_indices(&mut self, facts: &Facts, names: &Names) {
        self.items.sort_by_key(Item::order);
        if self
            .items
            .iter()
            .any(|range| range.event.kind == Kind::OpenRange)
        {
            let mut seen = FxHashSet::default();
            self.items.retain(|range| {
                let is_longest =
                    seen.insert((range.process, range.event.correlation, range.event.start));
                is_longest || range.event.kind == Kind::Range
            });
        }
        let backward_threads = backward::threads(&self.items, facts, names);
        self.indices = RangeIndices::new(&self.items, backward_threads);
    }

    /// Adds the GPU time that other tracks have charged to the ranges.
    pub fn add_charges(&self, sums: &mut Ranges, attribution: Attribution<'_>, names: &Names) {
        attribution.settle(|position, ns| {
            let range = &self.items[position];
            sums.entry(range.name, names).charge(range, ns);
        });
    }

    fn overlapping(&self, span: Span) -> impl Iterator<Item = &Item> {
        self.items
            .iter()
            .filter(move |range| range.span().falls_in(span))
    }

    /// Gives each range that overlaps the slice, in order, with its row.
    fn for_each_placed(&self, context: SliceContext<'_>, mut each: impl FnMut(Lane, &Item)) {
        let mut nestings = FxHashMap::<ThreadKey, Nesting>::default();
        for range in self.overlapping(context.span) {
            let ThreadKey { process, thread } = range.thread();
            let lane = if range.event.value == Event::UNNESTED {
                Lane::Unnested {
                    process,
                    family: context.names.lock().family(range.name),
                }
            } else {
                let depth = nestings
                    .entry(range.thread())
                    .or_default()
                    .add(&range.event, &self.turns);
                Lane::Ranges {
                    process,
                    thread,
                    depth,
                }
            };
            each(lane, range);
        }
    }
}

/// The ends of a thread's ranges so far, latest first. Only the latest can hold a later range, so
/// no more than [`MAX_DEPTH`] are kept.
#[derive(Default)]
struct Nesting {
    ends: Vec<u64>,
}

impl Nesting {
    /// Adds the next range, and returns its depth. That is the number of ranges that hold it, all
    /// of which are in any slice that it is in.
    fn add(&mut self, range: &Event, turns: &Turns) -> u8 {
        let depth = self
            .ends
            .partition_point(|&end| end >= range.end && end > range.start);
        let end = if range.kind == Kind::OpenRange {
            turns.end_of_turn(range.start)
        } else {
            range.end
        };
        self.ends
            .insert(self.ends.partition_point(|&later| later >= end), end);
        self.ends.truncate(MAX_DEPTH);
        depth as u8
    }
}

impl Track for RangeTrack {
    type Decoded = ItemList;
    type Sums = Ranges;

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

    /// The ranges around the launches of the slice's work are still to come, so ordering is left to
    /// [`build_indices`](Self::build_indices).
    fn finish(&mut self) {}

    fn for_each_item(
        &self,
        context: SliceContext<'_>,
        window: Span,
        each: &mut impl FnMut(Lane, Item),
    ) {
        self.for_each_placed(context, |lane, range| {
            if range.span().falls_in(window) {
                each(lane, range.clone());
            }
        });
    }

    fn paint(&self, context: SliceContext<'_>, canvas: &mut Canvas<'_>) {
        self.for_each_placed(context, |lane, range| canvas.add_item(lane, range));
    }

    fn sum(&self, sums: &mut Ranges, context: &mut SumContext<'_>) {
        for range in self.overlapping(context.span) {
            let totals = sums.entry(range.name, context.names);
            if range.event.kind == Kind::OpenRange {
                continue;
            }
            if context.span.contains(range.event.start) {
                totals.add(range, context.names);
            }
            for &PowerReadings { metric, readings } in &context.power {
                for reading in readings_in(readings, range.span()) {
                    totals.add_power(metric, &reading.within(range.span()));
                }
            }
        }
    }

    fn painted_events(&self) -> usize {
        self.items.len()
    }

    /// A range counts twice, for its place in the indices.
    fn bytes(&self) -> usize {
        self.items.len() * 2 * size_of::<Item>()
    }
}
