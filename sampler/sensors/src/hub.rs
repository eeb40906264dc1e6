//! Turns readings into output: numbers the metrics, batches the samples, and marks where a series goes missing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wire::Event;
use wire::MetricId;
use wire::codes::Level;
use wire::record::Metric;

use crate::Output;
use crate::sensor::{Missing, Series};

/// A series is missing once it is this late, on top of twice its interval.
const GRACE_NS: u64 = 1_000_000_000;

/// How the note starts that names the sensors which were refused.
pub const NEEDS_ROOT: &str = "Only root may read";

type Emit = Box<dyn Fn(Output) + Send + Sync>;

pub struct Hub {
    origin: Instant,
    state: Mutex<State>,
}

struct State {
    /// Called under the lock, so that a definition precedes its samples. Gone once sampling has stopped.
    emit: Option<Emit>,
    entries: HashMap<String, Entry>,
    samples: Vec<Event>,
    denied: HashSet<String>,
    /// Those of `denied` that no note has named yet.
    untold: Vec<String>,
}

struct Entry {
    metric: Metric<String>,
    /// When each lane that is not marked as missing last had a reading.
    lanes: BTreeMap<u32, u64>,
}

impl Entry {
    fn end_lanes(&mut self, last_read_before: u64, now: u64, samples: &mut Vec<Event>) {
        self.lanes.retain(|&lane, &mut last| {
            if last < last_read_before {
                samples.push(Event { lane, ..Event::sample(self.metric.id, now, Event::NO_READING) });
            }
            last >= last_read_before
        });
    }
}

impl Hub {
    pub fn new(origin: Instant, emit: Emit) -> Self {
        let (entries, samples, denied, untold) = Default::default();
        Hub { origin, state: Mutex::new(State { emit: Some(emit), entries, samples, denied, untold }) }
    }

    fn lock(&self) -> (MutexGuard<'_, State>, u64) {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (state, self.origin.elapsed().as_nanos() as u64)
    }

    pub fn emit(&self, output: Output) {
        self.lock().0.emit(output);
    }

    pub fn deny(&self, what: &str) {
        self.lock().0.deny(what);
    }

    pub fn record(
        &self,
        series: &Series,
        period: Duration,
        lanes: Result<impl IntoIterator<Item = (u32, i64)>, Missing>,
    ) {
        let (mut state, now) = self.lock();
        let state = &mut *state;
        match lanes {
            // A source that lacks a metric says nothing about another source of it.
            Err(Missing::Absent)
                if state.entries.get(&series.name).is_none_or(|e| e.metric.source != series.source) =>
            {
                return;
            }
            Err(Missing::Denied) => state.deny(&series.name),
            _ => {}
        }
        let is_new = state.define(series, period.max(series.pause).as_nanos() as u64);
        let Some(entry) = state.entries.get_mut(&series.name) else { return };
        if is_new && lanes.is_err() {
            state.samples.push(Event::sample(entry.metric.id, now, Event::NO_READING));
        }
        for (lane, value) in lanes.into_iter().flatten() {
            entry.lanes.insert(lane, now);
            state.samples.push(Event { lane, ..Event::sample(entry.metric.id, now, value) });
        }
        entry.end_lanes(now, now, &mut state.samples);
    }

    /// Marks the series that have fallen silent, and names those that were refused.
    pub fn review(&self) {
        let (mut state, now) = self.lock();
        let state = &mut *state;
        for entry in state.entries.values_mut() {
            let overdue = now.saturating_sub(GRACE_NS + 2 * entry.metric.interval_ns);
            entry.end_lanes(overdue, now, &mut state.samples);
        }
        if !state.untold.is_empty() {
            let mut names = std::mem::take(&mut state.untold);
            names.sort();
            let text = format!("{NEEDS_ROOT} {}. Run the sampler with sudo to record that too.", names.join(", "));
            state.emit(Output::Note(Level::INFO, text));
        }
        state.flush();
    }

    pub fn flush(&self) {
        self.lock().0.flush();
    }

    /// Nothing is emitted once this has returned, even if a hung sensor answers after all.
    pub fn close(&self) {
        self.review();
        self.lock().0.emit = None;
    }
}

impl State {
    fn emit(&self, output: Output) {
        if let Some(emit) = &self.emit {
            emit(output);
        }
    }

    fn deny(&mut self, what: &str) {
        if self.denied.insert(what.to_owned()) {
            self.untold.push(what.to_owned());
        }
    }

    fn flush(&mut self) {
        if !self.samples.is_empty() {
            let next = Vec::with_capacity(self.samples.len());
            let samples = std::mem::replace(&mut self.samples, next);
            self.emit(Output::Samples(samples));
        }
    }

    /// Emits the series' definition if it is new or has changed, and says whether it is new.
    fn define(&mut self, series: &Series, interval_ns: u64) -> bool {
        let known = self.entries.get(&series.name).map(|entry| &entry.metric);
        if known.is_some_and(|metric| metric.interval_ns == interval_ns && metric.source == series.source) {
            return false;
        }
        let is_new = known.is_none();
        let metric = Metric {
            id: known.map_or(MetricId(self.entries.len() as u32 + 1), |metric| metric.id),
            name: series.name.clone(),
            unit: series.unit.0.to_owned(),
            decimals: series.unit.1,
            interval_ns,
            source: series.source.clone(),
            scope: series.scope,
        };
        self.emit(Output::Metric(metric.clone()));
        let lanes = self.entries.remove(&series.name).map(|entry| entry.lanes).unwrap_or_default();
        self.entries.insert(series.name.clone(), Entry { metric, lanes });
        is_new
    }
}
