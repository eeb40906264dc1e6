//! Finds what each cell of a timeline holds, at a cost that depends on the screen and not on the
//! trace.

pub(crate) mod cells;
mod reduced;
pub(crate) mod tile;

use std::sync::Arc;
use std::time::Instant;

use wire::measure::Span;

use crate::item::Item;
use crate::lane::{Lane, StandIns};
use crate::slice::Slice;
use crate::sums::level::{Reading, readings_in};
use crate::tracks::canvas::{Painting, WideItem};
use cells::{Picture, PictureRequest};
use tile::{Layer, Tile, Tiles};

/// An event can bear its name once it is this many cells long.
const WIDE_CELLS: u64 = 3;

/// With a deadline, more missing tiles than this are left to the job that indexes the trace.
const MAX_TILES_PAINTED_AT_ONCE: usize = 24;

/// From this many tiles in view, coarser bins are worth the edges that they move.
const MANY_TILES: usize = 100;

/// Draws a picture from tiles, or from events where the tiles' bins are too coarse.
pub(crate) fn draw(
    tiles: Tiles<'_>,
    request: &PictureRequest<'_>,
    stand_ins: &StandIns,
) -> Picture {
    let reader = tiles.slices.reader;
    let spans = reader.state.plan().tiles_in(request.window);
    let cell_ns = request.window.duration() / request.columns as u64;

    let mut finder = SourceFinder {
        tiles,
        deadline: request.deadline,
        has_loaded: false,
        ran_out_of_time: false,
    };
    let sources = finder.find_all(spans, cell_ns);
    let mut picture = Picture::blank(request);
    picture.ran_out_of_time = finder.ran_out_of_time;
    snap_edges(&mut picture.edges, spans, &sources);

    let wide_ns = (cell_ns * WIDE_CELLS).max(1);
    let mut drawing = Drawing {
        picture,
        request,
        wide_ns,
        tile_lanes: None,
        stand_ins,
        placed_lanes: Vec::new(),
    };
    for (&span, source) in spans.iter().zip(&sources) {
        match source {
            Source::Pending => drawing.add_pending(span),
            Source::Bins { tile, layer } => drawing.add_tile(span, tile, &tile.layers[*layer]),
            Source::Events(slice) => {
                let painting = slice.paint(&reader.store.names, &drawing.picture.edges, wide_ns);
                drawing.add_slice(slice, &painting);
            }
        }
    }

    let mut picture = drawing.picture;
    for row in &mut picture.rows {
        row.wide.sort_by_key(Item::order);
        row.wide.dedup();
    }
    reduced::add(&mut picture, request.lanes, reader.state);
    picture
}

/// What the span of one tile is drawn from.
enum Source {
    Bins { tile: Arc<Tile>, layer: usize },
    Events(Arc<Slice>),
    Pending,
}

/// Finds the sources of a picture, and loads what there is time for.
struct SourceFinder<'a> {
    tiles: Tiles<'a>,
    deadline: Option<Instant>,
    has_loaded: bool,
    ran_out_of_time: bool,
}

impl SourceFinder<'_> {
    fn find_all(&mut self, spans: &[Span], cell_ns: u64) -> Vec<Source> {
        let cached = self.tiles.all_cached(spans);
        let missing = cached.iter().filter(|tile| tile.is_none()).count();
        let paints_missing = self.deadline.is_none() || missing <= MAX_TILES_PAINTED_AT_ONCE;
        let bins_per_cell = if spans.len() < MANY_TILES { 4 } else { 2 };

        let mut sources = Vec::with_capacity(spans.len());
        for (&span, mut tile) in spans.iter().zip(cached) {
            if tile.is_none() && paints_missing {
                tile = self.slice(span).map(|slice| self.tiles.paint(&slice));
            }
            let source = match tile {
                Some(tile) => self.source_in(tile, span, cell_ns, bins_per_cell),
                None => Source::Pending,
            };
            sources.push(source);
        }
        sources
    }

    /// The coarsest layer that has `bins_per_cell`, or else two or one, or else the events.
    fn source_in(
        &mut self,
        tile: Arc<Tile>,
        span: Span,
        cell_ns: u64,
        bins_per_cell: u64,
    ) -> Source {
        for bins in [bins_per_cell, 2, 1] {
            if let Some(layer) = tile
                .layers
                .iter()
                .rposition(|layer| 1 << layer.shift <= cell_ns / bins)
            {
                return Source::Bins { tile, layer };
            }
        }
        self.slice(span).map_or(Source::Pending, Source::Events)
    }

    /// The slice of `span`, unless it is too late to load it. One slice is always loaded, so that
    /// asking again makes progress however slow the machine is.
    fn slice(&mut self, span: Span) -> Option<Arc<Slice>> {
        if let Some(slice) = self.tiles.slices.cached(span) {
            return Some(slice);
        }
        if self.has_loaded
            && self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
        {
            self.ran_out_of_time = true;
            return None;
        }
        self.has_loaded = true;
        Some(self.tiles.slices.get(span))
    }
}

/// Moves each edge to the nearest edge of a bin, so that no bin lies in two cells.
fn snap_edges(edges: &mut [u64], spans: &[Span], sources: &[Source]) {
    for edge in edges {
        let index = spans.partition_point(|span| span.end <= *edge);
        if let Some(Source::Bins { tile, layer }) = sources.get(index) {
            let bin_ns = 1 << tile.layers[*layer].shift;
            *edge = (*edge + bin_ns / 2) / bin_ns * bin_ns;
        }
    }
}

/// A picture in progress.
struct Drawing<'a> {
    picture: Picture,
    request: &'a PictureRequest<'a>,
    wide_ns: u64,
    /// The lanes of the last tile.
    tile_lanes: Option<&'a Arc<[Lane]>>,
    stand_ins: &'a StandIns,
    /// Those of `tile_lanes` that are in the picture.
    placed_lanes: Vec<PlacedLane>,
}

/// A lane of a tile, and the row that shows it. Both are indices.
struct PlacedLane {
    lane: usize,
    row: usize,
}

impl<'a> Drawing<'a> {
    /// The index of the row that shows a lane, if there is one.
    fn row_of(&self, lane: Lane) -> Option<usize> {
        let shown = self.stand_ins.row_of(lane);
        self.request.lanes.iter().position(|&row| row == shown)
    }

    fn add_pending(&mut self, span: Span) {
        let columns = self.picture.columns(span);
        self.picture.pending[columns].fill(true);
    }

    fn add_tile(&mut self, span: Span, tile: &'a Tile, layer: &Layer) {
        if !self
            .tile_lanes
            .is_some_and(|lanes| Arc::ptr_eq(lanes, &tile.lanes))
        {
            self.tile_lanes = Some(&tile.lanes);
            self.placed_lanes.clear();
            for (index, &lane) in tile.lanes.iter().enumerate() {
                if let Some(row) = self.row_of(lane) {
                    self.placed_lanes.push(PlacedLane { lane: index, row });
                }
            }
        }
        self.add_bins(span, layer);

        let wide_ns = self.wide_ns;
        self.add_wide(
            tile.wide
                .iter()
                .take_while(|wide| wide.item.event.duration() >= wide_ns),
        );
        self.add_series(span, tile);
    }

    fn add_slice(&mut self, slice: &Slice, painting: &Painting) {
        for (&lane, bins) in &painting.rows {
            let Some(row) = self.row_of(lane) else {
                continue;
            };
            for bin in bins {
                self.picture.rows[row].cells[usize::from(bin.index)].merge(bin);
            }
        }
        self.add_wide(painting.wide.iter());
        for (row, series) in self.request.series.iter().enumerate() {
            if let Some(readings) = slice.tracks.sensors.series.get(series) {
                self.add_readings(row, readings);
            }
        }
    }

    fn add_bins(&mut self, span: Span, layer: &Layer) {
        let first_column = self.picture.columns(span).start;
        let Picture { rows, edges, .. } = &mut self.picture;
        for placed in &self.placed_lanes {
            let row = &mut rows[placed.row];
            let mut column = first_column;
            for bin in layer.row(placed.lane) {
                let start = span.start + (u64::from(bin.index) << layer.shift);
                while edges.get(column + 1).is_some_and(|&edge| edge <= start) {
                    column += 1;
                }
                if start >= edges[0]
                    && let Some(cell) = row.cells.get_mut(column)
                {
                    cell.merge(bin);
                }
            }
        }
    }

    fn add_wide<'w>(&mut self, wide: impl Iterator<Item = &'w WideItem>) {
        for WideItem { lane, item } in wide {
            if item.span().falls_in(self.request.window)
                && let Some(row) = self.row_of(*lane)
            {
                self.picture.rows[row].wide.push(item.clone());
            }
        }
    }

    fn add_series(&mut self, span: Span, tile: &Tile) {
        let column = self.picture.columns(span).start;
        let fits_in_column =
            column < self.request.columns && span.clip(self.picture.cell_span(column)) == span;
        for (row, series) in self.request.series.iter().enumerate() {
            let Ok(index) = tile.series.binary_search_by_key(series, |kept| kept.series) else {
                continue;
            };
            let kept = &tile.series[index];
            if fits_in_column {
                self.picture.levels[row][column].merge(&kept.level);
            } else {
                self.add_readings(row, &kept.readings);
            }
        }
    }

    fn add_readings(&mut self, row: usize, readings: &[Reading]) {
        let columns = self.request.columns;
        let mut first_column = readings
            .first()
            .map_or(0, |first| self.picture.columns(first.span).start);
        let Picture { levels, edges, .. } = &mut self.picture;
        for reading in readings_in(readings, Span::new(edges[0], edges[columns])) {
            while edges[first_column + 1] <= reading.span.start {
                first_column += 1;
            }
            for column in
                (first_column..columns).take_while(|&column| edges[column] < reading.span.end)
            {
                let cell = Span::new(edges[column], edges[column + 1]);
                levels[row][column].merge(&reading.within(cell));
            }
        }
    }
}
