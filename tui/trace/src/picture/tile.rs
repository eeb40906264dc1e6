//! What is kept of a slice for drawing it from afar.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wire::measure::Span;

use crate::ids::{NameId, ThreadKey};
use crate::lane::Lane;
use crate::slice::{Slice, Slices};
use crate::store::cache::{BySpan, Validity};
use crate::store::names::Dictionary;
use crate::sums::level::{Level, Reading};
use crate::tracks::canvas::{Bin, Painting, WideItem};
use crate::tracks::sensors::Series;

/// A tile has at most two to this power bins a lane.
const FINEST_BITS: u32 = 9;

/// Each layer of bins is two to this power coarser than the one before.
const LAYER_BITS: u32 = 3;

/// Bins are made coarser until each stands for this many events, which bounds the index at a byte
/// or two an event.
const EVENTS_PER_BIN: usize = 8;

/// A tile may have this many bins however few events it has.
const FREE_BINS: usize = 1024;

/// An event is listed if it is this many bins long: a bin is at most a cell, and a name needs
/// three.
const WIDE_BINS: u64 = 3;

/// Past this much memory, all tiles lose their finest layer, and more is drawn from the events.
const MAX_TILE_BYTES: usize = 512 << 20;

/// The bins of all of a tile's lanes, at one width.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Layer {
    /// A bin is two to this power nanoseconds wide.
    pub shift: u32,
    /// Where each lane's bins end.
    ends: Vec<u32>,
    bins: Vec<Bin>,
}

impl Layer {
    fn new(shift: u32, painting: &Painting) -> Layer {
        let count = painting.rows.values().map(Vec::len).sum();
        let mut layer = Layer {
            shift,
            ends: Vec::new(),
            bins: Vec::with_capacity(count),
        };
        for bins in painting.rows.values() {
            layer.bins.extend_from_slice(bins);
            layer.ends.push(layer.bins.len() as u32);
        }
        layer
    }

    /// The bins of the lane at this index.
    pub fn row(&self, lane: usize) -> &[Bin] {
        let start = lane.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bins[start as usize..self.ends[lane] as usize]
    }

    /// A layer whose bins are two to the power `bits` times as wide.
    fn coarser(&self, bits: u32) -> Layer {
        let mut layer = Layer {
            shift: self.shift + bits,
            ends: Vec::with_capacity(self.ends.len()),
            bins: Vec::new(),
        };
        for lane in 0..self.ends.len() {
            for run in self
                .row(lane)
                .chunk_by(|a, b| a.index >> bits == b.index >> bits)
            {
                let mut bin = Bin {
                    index: run[0].index >> bits,
                    ..run[0]
                };
                for other in &run[1..] {
                    bin.merge(other);
                }
                layer.bins.push(bin);
            }
            layer.ends.push(layer.bins.len() as u32);
        }
        layer.bins.shrink_to_fit();
        layer
    }
}

/// What a tile keeps of one series.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TileSeries {
    pub series: Series,
    /// The level over the whole tile.
    pub level: Level,
    /// The readings, joined where they share a bin.
    pub readings: Vec<Reading>,
}

/// The picture of one span of the plan, at several scales.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tile {
    validity: Validity,
    /// The lanes that hold something, in order.
    #[serde(with = "crate::shared::slice")]
    pub lanes: Arc<[Lane]>,
    /// The layers, from the finest down to one bin a lane.
    pub(super) layers: Vec<Layer>,
    /// The events that can bear their names, longest first.
    pub(super) wide: Vec<WideItem>,
    /// The series, in order.
    pub(super) series: Vec<TileSeries>,
    /// A sorted list that includes the name of every event, so that a search can skip the tile.
    pub names: Vec<NameId>,
}

impl Tile {
    fn new(slice: &Slice, names: &Mutex<Dictionary>) -> Tile {
        let span_bits = slice.span.duration().ilog2();
        let shift = span_bits.saturating_sub(FINEST_BITS);
        let edges: Vec<u64> = (0..=1 << (span_bits - shift))
            .map(|bin| slice.span.start + (bin << shift))
            .collect();
        let painting = slice.paint(names, &edges, WIDE_BINS << shift);

        let max_bins = FREE_BINS.max(slice.tracks.painted_events() / EVENTS_PER_BIN);
        let layers = layers(Layer::new(shift, &painting), max_bins, span_bits);
        let shift = layers[0].shift;

        let mut wide = painting.wide;
        keep_wide(&mut wide, shift);
        wide.sort_by_key(|wide| Reverse(wide.item.event.duration()));

        let series = slice
            .tracks
            .sensors
            .series
            .iter()
            .map(|(&series, readings)| TileSeries {
                series,
                level: Level::of(readings),
                readings: join(readings, shift),
            });
        Tile {
            validity: slice.validity.clone(),
            lanes: painting.rows.into_keys().collect(),
            layers,
            wide,
            series: series.collect(),
            names: slice.names.clone(),
        }
    }

    fn bytes(&self) -> usize {
        let bins: usize = self.layers.iter().map(|layer| layer.bins.len()).sum();
        let readings: usize = self.series.iter().map(|series| series.readings.len()).sum();
        bins * size_of::<Bin>()
            + readings * size_of::<Reading>()
            + self.wide.len() * size_of::<WideItem>()
    }

    /// Drops the finest layer, and what only that needed.
    fn thin(&mut self) {
        if self.layers.len() <= 1 {
            return;
        }
        self.layers.remove(0);
        let shift = self.layers[0].shift;
        keep_wide(&mut self.wide, shift);
        for series in &mut self.series {
            series.readings = join(&series.readings, shift);
        }
    }
}

/// The layers of a tile that is two to the power `span_bits` long. The first has at most
/// `max_bins`.
fn layers(mut layer: Layer, max_bins: usize, span_bits: u32) -> Vec<Layer> {
    while layer.bins.len() > max_bins && layer.shift < span_bits {
        layer = layer.coarser(1);
    }

    let mut layers = Vec::new();
    while layer.shift < span_bits {
        let coarser = layer.coarser(LAYER_BITS.min(span_bits - layer.shift));
        layers.push(layer);
        layer = coarser;
    }
    layers.push(layer);
    layers
}

/// Drops the events that are too short to bear their names in a layer with this `shift`.
fn keep_wide(wide: &mut Vec<WideItem>, shift: u32) {
    wide.retain(|wide| wide.item.event.duration() >= WIDE_BINS << shift);
    wide.shrink_to_fit();
}

/// Joins the readings that lie wholly in one bin of a layer with this `shift`.
fn join(readings: &[Reading], shift: u32) -> Vec<Reading> {
    let mut joined = readings.to_vec();
    joined.dedup_by(|next, kept| {
        let share_a_bin = kept.span.start >> shift == (next.span.end - 1) >> shift;
        if share_a_bin {
            kept.span.end = next.span.end;
            kept.level.merge(&next.level);
        }
        share_a_bin
    });
    joined.shrink_to_fit();
    joined
}

/// The tiles that have been painted.
#[derive(Default)]
pub(crate) struct TileCache {
    by_span: BySpan<Tile>,
    bytes: usize,
    /// The memory that the last thinning left. Thinning again would gain little until that has
    /// doubled.
    bytes_after_thinning: usize,
    /// The lanes of the last tile. Most tiles have the same lanes as the one before, and share the
    /// list, so that a picture searches it once.
    last_lanes: Arc<[Lane]>,
    /// Every lane that any tile has had.
    pub lanes: BTreeSet<Lane>,
    /// For each thread, the time from the first bin that any tile has had of it to the last.
    pub thread_spans: BTreeMap<ThreadKey, Span>,
    /// Every series that any tile has had.
    pub series: BTreeSet<Series>,
}

impl TileCache {
    fn widen_thread_spans(&mut self, span: Span, tile: &Tile) {
        let layer = &tile.layers[0];
        let edge = |index: u64| span.start + (index << layer.shift);
        for (index, lane) in tile.lanes.iter().enumerate() {
            let bins = layer.row(index);
            if let Some(thread) = lane.thread()
                && let Some((first, last)) = bins.first().zip(bins.last())
            {
                let seen = Span::new(edge(first.index.into()), edge(u64::from(last.index) + 1));
                let known = self.thread_spans.entry(thread).or_insert(seen);
                *known = known.hull(seen);
            }
        }
    }

    pub fn insert(&mut self, span: Span, mut tile: Tile) -> Arc<Tile> {
        if tile.lanes == self.last_lanes {
            tile.lanes = self.last_lanes.clone();
        } else {
            self.lanes.extend(tile.lanes.iter());
            self.last_lanes = tile.lanes.clone();
        }
        self.widen_thread_spans(span, &tile);
        self.series
            .extend(tile.series.iter().map(|kept| kept.series));

        let tile = Arc::new(tile);
        self.bytes += tile.bytes();
        if let Some(old) = self.by_span.insert(span, tile.clone()) {
            self.bytes -= old.bytes();
        }
        if self.bytes > MAX_TILE_BYTES.max(self.bytes_after_thinning * 2) {
            self.thin();
        }
        tile
    }

    fn thin(&mut self) {
        self.bytes = 0;
        for tile in self.by_span.values_mut() {
            Arc::make_mut(tile).thin();
            self.bytes += tile.bytes();
        }
        self.bytes_after_thinning = self.bytes;
    }
}

/// Paints tiles, and gives those that are kept.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<'a> {
    pub slices: Slices<'a>,
    pub cache: &'a Mutex<TileCache>,
}

impl Tiles<'_> {
    /// The tile of `span`, if it is kept and still true.
    pub fn cached(&self, span: Span) -> Option<Arc<Tile>> {
        let tile = self.cache.lock().by_span.get(span).cloned();
        tile.filter(|tile| self.slices.reader.store.is_valid(&tile.validity))
    }

    /// What [`cached`](Self::cached) gives for each of `spans`, which are in order.
    pub(super) fn all_cached(&self, spans: &[Span]) -> Vec<Option<Arc<Tile>>> {
        let changes = self.slices.reader.store.changes.lock();
        let cache = self.cache.lock();
        cache
            .by_span
            .get_all(spans)
            .map(|tile| tile.filter(|tile| changes.allow(&tile.validity)).cloned())
            .collect()
    }

    /// Paints the tile whose whole span `slice` is of, and keeps it.
    pub fn paint(&self, slice: &Slice) -> Arc<Tile> {
        let tile = Tile::new(slice, &self.slices.reader.store.names);
        self.cache.lock().insert(slice.span, tile)
    }
}
