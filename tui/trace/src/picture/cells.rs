//! What is asked of a picture, and what it holds.

use std::ops::Range;
use std::time::Instant;

use wire::measure::Span;

use crate::ids::NameId;
use crate::item::Item;
use crate::lane::Lane;
use crate::sums::level::Level;
use crate::tracks::canvas::Bin;
use crate::tracks::sensors::Series;

/// The part of a timeline that is to be drawn.
pub struct PictureRequest<'a> {
    pub window: Span,
    /// How many cells a row has, from 1 to 65,535.
    pub columns: usize,
    pub lanes: &'a [Lane],
    pub series: &'a [Series],
    /// The time after which no more blocks are unpacked. Cells that need them are left pending.
    pub deadline: Option<Instant>,
}

/// What one lane holds in one column.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell(Option<Bin>);

impl Cell {
    /// The union of the lane's events in the cell. On a GPU's rows only work counts.
    pub fn busy_ns(self) -> u64 {
        self.0.map_or(0, |bin| bin.busy_ns)
    }

    /// The name of a long event in the cell. It is `None` only if the cell holds nothing at all.
    pub fn name(self) -> Option<NameId> {
        self.0.map(|bin| bin.name)
    }

    #[inline]
    pub(super) fn merge(&mut self, bin: &Bin) {
        match &mut self.0 {
            Some(known) => known.merge(bin),
            None => self.0 = Some(*bin),
        }
    }
}

/// What one lane holds in a picture.
#[derive(Clone, Debug, Default)]
pub struct PictureRow {
    pub cells: Vec<Cell>,
    /// The events that are three cells long or more, in order.
    pub wide: Vec<Item>,
    /// For a device, the busy time of each cell whose work came only as totals. It is empty if the
    /// device has no outlines.
    pub outline: Vec<Option<u64>>,
    /// For each cell, the time in which a link left out this lane's kind of events. It is empty if
    /// there is no such time.
    pub reduced_ns: Vec<u64>,
}

/// The cells of a timeline.
#[derive(Clone, Debug, Default)]
pub struct Picture {
    /// The edges of the cells, one more than there are columns. Each lies within half a cell of
    /// where an even division puts it.
    pub edges: Vec<u64>,
    /// For each column, whether its cells are still to be computed.
    pub pending: Vec<bool>,
    /// Whether asking again at once would fill more pending cells.
    pub ran_out_of_time: bool,
    /// A row for each lane of the request.
    pub rows: Vec<PictureRow>,
    /// For each series of the request, its level in each column.
    pub levels: Vec<Vec<Level>>,
}

impl Picture {
    /// A picture with evenly spaced edges and empty cells.
    pub(super) fn blank(request: &PictureRequest<'_>) -> Picture {
        let PictureRequest {
            window, columns, ..
        } = *request;
        let offsets = (0..=columns)
            .map(|edge| u128::from(window.duration()) * edge as u128 / columns as u128);
        let row = PictureRow {
            cells: vec![Cell::default(); columns],
            ..PictureRow::default()
        };
        Picture {
            edges: offsets.map(|offset| window.start + offset as u64).collect(),
            pending: vec![false; columns],
            ran_out_of_time: false,
            rows: vec![row; request.lanes.len()],
            levels: vec![vec![Level::default(); columns]; request.series.len()],
        }
    }

    /// The time of a column.
    pub fn cell_span(&self, column: usize) -> Span {
        Span::new(self.edges[column], self.edges[column + 1])
    }

    /// The columns that an event with this span overlaps.
    pub fn columns(&self, span: Span) -> Range<usize> {
        let first = self
            .edges
            .partition_point(|&edge| edge <= span.start)
            .saturating_sub(1);
        let end = self
            .edges
            .partition_point(|&edge| edge < span.end.max(span.start + 1))
            .min(self.pending.len());
        first.min(end)..end
    }
}
