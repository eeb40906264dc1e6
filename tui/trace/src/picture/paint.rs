//! Paints a slice's events into bins, a row of them for each lane.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wire::measure::{Busy, Span};
use wire::{DeviceId, ProcessId, StreamId, ThreadId};
use wire::{Event, Kind};

use crate::item::Work;
use crate::slice::Slice;
use crate::small_map::SmallMap;
use crate::{Cause, Item, NameId};

/// Ranges nested deeper than this share the last row.
const DEEPEST: usize = 31;

/// A row of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Nested ranges at one depth.
    Ranges {
        process: ProcessId,
        thread: ThreadId,
        depth: u8,
    },
    Calls {
        process: ProcessId,
        thread: ThreadId,
    },
    Marks {
        process: ProcessId,
        thread: ThreadId,
    },
    /// Also kinds from a later release.
    Overheads {
        process: ProcessId,
        thread: ThreadId,
    },
    /// Ranges that need not nest, by the family of their name.
    Unnested {
        process: ProcessId,
        family: NameId,
    },
    Device(DeviceId),
    Idle(DeviceId, Cause),
    /// Time in which only collective kernels run.
    Communication(DeviceId),
    Stream {
        device: DeviceId,
        process: ProcessId,
        stream: StreamId,
    },
}

impl Lane {
    /// The process and the thread that the row belongs to, if it is a thread's.
    pub(crate) fn thread(self) -> Option<crate::ThreadKey> {
        match self {
            Lane::Ranges { process, thread, .. }
            | Lane::Calls { process, thread }
            | Lane::Marks { process, thread }
            | Lane::Overheads { process, thread } => Some(crate::ThreadKey { process, thread }),
            Lane::Unnested { .. } | Lane::Device(_) | Lane::Idle(..) | Lane::Communication(_) | Lane::Stream { .. } => {
                None
            }
        }
    }
}

/// Only bins that hold something exist.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bin {
    pub busy_ns: u64,
    /// Of the longest event that has a moment in it.
    pub name: NameId,
    pub index: u16,
    /// Rises with that event's duration.
    pub weight: u16,
}

impl Bin {
    #[inline]
    pub fn merge(&mut self, other: &Bin) {
        self.busy_ns += other.busy_ns;
        if other.weight > self.weight {
            (self.name, self.weight) = (other.name, other.weight);
        }
    }
}

/// Takes spans in order of start, and counts their union.
#[derive(Clone)]
struct Painter<'a> {
    edges: &'a [u64],
    clip: Span,
    /// The latest end so far, and the end of the last bin.
    until: u64,
    bin_end: u64,
    bins: Vec<Bin>,
}

impl<'a> Painter<'a> {
    fn new(edges: &'a [u64], clip: Span) -> Self {
        Painter { edges, clip, until: clip.start, bin_end: 0, bins: Vec::new() }
    }

    #[inline(always)]
    fn add(&mut self, span: Span, name: NameId) {
        let weight = ((span.duration() as i64 as f32).to_bits() >> 16) as u16;
        match self.bins.last_mut() {
            Some(bin) if span.end < self.bin_end && span.start >= self.clip.start => {
                bin.merge(&Bin {
                    busy_ns: span.end.saturating_sub(span.start.max(self.until)),
                    name,
                    index: 0,
                    weight,
                });
                self.until = self.until.max(span.end);
            }
            _ => self.add_across(span, name, weight),
        }
    }

    fn add_across(&mut self, span: Span, name: NameId, weight: u16) {
        let mut rest = span.clip(Span::new(self.until, self.clip.end));
        if !span.falls_in(self.clip) || (rest.is_empty() && !(span.is_empty() && span.start >= self.until)) {
            return;
        }
        self.until = rest.end;
        loop {
            if rest.start >= self.bin_end {
                let from = self.bins.last().map_or(0, |bin| usize::from(bin.index) + 1);
                let is_next = self.edges.get(from + 1).is_some_and(|&end| rest.start < end);
                let index = if is_next { from } else { self.edges.partition_point(|&edge| edge <= rest.start) - 1 };
                self.bin_end = self.edges[index + 1].min(self.clip.end);
                self.bins.push(Bin { busy_ns: 0, name, index: index as u16, weight });
            }
            let end = rest.end.min(self.bin_end);
            if let Some(bin) = self.bins.last_mut() {
                bin.merge(&Bin { busy_ns: end - rest.start, name, index: 0, weight });
            }
            rest.start = end;
            if rest.is_empty() {
                return;
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Painting {
    /// In order of lane.
    pub rows: Vec<(Lane, Vec<Bin>)>,
    /// The events long enough to bear their name.
    pub wide: Vec<(Lane, Item)>,
}

impl Work {
    pub fn lane(&self) -> Lane {
        Lane::Stream { device: self.device, process: self.process, stream: self.stream }
    }
}

impl Slice {
    /// Gives each range, mark and overhead that has a moment in the slice, with its lane, in order within a lane.
    pub fn host_items(&self, family: impl Fn(NameId) -> NameId, mut each: impl FnMut(Lane, &Item)) {
        let mut open = FxHashMap::<(ProcessId, ThreadId), Vec<u64>>::default();
        for range in self.ranges.iter().filter(|range| range.span().falls_in(self.span)) {
            let (process, thread) = (range.process, range.event.thread());
            if range.event.value == Event::UNNESTED {
                each(Lane::Unnested { process, family: family(range.name) }, range);
                continue;
            }
            // A range's depth is the number that hold it, all of which are in any slice that it is in.
            let ends = open.entry((process, thread)).or_default();
            let depth = ends.partition_point(|&end| end >= range.event.end && end > range.event.start) as u8;
            // Only the latest ends can count, so no more are kept.
            let end = if range.event.kind == Kind::OpenRange { u64::MAX } else { range.event.end };
            ends.insert(ends.partition_point(|&later| later >= end), end);
            ends.truncate(DEEPEST);
            each(Lane::Ranges { process, thread, depth }, range);
        }
        for item in &self.others {
            let (process, thread) = (item.process, item.event.thread());
            each(
                if item.event.kind == Kind::Mark {
                    Lane::Marks { process, thread }
                } else {
                    Lane::Overheads { process, thread }
                },
                item,
            );
        }
    }

    /// `edges` rise, and part the bins. Events of at least `wide_ns` are also listed.
    pub fn paint(&self, edges: &[u64], wide_ns: u64, family: impl Fn(NameId) -> NameId) -> Painting {
        let clip = self.span.clip(Span::new(edges[0], edges[edges.len() - 1]));
        if clip.is_empty() {
            return Painting::default();
        }
        let painter = || Painter::new(edges, clip);
        let (mut rows, mut wide) = (BTreeMap::new(), Vec::new());
        let is_wide = |span: Span| span.duration() >= wide_ns && span.falls_in(clip);

        for (&id, device) in &self.devices {
            let (mut all, mut streams) = (painter(), Vec::<(Lane, Painter<'_>)>::new());
            let mut known = SmallMap::default();
            // As long as there is one stream, its row is the device's.
            let mut rest = device.work.iter().peekable();
            if let Some(first) = device.work.first() {
                let key = (first.process, first.stream.0);
                while let Some(work) = rest.next_if(|work| (work.process, work.stream.0) == key) {
                    all.add(work.span, work.name);
                    if is_wide(work.span) {
                        wide.push((work.lane(), work.item()));
                    }
                }
                streams.push((first.lane(), all.clone()));
                known.insert(key, 0);
            }
            for work in rest {
                let key = (work.process, work.stream.0);
                let at = known.get(key).unwrap_or_else(|| {
                    known.insert(key, streams.len());
                    streams.push((work.lane(), painter()));
                    streams.len() - 1
                });
                all.add(work.span, work.name);
                streams[at].1.add(work.span, work.name);
                if is_wide(work.span) {
                    wide.push((work.lane(), work.item()));
                }
            }
            rows.insert(Lane::Device(id), all);
            rows.extend(streams);

            let mut idle: [_; 4] = std::array::from_fn(|_| painter());
            self.stretches(device, |stretch| {
                self.causes(
                    &stretch,
                    #[inline(always)]
                    |part, cause| idle[cause as usize].add(part, stretch.after.name),
                );
            });
            let causes = [Cause::Unknown, Cause::Profiler, Cause::Host, Cause::Launch];
            rows.extend(causes.map(|cause| Lane::Idle(id, cause)).into_iter().zip(idle));
            if device.may_communicate {
                rows.insert(Lane::Communication(id), paint_communication(&device.work, painter()));
            }
        }

        for &((process, thread), ref slice) in &self.threads {
            let (lane, mut calls) = (Lane::Calls { process, thread }, painter());
            for call in &slice.calls {
                calls.add(call.span, call.name);
                if is_wide(call.span) {
                    wide.push((lane, call.item(process, thread)));
                }
            }
            rows.insert(lane, calls);
        }
        self.host_items(family, |lane, item| {
            rows.entry(lane).or_insert_with(painter).add(item.span(), item.name);
            if is_wide(item.span()) {
                wide.push((lane, item.clone()));
            }
        });
        let rows = rows.into_iter().map(|(lane, painter)| (lane, painter.bins));
        Painting { rows: rows.filter(|(_, bins)| !bins.is_empty()).collect(), wide }
    }
}

fn paint_communication<'a>(work: &[Work], mut painter: Painter<'a>) -> Painter<'a> {
    let computing = Span::union(work.iter().filter(|work| !work.communicates).map(|work| work.span));
    let mut sweep = Busy::within(Span::ALL);
    for work in work.iter().filter(|work| work.communicates) {
        let fresh = Span::new(work.span.start.max(sweep.until()), work.span.end);
        sweep.add(work.span);
        fresh.split(&computing, |part, hidden| {
            if !hidden {
                painter.add(part, work.name);
            }
        });
    }
    painter
}
