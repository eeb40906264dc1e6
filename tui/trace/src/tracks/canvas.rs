//! What tracks paint on: a row of bins for each lane.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wire::measure::Span;

use crate::ids::NameId;
use crate::item::Item;
use crate::lane::Lane;

/// What one lane holds between two edges. Only bins that hold something exist.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Bin {
    /// The union of the events' time in the bin.
    pub busy_ns: u64,
    /// The name of the longest event that overlaps the bin.
    pub name: NameId,
    /// The index of the bin's first edge.
    pub index: u16,
    /// A number that rises with the duration of the event that `name` is of.
    pub weight: u16,
}

impl Bin {
    /// Adds a bin that covers other time.
    #[inline]
    pub fn merge(&mut self, other: &Bin) {
        self.add(other.busy_ns, other.name, other.weight);
    }

    #[inline]
    fn add(&mut self, busy_ns: u64, name: NameId, weight: u16) {
        self.busy_ns += busy_ns;
        if weight > self.weight {
            self.name = name;
            self.weight = weight;
        }
    }
}

/// Paints one row. It takes spans in order of start, and counts their union.
#[derive(Clone)]
pub(crate) struct Painter<'a> {
    edges: &'a [u64],
    clip: Span,
    /// The latest end so far.
    until: u64,
    /// The end of the last bin.
    bin_end: u64,
    bins: Vec<Bin>,
}

impl Painter<'_> {
    #[inline(always)]
    pub fn add(&mut self, span: Span, name: NameId) {
        // The top bits of a float are a cheap logarithm.
        let weight = ((span.duration() as i64 as f32).to_bits() >> 16) as u16;
        match self.bins.last_mut() {
            Some(bin) if span.end < self.bin_end && span.start >= self.clip.start => {
                bin.add(
                    span.end.saturating_sub(span.start.max(self.until)),
                    name,
                    weight,
                );
                self.until = self.until.max(span.end);
            }
            _ => self.add_across_bins(span, name, weight),
        }
    }

    fn add_across_bins(&mut self, span: Span, name: NameId, weight: u16) {
        let mut rest = span.clip(Span::new(self.until, self.clip.end));
        let is_new_instant = span.is_empty() && span.start >= self.until;
        if !span.falls_in(self.clip) || (rest.is_empty() && !is_new_instant) {
            return;
        }
        self.until = rest.end;
        loop {
            if rest.start >= self.bin_end {
                self.begin_bin(rest.start, name, weight);
            }
            let end = rest.end.min(self.bin_end);
            if let Some(bin) = self.bins.last_mut() {
                bin.add(end - rest.start, name, weight);
            }
            rest.start = end;
            if rest.is_empty() {
                return;
            }
        }
    }

    /// Adds the empty bin that holds `time`, which is mostly the one after the last.
    #[inline]
    fn begin_bin(&mut self, time: u64, name: NameId, weight: u16) {
        let next = self.bins.last().map_or(0, |bin| usize::from(bin.index) + 1);
        let is_in_next = self.edges.get(next + 1).is_some_and(|&end| time < end);
        let index = if is_in_next {
            next
        } else {
            self.edges.partition_point(|&edge| edge <= time) - 1
        };
        self.bin_end = self.edges[index + 1].min(self.clip.end);
        self.bins.push(Bin {
            busy_ns: 0,
            name,
            index: index as u16,
            weight,
        });
    }
}

/// An event that is long enough to bear its name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WideItem {
    pub lane: Lane,
    pub item: Item,
}

/// What was painted of a slice.
#[derive(Default)]
pub(crate) struct Painting {
    /// The bins of each lane that has any, in order.
    pub rows: BTreeMap<Lane, Vec<Bin>>,
    pub wide: Vec<WideItem>,
}

/// A painting in progress.
pub(crate) struct Canvas<'a> {
    edges: &'a [u64],
    clip: Span,
    wide_ns: u64,
    /// The rows on which the current track has put single items.
    item_rows: BTreeMap<Lane, Painter<'a>>,
    painting: Painting,
}

impl<'a> Canvas<'a> {
    /// A canvas for the part of `span` between `edges`, which rise and divide the bins. Events of
    /// at least `wide_ns` are also listed. The result is `None` if there is no such part.
    pub fn new(span: Span, edges: &'a [u64], wide_ns: u64) -> Option<Self> {
        let clip = span.clip(Span::new(*edges.first()?, *edges.last()?));
        if clip.is_empty() {
            return None;
        }
        Some(Canvas {
            edges,
            clip,
            wide_ns,
            item_rows: BTreeMap::new(),
            painting: Painting::default(),
        })
    }

    /// Paints one event. A track must give each lane's events in order of start.
    ///
    /// The busy time of a GPU's rows is that of its work. So an event on such a row only marks its
    /// cells, and yields their colour to any work in them.
    pub fn add_item(&mut self, lane: Lane, item: &Item) {
        let empty = self.painter();
        self.item_rows
            .entry(lane)
            .or_insert(empty)
            .add(item.span(), item.name);
        if self.is_wide(item.span()) && !self.would_hide_work(lane, item.span()) {
            self.add_wide(lane, item.clone());
        }
    }

    /// An empty row, for a track that has too many events for [`add_item`](Self::add_item).
    #[inline]
    pub fn painter(&self) -> Painter<'a> {
        Painter {
            edges: self.edges,
            clip: self.clip,
            until: self.clip.start,
            bin_end: 0,
            bins: Vec::new(),
        }
    }

    /// Adds what a painter has painted to a lane.
    pub fn add_row(&mut self, lane: Lane, painter: Painter<'a>) {
        if painter.bins.is_empty() {
            return;
        }
        let row = self.painting.rows.entry(lane).or_default();
        if row.is_empty() {
            *row = painter.bins;
            return;
        }

        row.extend(painter.bins);
        row.sort_by_key(|bin| bin.index);
        row.dedup_by(|next, kept| {
            let is_same = next.index == kept.index;
            if is_same {
                kept.merge(next);
            }
            is_same
        });
    }

    /// Whether an event with this span should be listed with [`add_wide`](Self::add_wide).
    #[inline]
    pub fn is_wide(&self, span: Span) -> bool {
        span.duration() >= self.wide_ns && span.falls_in(self.clip)
    }

    pub fn add_wide(&mut self, lane: Lane, item: Item) {
        self.painting.wide.push(WideItem { lane, item });
    }

    /// Adds the current track's single items to their lanes.
    pub fn end_track(&mut self) {
        for (lane, mut painter) in std::mem::take(&mut self.item_rows) {
            if shows_work(lane) {
                for bin in &mut painter.bins {
                    bin.busy_ns = 0;
                    bin.weight = 0;
                }
            }
            self.add_row(lane, painter);
        }
    }

    pub fn finish(self) -> Painting {
        self.painting
    }

    /// Whether a caption across `span` would cover a bin in which the lane has GPU work.
    fn would_hide_work(&self, lane: Lane, span: Span) -> bool {
        if !shows_work(lane) {
            return false;
        }
        let Some(bins) = self.painting.rows.get(&lane) else {
            return false;
        };
        let first = bins.partition_point(|bin| self.edges[usize::from(bin.index)] < span.start);
        let mut covered = bins[first..]
            .iter()
            .take_while(|bin| self.edges[usize::from(bin.index) + 1] <= span.end);
        covered.any(|bin| bin.busy_ns > 0)
    }
}

/// Whether the busy time of a lane is that of GPU work.
fn shows_work(lane: Lane) -> bool {
    matches!(lane, Lane::Device(_) | Lane::Stream { .. })
}
