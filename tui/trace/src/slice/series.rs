//! Turns samples into readings that each hold until the next, or until the sensor is overdue.

use std::collections::{BTreeMap, BTreeSet};

use wire::Event;
use wire::measure::Span;
use wire::record::Metric;
use wire::{DeviceId, MetricId, ProcessId};

use super::Room;
use crate::View;
use crate::chunk::Chunk;

/// A reading holds for this many of its metric's intervals.
const HOLD_INTERVALS: u64 = 3;
const HOLD_NS: std::ops::RangeInclusive<u64> = 1..=30_000_000_000;
const UNSTATED_INTERVAL_NS: u64 = 1_000_000_000;

/// The bits of NVML's clock event reasons that slow a GPU against the user's wish.
const THROTTLE_BITS: i64 = 0xfc;

/// One metric's samples, or those for one pid or thread of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Series {
    pub metric: MetricId,
    pub lane: u32,
}

impl Series {
    /// The one series of a metric that is not divided by pid or thread.
    pub fn single(metric: MetricId) -> Self {
        Series { metric, lane: 0 }
    }
}

/// What a sensor read over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    /// The time for which there is a reading. The rest is meaningless while this is 0.
    pub covered_ns: u64,
    /// Weighted by time.
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

impl Level {
    pub fn merge(&mut self, other: &Level) {
        if self.covered_ns == 0 {
            *self = *other;
        } else if other.covered_ns > 0 {
            self.covered_ns = self.covered_ns.saturating_add(other.covered_ns);
            self.mean += (other.mean - self.mean) * (other.covered_ns as f64 / self.covered_ns as f64);
            (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub span: Span,
    pub level: Level,
}

impl Reading {
    /// Its level over the part inside `window`.
    pub fn within(&self, window: Span) -> Level {
        let share = self.span.clip(window).duration() as f64 / self.span.duration() as f64;
        Level { covered_ns: (self.level.covered_ns as f64 * share).ceil() as u64, ..self.level }
    }
}

/// Those of the sorted `readings` that have a moment in `window`.
pub(crate) fn readings_in(readings: &[Reading], window: Span) -> impl Iterator<Item = &Reading> {
    let first = readings.partition_point(|reading| reading.span.end <= window.start);
    readings[first..].iter().take_while(move |reading| reading.span.start < window.end)
}

fn hold_ns(metric: &Metric<String>) -> u64 {
    let interval = if metric.interval_ns == 0 { UNSTATED_INTERVAL_NS } else { metric.interval_ns };
    interval.saturating_mul(HOLD_INTERVALS).clamp(*HOLD_NS.start(), *HOLD_NS.end())
}

impl crate::Facts {
    /// The time up to which a sample holds, unless another one follows sooner.
    pub fn holds_until(&self, sample: &Event) -> u64 {
        sample.start.saturating_add(self.metrics.get(&sample.metric()).map_or(0, hold_ns))
    }

    /// The GPUs that have sensors. A tegrastats log has a GPU's metrics, but no record of it.
    pub fn gpus_with_sensors(&self) -> BTreeSet<DeviceId> {
        self.metrics.values().filter_map(|metric| metric.info().device).collect()
    }

    /// A sample in its metric's unit. `None` if the sensor gave no reading.
    pub fn reading(&self, sample: &Event) -> Option<f64> {
        let decimals = self.metrics.get(&sample.metric()).map_or(0, |metric| metric.decimals);
        (sample.value != Event::NO_READING).then(|| sample.value as f64 / 10f64.powi(decimals.into()))
    }
}

impl View {
    /// What one sensor read in a span. This unpacks none of the program's events.
    pub fn level(&self, series: Series, span: Span) -> Level {
        let mut level = Level::default();
        load(self, span).get(&series).into_iter().flatten().for_each(|reading| level.merge(&reading.level));
        level
    }

    /// Gives the samples of the node's sensors in `window`, in order. This unpacks none of the program's events.
    pub fn for_each_node_sample(&self, window: Span, mut each: impl FnMut(&Event)) {
        for tile in self.plan().tiles_in(window).iter() {
            for (_, sample) in gather_samples(self, tile.clip(window), |process| process == ProcessId::NODE) {
                each(&sample);
            }
        }
    }
}

/// The samples that the `wanted` processes took in `span`, each with its process, in order.
pub(crate) fn gather_samples(view: &View, span: Span, wanted: fn(ProcessId) -> bool) -> Vec<(ProcessId, Event)> {
    let (mut samples, mut room) = (Vec::new(), Room::default());
    for entry in view.state.blocks.within(span).filter(|it| it.has_host_events() && wanted(it.summary.process)) {
        add_samples(&room.chunk(view, entry), entry.summary.process, span, &mut room, &mut samples);
    }
    sort_samples(&mut samples);
    samples
}

pub(super) fn add_samples(
    chunk: &Chunk,
    process: ProcessId,
    span: Span,
    room: &mut Room,
    samples: &mut Vec<(ProcessId, Event)>,
) {
    let before = samples.len();
    samples.extend(chunk.samples.iter().filter(|sample| span.contains(sample.start)).map(|&sample| (process, sample)));
    room.take(size_of_val(&samples[before..]));
}

pub(super) fn sort_samples(samples: &mut [(ProcessId, Event)]) {
    samples.sort_by_key(|&(process, sample)| (sample.start, process, sample.op, sample.lane));
}

/// Of a GPU's clock event reasons only those that are throttling are kept.
pub(super) fn load(view: &View, span: Span) -> BTreeMap<Series, Vec<Reading>> {
    let facts = view.facts();
    let lookback =
        Span::new(span.start.saturating_sub(facts.metrics.values().map(hold_ns).max().unwrap_or(0)), span.end);
    let mut samples = BTreeMap::<Series, Vec<Event>>::new();
    for (_, sample) in gather_samples(view, lookback, |process| process == ProcessId::NODE) {
        samples.entry(Series { metric: sample.metric(), lane: sample.lane }).or_default().push(sample);
    }
    let known = span.clip(Span::new(0, view.span().end + 1));
    let readings = |(series, samples): (Series, Vec<Event>)| {
        let metric = facts.metrics.get(&series.metric)?;
        let is_reasons = metric.info().role == wire::metrics::Role::GpuThrottleReasons;
        let ends = samples.iter().skip(1).map(|next| next.start).chain([u64::MAX]);
        let reading = |(sample, next): (&Event, u64)| {
            let span = Span::new(sample.start, next.min(sample.start + hold_ns(metric))).clip(known);
            let value = facts.reading(sample).filter(|_| !span.is_empty())?;
            let value = if is_reasons { (sample.value & THROTTLE_BITS) as f64 } else { value };
            Some(Reading { span, level: Level { covered_ns: span.duration(), mean: value, min: value, max: value } })
        };
        let readings: Vec<Reading> = samples.iter().zip(ends).filter_map(reading).collect();
        (!readings.is_empty()).then_some((series, readings))
    };
    samples.into_iter().filter_map(readings).collect()
}
