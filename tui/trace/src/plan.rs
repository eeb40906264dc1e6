//! Divides time into pieces that are worked out apart: tiles for drawing, and sections of tiles for totals.
//!
//! Both are halves of halves of the time axis, so their borders stay put while a trace grows, and a tile's bins
//! are a power of two wide.

use wire::measure::Span;

use crate::blocks::Blocks;

/// How finely a trace is divided. The answers do not depend on it.
#[derive(Clone, Copy, Debug)]
pub struct TileSize {
    /// A span is halved while it holds more events than about this.
    pub tile_events: u64,
    pub section_events: u64,
}

impl Default for TileSize {
    fn default() -> Self {
        TileSize { tile_events: 1 << 16, section_events: 1 << 21 }
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    /// In order and without gaps, from time 0 to past the trace's end.
    pub tiles: Vec<Span>,
    pub sections: Vec<Span>,
}

/// A block's events, taken as spread evenly over a span.
type Mass = (Span, f64);

impl Plan {
    pub fn new(blocks: &Blocks, end_ns: u64, grain: TileSize) -> Self {
        // One long range stretches a block's span far beyond where most of its events lie.
        let masses = blocks.within(Span::ALL).map(|entry| {
            let dense = entry.gpu_span().filter(|_| entry.summary.gpu_events * 8 >= entry.summary.events);
            (dense.unwrap_or(entry.span()), f64::from(entry.summary.events))
        });
        let mut plan = Plan::default();
        let all = Span::new(0, (end_ns + 1).next_power_of_two());
        plan.divide(all, &masses.collect::<Vec<_>>(), 0.0, grain, false);
        plan
    }

    /// Masses that cover a span whole come as a `density` of events per ns, so each is looked at only near its ends.
    fn divide(&mut self, span: Span, masses: &[Mass], density: f64, grain: TileSize, in_section: bool) {
        let share = |of: Span| of.clip(span).duration() as f64 / of.duration() as f64;
        let in_part: f64 = masses.iter().map(|&(of, events)| events * share(of)).sum();
        let events = (in_part + density * span.duration() as f64) as u64;
        let is_tile = events <= grain.tile_events || span.duration() == 1;
        let is_section = !in_section && (is_tile || events <= grain.section_events);
        if is_tile {
            self.tiles.push(span);
        } else {
            for half in [Span::new(span.start, span.middle()), Span::new(span.middle(), span.end)] {
                let inside = masses.iter().copied().filter(|(of, _)| of.falls_in(half));
                let (covering, partial): (Vec<Mass>, Vec<Mass>) = inside.partition(|(of, _)| of.clip(half) == half);
                let added: f64 = covering.iter().map(|(of, events)| events / of.duration() as f64).sum();
                self.divide(half, &partial, density + added, grain, in_section || is_section);
            }
        }
        if is_section {
            self.sections.push(span);
        }
    }

    pub fn tiles_in(&self, window: Span) -> &[Span] {
        let first = self.tiles.partition_point(|tile| tile.end <= window.start);
        &self.tiles[first..self.tiles.partition_point(|tile| tile.start < window.end).max(first)]
    }
}
