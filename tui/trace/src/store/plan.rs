//! Divides time into pieces that are computed apart: tiles for drawing, and sections of tiles for
//! totals.
//!
//! Both are halves of halves of the time axis, so their borders stay put while a trace grows, and a
//! tile's bins are a power of two wide.

use wire::measure::Span;

use super::blocks::{BlockEntry, Blocks};

/// How finely a trace is divided. The answers do not depend on it.
#[derive(Clone, Copy, Debug)]
pub struct TileSize {
    /// About the most events that a tile holds.
    pub tile_events: u64,
    /// About the most events that a section holds.
    pub section_events: u64,
}

impl Default for TileSize {
    fn default() -> Self {
        TileSize {
            tile_events: 1 << 16,
            section_events: 1 << 21,
        }
    }
}

/// The tiles and the sections of a trace. Each list is in order and without gaps, from time 0 to
/// past the trace's end.
#[derive(Default)]
pub(crate) struct Plan {
    tiles: Vec<Span>,
    pub sections: Vec<Span>,
}

/// A block's events, taken as spread evenly over a span.
#[derive(Clone, Copy)]
struct Spread {
    span: Span,
    events: f64,
}

impl Spread {
    fn of(entry: &BlockEntry) -> Spread {
        Spread {
            span: entry.dense_span(),
            events: f64::from(entry.summary.events),
        }
    }

    fn events_in(&self, window: Span) -> f64 {
        self.events * (self.span.clip(window).duration() as f64 / self.span.duration() as f64)
    }
}

/// The events of a span. The blocks that cover the whole span are summed into a density, so that
/// each block is looked at only near its ends.
struct Load {
    partial: Vec<Spread>,
    events_per_ns: f64,
}

impl Load {
    fn events_in(&self, span: Span) -> u64 {
        let partial: f64 = self
            .partial
            .iter()
            .map(|spread| spread.events_in(span))
            .sum();
        (partial + self.events_per_ns * span.duration() as f64) as u64
    }

    fn narrowed_to(&self, span: Span) -> Load {
        let mut partial = Vec::new();
        let mut added_per_ns = 0.0;
        for spread in self
            .partial
            .iter()
            .filter(|spread| spread.span.falls_in(span))
        {
            if spread.span.clip(span) == span {
                added_per_ns += spread.events / spread.span.duration() as f64;
            } else {
                partial.push(*spread);
            }
        }
        Load {
            partial,
            events_per_ns: self.events_per_ns + added_per_ns,
        }
    }
}

impl Plan {
    pub fn new(blocks: &Blocks, end_ns: u64, size: TileSize) -> Self {
        let load = Load {
            partial: blocks.all().map(Spread::of).collect(),
            events_per_ns: 0.0,
        };
        let axis = Span::new(0, (end_ns + 1).next_power_of_two());

        let mut plan = Plan::default();
        plan.divide(axis, &load, size, false);
        plan
    }

    fn divide(&mut self, span: Span, load: &Load, size: TileSize, in_section: bool) {
        let events = load.events_in(span);
        let is_tile = events <= size.tile_events || span.duration() == 1;
        let is_section = !in_section && (is_tile || events <= size.section_events);

        if is_tile {
            self.tiles.push(span);
        } else {
            for half in [
                Span::new(span.start, span.middle()),
                Span::new(span.middle(), span.end),
            ] {
                self.divide(
                    half,
                    &load.narrowed_to(half),
                    size,
                    in_section || is_section,
                );
            }
        }
        if is_section {
            self.sections.push(span);
        }
    }

    /// The tiles that overlap `window`.
    pub fn tiles_in(&self, window: Span) -> &[Span] {
        let first = self.tiles.partition_point(|tile| tile.end <= window.start);
        let end = self.tiles.partition_point(|tile| tile.start < window.end);
        &self.tiles[first..end.max(first)]
    }
}
