//! The track of sensor samples. Each sample becomes a reading that holds until the next sample, or
//! until the sensor is overdue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wire::codes::Scope;
use wire::measure::Span;
use wire::metrics::Role;
use wire::record::Metric;
use wire::{Event, MetricId, ProcessId, ThreadId};

use super::budget::MemoryBudget;
use super::canvas::Canvas;
use super::counters::SampleList;
use super::track::{Block, PowerReadings, SliceContext, SumContext, Track};
use crate::item::Item;
use crate::lane::Lane;
use crate::store::facts::Facts;
use crate::sums::level::{Level, Reading};
use crate::sums::merge::Merge;

/// The bits of NVML's clock event reasons that slow a GPU without the user's asking.
const THROTTLE_BITS: i64 = 0xfc;

/// One metric's samples, or those for one pid or thread of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

/// A sample, with the process that took it.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub process: ProcessId,
    pub event: Event,
}

/// The samples and the readings of one slice.
#[derive(Default)]
pub(crate) struct SensorTrack {
    /// The samples that were taken in the slice, in order.
    pub samples: Vec<Sample>,
    /// The readings of the node's sensors. The slice fills them in, since the first of each series
    /// comes from a sample before it.
    pub series: BTreeMap<Series, Vec<Reading>>,
}

impl SensorTrack {
    /// The readings of the sensors that measure power.
    pub fn power(&self, facts: &Facts) -> Vec<PowerReadings<'_>> {
        let mut power = Vec::new();
        for (series, readings) in &self.series {
            if facts
                .metrics
                .get(&series.metric)
                .is_some_and(|metric| metric.unit == "W")
            {
                power.push(PowerReadings {
                    metric: series.metric,
                    readings,
                });
            }
        }
        power
    }
}

impl Track for SensorTrack {
    type Decoded = SampleList;
    type Sums = SensorSums;

    fn gather<'a>(
        &mut self,
        blocks: impl Iterator<Item = Block<'a, SampleList>>,
        span: Span,
        budget: &mut MemoryBudget,
    ) {
        let count_before = self.samples.len();
        for Block { process, decoded } in blocks {
            let inside = decoded
                .samples
                .iter()
                .filter(|sample| span.contains(sample.start));
            self.samples
                .extend(inside.map(|&event| Sample { process, event }));
        }
        budget.charge(size_of_val(&self.samples[count_before..]));
    }

    fn finish(&mut self) {
        self.samples
            .sort_by_key(|&Sample { process, event }| (event.start, process, event.op, event.lane));
    }

    /// Samples are not listed among the events.
    fn for_each_item(
        &self,
        _context: SliceContext<'_>,
        _window: Span,
        _each: &mut impl FnMut(Lane, Item),
    ) {
    }

    /// Readings are drawn as levels, for which tiles keep `series`, and not as bins.
    fn paint(&self, _context: SliceContext<'_>, _canvas: &mut Canvas<'_>) {}

    fn sum(&self, sums: &mut SensorSums, context: &mut SumContext<'_>) {
        for (&series, readings) in &self.series {
            let totals = sums.series.entry(series).or_default();
            for reading in readings {
                totals.add(reading);
            }
        }

        for &Sample { process, event } in &self.samples {
            let metric = context.facts.metrics.get(&event.metric());
            let is_per_thread = metric.is_some_and(|metric| metric.scope == Scope::PER_THREAD);
            if is_per_thread && event.value != Event::NO_READING {
                let series = ThreadSeries {
                    process,
                    metric: event.metric(),
                    thread: event.thread(),
                };
                sums.add_thread_samples(
                    series,
                    SampleEnds {
                        first: event,
                        last: event,
                    },
                );
            }
        }
    }

    fn painted_events(&self) -> usize {
        0
    }

    /// A sample is counted at the size of an item, which leaves room for its reading.
    fn bytes(&self) -> usize {
        self.samples.len() * size_of::<Item>()
    }
}

/// The readings that `samples`, which are in order, give in `span`.
pub(crate) fn readings(
    samples: &[Sample],
    facts: &Facts,
    span: Span,
) -> BTreeMap<Series, Vec<Reading>> {
    let mut by_series = BTreeMap::<Series, Vec<Event>>::new();
    for &Sample { event, .. } in samples {
        by_series
            .entry(Series {
                metric: event.metric(),
                lane: event.lane,
            })
            .or_default()
            .push(event);
    }

    let mut readings = BTreeMap::new();
    for (series, samples) in by_series {
        let Some(metric) = facts.metrics.get(&series.metric) else {
            continue;
        };
        let own = readings_of_series(&samples, metric, facts, span);
        if !own.is_empty() {
            readings.insert(series, own);
        }
    }
    readings
}

/// The readings of one series. Of a GPU's clock event reasons, only those that throttle are kept.
fn readings_of_series(
    samples: &[Event],
    metric: &Metric<String>,
    facts: &Facts,
    window: Span,
) -> Vec<Reading> {
    let is_reasons = metric.info().role == Role::GpuThrottleReasons;
    let mut readings = Vec::new();
    for (index, sample) in samples.iter().enumerate() {
        let next_start = samples.get(index + 1).map_or(u64::MAX, |next| next.start);
        let span = Span::new(
            sample.start,
            next_start.min(sample.start + metric.hold_ns()),
        )
        .clip(window);
        if span.is_empty() {
            continue;
        }
        let Some(mut value) = facts.reading(sample) else {
            continue;
        };
        if is_reasons {
            value = (sample.value & THROTTLE_BITS) as f64;
        }
        let level = Level {
            covered_ns: span.duration(),
            mean: value,
            min: value,
            max: value,
        };
        readings.push(Reading { span, level });
    }
    readings
}

/// The sum of one series' readings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SeriesTotals {
    pub level: Level,
    /// The time for which the sensor read more than 0.
    pub active_ns: u64,
    /// The bitwise or of the readings.
    pub bits: u64,
}

impl SeriesTotals {
    fn add(&mut self, reading: &Reading) {
        self.level.merge(&reading.level);
        if reading.level.max > 0.0 {
            self.active_ns += reading.span.duration();
        }
        self.bits |= reading.level.max as u64;
    }
}

impl Merge for SeriesTotals {
    fn merge(&mut self, later: &Self) {
        let SeriesTotals {
            level,
            active_ns,
            bits,
        } = later;
        self.level.merge(level);
        self.active_ns += active_ns;
        self.bits |= bits;
    }
}

/// The samples that one metric has of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadSeries {
    pub process: ProcessId,
    pub metric: MetricId,
    pub thread: ThreadId,
}

/// The first and the last sample of a series in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampleEnds {
    pub first: Event,
    pub last: Event,
}

/// The sums of all sensors.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SensorSums {
    pub series: BTreeMap<Series, SeriesTotals>,
    pub thread_samples: BTreeMap<ThreadSeries, SampleEnds>,
}

impl SensorSums {
    fn add_thread_samples(&mut self, series: ThreadSeries, later: SampleEnds) {
        self.thread_samples.entry(series).or_insert(later).last = later.last;
    }
}

impl Merge for SensorSums {
    fn merge(&mut self, later: &Self) {
        let SensorSums {
            series,
            thread_samples,
        } = later;
        Merge::merge(&mut self.series, series);
        for (&series, &ends) in thread_samples {
            self.add_thread_samples(series, ends);
        }
    }
}
