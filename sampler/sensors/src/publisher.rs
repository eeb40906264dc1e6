//! Turns readings into output: numbers the metrics, batches the samples, and marks where a series
//! goes missing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wire::codes::Level;
use wire::record::Metric;
use wire::{Event, MetricId};

use crate::output::Output;
use crate::reading::ReadError;
use crate::series::Series;

/// A series is missing once it is this late, on top of twice its interval.
const GRACE_NS: u64 = 1_000_000_000;

/// The start of the note that names the sensors which only root may read.
pub const NEEDS_ROOT: &str = "Only root may read";

type Emit = Box<dyn Fn(Output) + Send + Sync>;

/// The one place to which all sensors report.
pub struct Publisher {
    origin: Instant,
    state: Mutex<PublisherState>,
}

#[derive(Default)]
struct PublisherState {
    /// The caller's callback, until sampling stops. It runs under the lock, so that a definition
    /// precedes its samples.
    emit: Option<Emit>,
    metrics: HashMap<String, LiveMetric>,
    samples: Vec<Event>,
    /// The names of all that only root may read.
    denied: HashSet<String>,
    /// The names in `denied` that no note has given yet.
    newly_denied: Vec<String>,
}

/// A metric that has been defined.
struct LiveMetric {
    metric: Metric<String>,
    /// For each lane that is not marked as missing, the time of its last reading.
    lanes: BTreeMap<u32, u64>,
}

impl LiveMetric {
    /// Marks as missing each lane whose last reading is older than `cutoff_ns`.
    fn end_lanes_before(&mut self, cutoff_ns: u64, now_ns: u64, samples: &mut Vec<Event>) {
        self.lanes.retain(|&lane, &mut last_ns| {
            let is_live = last_ns >= cutoff_ns;
            if !is_live {
                samples.push(Event {
                    lane,
                    ..Event::sample(self.metric.id, now_ns, Event::NO_READING)
                });
            }
            is_live
        });
    }
}

impl Publisher {
    pub fn new(origin: Instant, emit: Emit) -> Self {
        let state = PublisherState {
            emit: Some(emit),
            ..PublisherState::default()
        };
        Publisher {
            origin,
            state: Mutex::new(state),
        }
    }

    fn lock(&self) -> MutexGuard<'_, PublisherState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time for a sample. Callers hold the lock, so that samples are in order of time.
    fn now_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn emit(&self, output: Output) {
        self.lock().emit(output);
    }

    /// Notes that only root may read `what`.
    pub fn deny(&self, what: &str) {
        self.lock().deny(what);
    }

    /// Records a value for each lane of a series. Lanes that are not listed become missing.
    pub fn record(
        &self,
        series: &Series,
        period: Duration,
        lanes: Result<impl IntoIterator<Item = (u32, i64)>, ReadError>,
    ) {
        let state = &mut *self.lock();
        let now_ns = self.now_ns();
        match lanes {
            // A source that lacks a metric says nothing about another source of it.
            Err(ReadError::Absent) if !state.is_current_source(series) => return,
            Err(ReadError::Denied) => state.deny(&series.name),
            _ => {}
        }

        let interval = period.max(series.max_silence);
        let is_new = state.define(series, interval.as_nanos() as u64);
        let Some(live) = state.metrics.get_mut(&series.name) else {
            return;
        };
        if is_new && lanes.is_err() {
            state
                .samples
                .push(Event::sample(live.metric.id, now_ns, Event::NO_READING));
        }

        for (lane, value) in lanes.into_iter().flatten() {
            live.lanes.insert(lane, now_ns);
            state.samples.push(Event {
                lane,
                ..Event::sample(live.metric.id, now_ns, value)
            });
        }
        live.end_lanes_before(now_ns, now_ns, &mut state.samples);
    }

    /// Marks the series that have fallen silent, and names those that only root may read.
    pub fn report_missing(&self) {
        let state = &mut *self.lock();
        let now_ns = self.now_ns();
        for live in state.metrics.values_mut() {
            let cutoff_ns = now_ns.saturating_sub(GRACE_NS + 2 * live.metric.interval_ns);
            live.end_lanes_before(cutoff_ns, now_ns, &mut state.samples);
        }

        if !state.newly_denied.is_empty() {
            let mut names = std::mem::take(&mut state.newly_denied);
            names.sort();
            let names = names.join(", ");
            let text =
                format!("{NEEDS_ROOT} {names}. Run the sampler with sudo to record that too.");
            state.emit(Output::Note(Level::INFO, text));
        }
        state.flush();
    }

    /// Emits the samples that have collected.
    pub fn flush(&self) {
        self.lock().flush();
    }

    /// Ends the output. Nothing is emitted afterwards, even if a hung sensor answers after all.
    pub fn close(&self) {
        self.report_missing();
        self.lock().emit = None;
    }
}

impl PublisherState {
    fn emit(&self, output: Output) {
        if let Some(emit) = &self.emit {
            emit(output);
        }
    }

    fn deny(&mut self, what: &str) {
        if self.denied.insert(what.to_owned()) {
            self.newly_denied.push(what.to_owned());
        }
    }

    fn flush(&mut self) {
        if !self.samples.is_empty() {
            let next = Vec::with_capacity(self.samples.len());
            let samples = std::mem::replace(&mut self.samples, next);
            self.emit(Output::Samples(samples));
        }
    }

    /// Whether the metric of this name is defined, and has the source that `series` has.
    fn is_current_source(&self, series: &Series) -> bool {
        self.metrics
            .get(&series.name)
            .is_some_and(|live| live.metric.source == series.source)
    }

    /// Emits the series' definition if it is new or has changed, and returns whether it is new.
    fn define(&mut self, series: &Series, interval_ns: u64) -> bool {
        let known = self.metrics.get(&series.name).map(|live| &live.metric);
        let id = match known {
            Some(metric) if metric.interval_ns == interval_ns && metric.source == series.source => {
                return false;
            }
            Some(metric) => metric.id,
            None => MetricId(self.metrics.len() as u32 + 1),
        };
        let metric = Metric {
            id,
            name: series.name.clone(),
            unit: series.unit.symbol.to_owned(),
            decimals: series.unit.decimals,
            interval_ns,
            source: series.source.clone(),
            scope: series.scope,
        };
        self.emit(Output::Metric(metric.clone()));

        if let Some(live) = self.metrics.get_mut(&series.name) {
            live.metric = metric;
            return false;
        }
        self.metrics.insert(
            series.name.clone(),
            LiveMetric {
                metric,
                lanes: BTreeMap::new(),
            },
        );
        true
    }
}
