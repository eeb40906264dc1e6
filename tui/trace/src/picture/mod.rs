//! What each cell of a timeline holds, at a cost that depends on the screen and not on the trace.

mod paint;
mod tile;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use wire::measure::Span;

use paint::Bin;
pub use paint::Lane;
use tile::Tile;
pub(crate) use tile::Tiles;

use crate::slice::{Reading, Slice, readings_in};
use crate::{Item, Level, NameId, Series, View, lock};

/// An event can bear its name once it is this many cells long.
const WIDE_CELLS: u64 = 3;

/// With a deadline, more missing tiles than this are left to the job that indexes the trace.
const MAX_TILES_ON_THE_SPOT: usize = 24;

/// From this many tiles in view, coarser bins are worth the edges that they move.
const MANY_TILES: usize = 100;

pub struct PictureRequest<'a> {
    pub window: Span,
    /// From 1 to 65,535.
    pub columns: usize,
    pub lanes: &'a [Lane],
    pub series: &'a [Series],
    /// Cells that would need blocks to be unpacked after this are left pending.
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cell(Option<Bin>);

impl Cell {
    /// The union of the lane's events in the cell.
    pub fn busy_ns(self) -> u64 {
        self.0.map_or(0, |bin| bin.busy_ns)
    }

    /// The name of a long event in the cell. `None` only if it holds nothing at all.
    pub fn name(self) -> Option<NameId> {
        self.0.map(|bin| bin.name)
    }

    #[inline]
    fn merge(&mut self, bin: &Bin) {
        match &mut self.0 {
            Some(known) => known.merge(bin),
            None => self.0 = Some(*bin),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct PictureRow {
    pub cells: Vec<Cell>,
    /// The events that are three cells long or more, in order.
    pub wide: Vec<Item>,
    /// For a device: the busy time of each cell whose work came only as totals. Empty if none did.
    pub outline: Vec<Option<u64>>,
    /// For each cell, the time in which a link left out this lane's kind of events. Empty if there is none.
    pub reduced_ns: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Picture {
    /// One more than there are columns. Each lies within half a cell of where an even division puts it.
    pub edges: Vec<u64>,
    /// Cells that are not worked out yet.
    pub pending: Vec<bool>,
    /// Whether asking again at once would fill more of them.
    pub ran_out_of_time: bool,
    /// In the order of the request.
    pub rows: Vec<PictureRow>,
    pub levels: Vec<Vec<Level>>,
}

enum Source {
    /// With the layer to draw from.
    Bins(Arc<Tile>, usize),
    Events(Arc<Slice>),
    Pending,
}

impl Picture {
    pub fn cell_span(&self, column: usize) -> Span {
        Span::new(self.edges[column], self.edges[column + 1])
    }

    /// The columns in which an event with this span has a moment.
    pub fn columns(&self, span: Span) -> std::ops::Range<usize> {
        let first = self.edges.partition_point(|&edge| edge <= span.start).saturating_sub(1);
        let end = self.edges.partition_point(|&edge| edge < span.end.max(span.start + 1)).min(self.pending.len());
        first.min(end)..end
    }

    /// `places` has each row's index among the tile's lanes.
    fn add_bins(&mut self, places: &[Option<usize>], span: Span, tile: &Tile, layer: usize) {
        let (layer, first_column) = (&tile.layers[layer], self.columns(span).start);
        for (row, &place) in self.rows.iter_mut().zip(places) {
            let Some(lane) = place else { continue };
            let mut column = first_column;
            for bin in layer.row(lane) {
                let start = span.start + (u64::from(bin.index) << layer.shift);
                while self.edges.get(column + 1).is_some_and(|&edge| edge <= start) {
                    column += 1;
                }
                if let Some(cell) = row.cells.get_mut(column).filter(|_| start >= self.edges[0]) {
                    cell.merge(bin);
                }
            }
        }
    }

    fn add_wide<'a>(&mut self, request: &PictureRequest<'_>, wide: impl Iterator<Item = &'a (Lane, Item)>) {
        for (lane, item) in wide.filter(|(_, item)| item.span().falls_in(request.window)) {
            if let Some(row) = request.lanes.iter().position(|wanted| wanted == lane) {
                self.rows[row].wide.push(item.clone());
            }
        }
    }

    fn add_series(&mut self, request: &PictureRequest<'_>, span: Span, tile: &Tile) {
        let column = Some(self.columns(span).start).filter(|&column| column < self.pending.len());
        let holder = column.filter(|&column| span.clip(self.cell_span(column)) == span);
        for (row, series) in request.series.iter().enumerate() {
            let Ok(at) = tile.series.binary_search_by_key(series, |&(series, ..)| series) else { continue };
            match (holder, &tile.series[at]) {
                (Some(column), (_, level, _)) => self.levels[row][column].merge(level),
                (None, (.., readings)) => self.add_readings(row, readings),
            }
        }
    }

    fn add_readings(&mut self, series: usize, readings: &[Reading]) {
        let window = Span::new(self.edges[0], self.edges[self.pending.len()]);
        let mut column = readings.first().map_or(0, |first| self.columns(first.span).start);
        for reading in readings_in(readings, window) {
            while self.edges[column + 1] <= reading.span.start {
                column += 1;
            }
            for column in (column..self.pending.len()).take_while(|&column| self.edges[column] < reading.span.end) {
                let cell = Span::new(self.edges[column], self.edges[column + 1]);
                self.levels[series][column].merge(&reading.within(cell));
            }
        }
    }
}

impl View {
    /// The lanes that have been seen so far. A picture, or totals with a painting job, find those of their window.
    pub fn lanes(&self) -> BTreeSet<Lane> {
        lock(&self.shared.tiles).lanes.iter().copied().chain(self.state.reduced.lanes()).collect()
    }

    pub fn series(&self) -> BTreeSet<Series> {
        lock(&self.shared.tiles).series.clone()
    }

    pub fn picture(&self, request: &PictureRequest<'_>) -> Picture {
        let PictureRequest { window, columns, .. } = *request;
        let cell_ns = window.duration() / columns as u64;
        let even = |edge: usize| window.start + (u128::from(window.duration()) * edge as u128 / columns as u128) as u64;
        let mut picture = Picture {
            edges: (0..=columns).map(even).collect(),
            pending: vec![false; columns],
            ran_out_of_time: false,
            rows: vec![
                PictureRow { cells: vec![Cell::default(); columns], ..PictureRow::default() };
                request.lanes.len()
            ],
            levels: vec![vec![Level::default(); columns]; request.series.len()],
        };
        let spans = self.plan().tiles_in(window);
        let sources = self.sources(spans, cell_ns, request.deadline, &mut picture.ran_out_of_time);
        for edge in &mut picture.edges {
            let tile = spans.partition_point(|span| span.end <= *edge);
            if let Some(Source::Bins(tile, layer)) = sources.get(tile) {
                let bin_ns = 1 << tile.layers[*layer].shift;
                *edge = (*edge + bin_ns / 2) / bin_ns * bin_ns;
            }
        }

        let wide_ns = (cell_ns * WIDE_CELLS).max(1);
        let (mut searched, mut places) = (None, Vec::new());
        for (&span, source) in spans.iter().zip(&sources) {
            match source {
                Source::Pending => picture.columns(span).for_each(|column| picture.pending[column] = true),
                Source::Bins(tile, layer) => {
                    if !searched.replace(&tile.lanes).is_some_and(|lanes| Arc::ptr_eq(lanes, &tile.lanes)) {
                        places = request.lanes.iter().map(|lane| tile.lanes.binary_search(lane).ok()).collect();
                    }
                    picture.add_bins(&places, span, tile, *layer);
                    picture
                        .add_wide(request, tile.wide.iter().take_while(|(_, item)| item.event.duration() >= wide_ns));
                    picture.add_series(request, span, tile);
                }
                Source::Events(slice) => {
                    let painting = slice.paint(&picture.edges, wide_ns, |name| self.family(name));
                    for (row, lane) in picture.rows.iter_mut().zip(request.lanes) {
                        if let Ok(at) = painting.rows.binary_search_by_key(lane, |&(lane, _)| lane) {
                            painting.rows[at].1.iter().for_each(|bin| row.cells[usize::from(bin.index)].merge(bin));
                        }
                    }
                    picture.add_wide(request, painting.wide.iter());
                    for (row, series) in request.series.iter().enumerate() {
                        picture.add_readings(row, slice.series.get(series).map_or(&[], Vec::as_slice));
                    }
                }
            }
        }
        for row in &mut picture.rows {
            row.wide.sort_by_key(Item::order);
            row.wide.dedup();
        }
        self.add_outlines(&mut picture, request);
        picture
    }

    fn sources(&self, spans: &[Span], cell_ns: u64, deadline: Option<Instant>, late: &mut bool) -> Vec<Source> {
        let tiles = self.cached_tiles(spans);
        let on_the_spot =
            deadline.is_none() || tiles.iter().filter(|tile| tile.is_none()).count() <= MAX_TILES_ON_THE_SPOT;
        let mut loaded = false;
        // One slice is always loaded, so that asking again makes progress however slow the machine is.
        let mut slice = |span: Span| {
            self.cached_slice(span).or_else(|| {
                let in_time = !std::mem::replace(&mut loaded, true) || deadline.is_none_or(|end| Instant::now() < end);
                *late |= !in_time;
                in_time.then(|| self.slice(span))
            })
        };
        let bins_a_cell = if spans.len() < MANY_TILES { 4 } else { 2 };
        let source = |(&span, tile): (&Span, Option<Arc<Tile>>)| {
            let tile = tile.or_else(|| Some(self.paint_tile(&*on_the_spot.then(|| slice(span))??)));
            let Some(tile) = tile else { return Source::Pending };
            let fits = |cells: u64| tile.layers.iter().rposition(|layer| 1 << layer.shift <= cell_ns / cells);
            match fits(bins_a_cell).or(fits(2)).or(fits(1)) {
                Some(layer) => Source::Bins(tile, layer),
                None => slice(span).map_or(Source::Pending, Source::Events),
            }
        };
        spans.iter().zip(tiles).map(source).collect()
    }
}
