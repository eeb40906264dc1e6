//! Adds slices up, and sums to sums.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wire::Kind;
use wire::codes::Scope;
use wire::measure::{Span, Tally, Total};
use wire::{DeviceId, MetricId, ProcessId, ThreadId};

use super::attribution::Attribution;
use super::packed::{PackedMap, Value};
use super::{DetailKey, DeviceTotals, Ranges, WorkKey, WorkTotals};
use crate::cache::Basis;
use crate::slice::{Slice, readings_in};
use crate::{Facts, Item, Level, NameId, Names, Series};

/// The result with which a query says that work is still running.
const NOT_READY: i32 = 600;

#[derive(Clone, Copy, Debug, Default)]
pub struct SeriesTotals {
    pub level: Level,
    /// The time for which it read more than 0.
    pub active_ns: u64,
    /// Its readings, or-ed together.
    pub bits: u64,
}

/// A graph of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GraphKey {
    pub process: ProcessId,
    pub id: i64,
}

/// The samples that one metric has of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadSeries {
    pub process: ProcessId,
    pub metric: MetricId,
    pub thread: ThreadId,
}

/// The first and the last sample of a series in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleEnds {
    pub first: wire::Event,
    pub last: wire::Event,
}

/// All that happened in a window. Events count where they start, and busy time is clipped.
#[derive(Clone, Default)]
pub struct Totals {
    /// The window, as far as the trace reaches.
    pub span: Span,
    /// A link left calls out, so not all work can be charged to its range.
    pub lacks_calls: bool,
    /// A link sent some of the work only as totals. Those are included, but they have no percentiles or shapes.
    pub lacks_work: bool,
    /// Whether the launch call of any of the work is known.
    pub has_launches: bool,
    pub devices: BTreeMap<DeviceId, DeviceTotals>,
    /// The GPU work. [`details`](Self::details) divides it further.
    pub work: FxHashMap<WorkKey, WorkTotals>,
    pub(crate) details: PackedMap<DetailKey, WorkTotals>,
    /// How many kernels ran as nodes of each graph, or how often it ran whole, by process and graph id.
    pub graph_nodes: FxHashMap<GraphKey, u64>,
    pub ranges: Ranges,
    pub calls: FxHashMap<NameId, Tally>,
    pub failed_calls: u64,
    pub first_failure: Option<Item>,
    pub last_kernel: Option<Item>,
    pub series: BTreeMap<Series, SeriesTotals>,
    /// The first and last sample of each per-thread series, by process.
    pub thread_samples: BTreeMap<ThreadSeries, SampleEnds>,
}

/// The totals of a span, before the gaps at its edges are settled.
#[derive(Default)]
pub(crate) struct Sums {
    pub totals: Totals,
    pub basis: Basis,
}

impl Totals {
    /// `names` knows those of the slice.
    pub(super) fn add(&mut self, slice: &Slice, facts: &Facts, names: &Names, keep_gaps: usize) {
        for (&id, device) in &slice.devices {
            self.devices.entry(id).or_default().add(slice, id, device, keep_gaps);
        }
        self.add_work(slice, names);
        self.add_calls(slice);
        self.add_series(slice, facts);
        let is_power = |series: &Series| facts.metrics.get(&series.metric).is_some_and(|metric| metric.unit == "W");
        let power: Vec<_> = slice.series.iter().filter(|(series, _)| is_power(series)).collect();
        for range in slice.ranges.iter().filter(|range| range.span().falls_in(slice.span)) {
            let totals = self.ranges.entry(range.name, names);
            if range.event.kind == Kind::Range && slice.span.contains(range.event.start) {
                totals.add(range, names);
            }
            for (series, readings) in power.iter().filter(|_| range.event.kind == Kind::Range) {
                for reading in readings_in(readings, range.span()) {
                    totals.add_power(series.metric, &reading.within(range.span()));
                }
            }
        }
    }

    fn add_work(&mut self, slice: &Slice, names: &Names) {
        let mut attribution = Attribution::new(slice);
        for device in slice.devices.values() {
            let inside = &device.work[device.work.partition_point(|work| work.span.start < slice.span.start)..];
            for work in inside {
                let (name, op, process, device, kind) = (work.name, work.op, work.process, work.device, work.kind);
                let variant = match kind {
                    Kind::Copy | Kind::Memset => (i64::BITS - work.value.leading_zeros()) as u8,
                    Kind::Graph => work.value as u8,
                    _ => 0,
                };
                let key = DetailKey { name, op, range: attribution.charge(work), process, device, kind, variant };
                let totals = self.details.entry(key, || WorkTotals {
                    starts: Span::new(work.span.start, work.span.start),
                    slowest: Some(work.span),
                    ..WorkTotals::default()
                });
                totals.starts.end = work.span.start;
                if kind == Kind::Kernel && work.value == wire::Event::MEASURED {
                    totals.durations.add_disturbed(work.span.duration());
                    continue;
                }
                totals.durations.add(work.span.duration());
                if Some(work.span.duration()) > totals.slowest.map(Span::duration) {
                    totals.slowest = Some(work.span);
                }
                match kind {
                    Kind::Copy | Kind::Memset => totals.bytes = totals.bytes.saturating_add(work.value.max(0) as u64),
                    Kind::Kernel | Kind::Graph if work.value != 0 => {
                        *self.graph_nodes.entry(GraphKey { process, id: work.value }).or_default() += 1
                    }
                    _ => {}
                }
            }
            self.has_launches = self.has_launches || inside.iter().any(|work| work.launch().is_some());
            self.note_kernel(inside.iter().rev().find(|work| work.kind == Kind::Kernel).map(|work| work.item()));
        }
        attribution.settle(|range, ns| self.ranges.entry(range.name, names).charge(range, ns));
    }

    fn add_calls(&mut self, slice: &Slice) {
        for &((process, id), ref thread) in &slice.threads {
            let inside = &thread.calls[thread.calls.partition_point(|call| call.span.start < slice.span.start)..];
            for run in inside.chunk_by(|a, b| a.name == b.name) {
                let tally = self.calls.entry(run[0].name).or_default();
                run.iter().for_each(|call| tally.add(call.span.duration()));
            }
            let mut failed = inside.iter().filter(|call| call.status != 0 && call.status != NOT_READY).peekable();
            self.note_failure(failed.peek().map(|call| call.item(process, id)));
            self.failed_calls += failed.count() as u64;
        }
    }

    fn add_series(&mut self, slice: &Slice, facts: &Facts) {
        for (&series, readings) in &slice.series {
            let totals = self.series.entry(series).or_default();
            for reading in readings {
                totals.level.merge(&reading.level);
                totals.active_ns += if reading.level.max > 0.0 { reading.span.duration() } else { 0 };
                totals.bits |= reading.level.max as u64;
            }
        }
        for &(process, sample) in &slice.samples {
            let per_thread =
                facts.metrics.get(&sample.metric()).is_some_and(|metric| metric.scope == Scope::PER_THREAD);
            if per_thread && sample.value != wire::Event::NO_READING {
                let series = ThreadSeries { process, metric: sample.metric(), thread: sample.thread() };
                self.thread_samples.entry(series).or_insert(SampleEnds { first: sample, last: sample }).last = sample;
            }
        }
    }

    fn note_kernel(&mut self, kernel: Option<Item>) {
        self.last_kernel = self.last_kernel.take().into_iter().chain(kernel).max_by_key(Item::order);
    }

    fn note_failure(&mut self, call: Option<Item>) {
        self.first_failure = self.first_failure.take().into_iter().chain(call).min_by_key(Item::order);
    }

    /// Call it once, after the last slice.
    pub(super) fn seal(&mut self, keep_gaps: usize) {
        self.details.compact();
        for (key, work) in self.details.iter() {
            self.work.entry(key.work_key()).or_default().absorb(&work);
        }
        for work in self.work.values_mut() {
            work.seal();
            work.durations.shrink_to_fit();
        }
        self.ranges.compact();
        self.devices.values_mut().for_each(|device| device.seal(keep_gaps));
    }

    /// `later` sums up the span that follows.
    pub(super) fn merge(&mut self, later: &Totals, keep_gaps: usize) {
        later.devices.iter().for_each(|(&id, device)| self.devices.entry(id).or_default().merge(device, keep_gaps));
        for (&key, work) in &later.work {
            let sum = self.work.entry(key).or_default();
            sum.absorb(work);
            sum.seal();
        }
        self.details.merge(&later.details);
        later.graph_nodes.iter().for_each(|(&graph, nodes)| *self.graph_nodes.entry(graph).or_default() += nodes);
        self.ranges.merge(&later.ranges);
        later.calls.iter().for_each(|(&name, tally)| self.calls.entry(name).or_default().merge(tally));
        self.has_launches |= later.has_launches;
        self.failed_calls += later.failed_calls;
        self.note_failure(later.first_failure.clone());
        self.note_kernel(later.last_kernel.clone());
        for (&series, other) in &later.series {
            let totals = self.series.entry(series).or_default();
            totals.level.merge(&other.level);
            (totals.active_ns, totals.bits) = (totals.active_ns + other.active_ns, totals.bits | other.bits);
        }
        for (&key, &samples) in &later.thread_samples {
            self.thread_samples.entry(key).or_insert(samples).last = samples.last;
        }
    }

    /// The memory that the sums by launch shape and by range hold.
    pub fn detail_bytes(&self) -> usize {
        let idle_bytes: usize = self.devices.values().map(DeviceTotals::detail_bytes).sum();
        self.details.bytes() + self.ranges.bytes() + idle_bytes
    }

    /// How many events of a kind of GPU work there are.
    pub fn count(&self, kind: Kind) -> u64 {
        self.work.iter().filter(|(key, _)| key.kind == kind).map(|(_, work)| work.durations.count()).total()
    }

    /// The work that `group` gives a key, summed by it. Most GPU time first.
    pub fn work_by<K: Ord + Copy>(&self, group: impl Fn(&WorkKey) -> Option<K>) -> Vec<(K, WorkTotals)> {
        let mut groups = BTreeMap::<K, WorkTotals>::new();
        for (key, work) in &self.work {
            if let Some(group) = group(key) {
                groups.entry(group).or_default().absorb(work);
            }
        }
        groups.values_mut().for_each(WorkTotals::seal);
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, work)| (std::cmp::Reverse(work.durations.total_ns()), work.starts));
        groups
    }
}
