//! What is known of how kernels use the GPU: from their launch shapes, from exact counters, and from samples.

mod exact;
pub mod occupancy;
pub mod report;
mod show;
mod tracing;
mod verdict;

use std::collections::BTreeMap;

use trace::{Estimates, Job, Launches, NameId, Total, Totals, View};
use wire::Kind;

use crate::tables::kernels::{By, Part};
pub use show::{COLUMNS, compare};

/// An estimate whose error is a larger share of it is withheld.
const WIDEST_ERROR: f64 = 0.25;

const UNRELIABLE: &str = "the samples cannot tell it from its neighbours: record for longer, lower --counter-interval, \
    or use --counter-mode exact";
const NOT_SAMPLED: &str = "no counts or samples cover it: see the notes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Exact,
    /// Exact, but of a first launch, when the caches held nothing for it.
    Cold,
    Sampled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub name: String,
    /// For one launch.
    pub value: f64,
    pub unit: String,
    pub method: Method,
    /// To either side, of an estimate.
    pub error: Option<f64>,
}

impl Reading {
    fn is_reliable(&self) -> bool {
        self.error.is_none_or(|error| error <= WIDEST_ERROR * self.value)
    }
}

/// The counters of one row of kernels.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Derived values first, then NVIDIA's.
    pub readings: Vec<Reading>,
    /// How many launches were held up for exact values.
    pub measured: u64,
    /// The share of the row's GPU time whose shapes have exact values.
    pub coverage: Option<f64>,
    pub verdict: Option<String>,
    /// Why values are missing.
    pub lack: Option<&'static str>,
}

pub struct Counters {
    view: View,
    work: BTreeMap<NameId, Vec<Launches>>,
    sites: exact::Sites,
    estimates: Estimates,
}

impl Counters {
    pub fn new(view: &View, totals: &Totals, job: &Job) -> Self {
        let mut work = BTreeMap::<NameId, Vec<Launches>>::new();
        for (key, totals) in totals.work.iter().filter(|(key, _)| key.kind == Kind::KERNEL) {
            work.entry(key.name).or_default().push((*key, totals.durations.count(), totals.durations.total_ns()));
        }
        work.values_mut().for_each(|launches| launches.sort_unstable());
        let is_sampled = !view.facts().counters.is_empty() && view.facts().counts.is_empty();
        let estimates = if is_sampled { view.estimates(totals.span, job) } else { Estimates::default() };
        Counters { view: view.clone(), work, sites: exact::Sites::new(view.facts()), estimates }
    }

    /// Whether the recording was asked for counters.
    pub fn were_asked_for(&self) -> bool {
        !self.view.facts().counters.is_empty()
    }

    fn launches(&self, name: NameId, by: By, part: Part) -> Vec<Launches> {
        self.work
            .get(&name)
            .into_iter()
            .flatten()
            .filter(|(key, ..)| by.part(&self.view, key) == part)
            .copied()
            .collect()
    }

    /// That of the row's shape with the most GPU time.
    pub fn occupancy(&self, name: NameId, by: By, part: Part) -> Option<occupancy::Occupancy> {
        let mut times = BTreeMap::<(u32, u16), u64>::new();
        for (key, _, ns) in self.launches(name, by, part) {
            let time = times.entry((key.op, key.device)).or_default();
            *time = time.saturating_add(ns);
        }
        let ((op, device), _) = times.into_iter().max_by_key(|&(_, ns)| ns)?;
        occupancy::Occupancy::new(&self.view.shape(op)?, self.view.facts().devices.get(&device)?)
    }

    pub fn profile(&self, name: NameId, by: By, part: Part) -> Profile {
        let launches = if self.were_asked_for() { self.launches(name, by, part) } else { Vec::new() };
        let (facts, Some((key, ..))) = (self.view.facts(), launches.first()) else { return Profile::default() };
        let mut profile = match facts.counts.is_empty() {
            true => self.estimate(&launches),
            false => self.sites.profile(&self.view, self.view.names().raw(name), &launches, by == By::Name),
        };
        tracing::discount(&mut profile.readings, &self.view, &launches);
        let (count, ns) = (launches.iter().map(|it| it.1).total(), launches.iter().map(|it| it.2).total());
        // A rate needs the duration of the very launches that were counted.
        let mean_ns = profile.coverage.is_none_or(|share| share > 0.99).then(|| ns as f64 / count as f64);
        let peak = facts.devices.get(&key.device).map(|device| device.memory_bytes_per_second as f64);
        let derived = verdict::derive(&profile.readings, mean_ns.zip(peak));
        profile.verdict = verdict::judge(&derived, self.occupancy(name, by, part));
        profile.readings.splice(..0, derived.into_iter().map(|derived| derived.reading));
        profile.readings.retain(Reading::is_reliable);
        profile.lack = profile.lack.or(profile.readings.is_empty().then_some(UNRELIABLE));
        profile
    }

    fn estimate(&self, launches: &[Launches]) -> Profile {
        let reading = |(id, estimate): (u32, trace::Estimate)| {
            let counter = self.view.facts().counters.get(&id)?;
            let (name, unit) = (counter.name.clone(), counter.unit.clone());
            Some(Reading { name, value: estimate.value, unit, method: Method::Sampled, error: Some(estimate.error) })
        };
        let readings: Vec<_> = self.estimates.of(launches).into_iter().filter_map(reading).collect();
        Profile { lack: readings.is_empty().then_some(NOT_SAMPLED), readings, ..Profile::default() }
    }
}
