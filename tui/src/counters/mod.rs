//! What is known of how kernels use the GPU: from their launch shapes, from exact counters, and from samples.

mod exact;
pub mod occupancy;
pub mod report;
mod show;
mod tracing;
mod verdict;

use trace::{DetailKey, Estimates, Job, Launches, Span, Total, View, WorkTotals};
use wire::Kind;

use crate::tables::kernels::Part;
use occupancy::Occupancy;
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

/// How one row of kernels uses the GPU.
pub struct Usage {
    /// That of the row's shape with the most GPU time.
    pub occupancy: Option<Occupancy>,
    pub profile: Profile,
}

/// The GPU time of one launch shape on one device.
struct ShapeTime {
    shape: u32,
    device: wire::DeviceId,
    total_ns: u64,
    first_start: u64,
}

impl ShapeTime {
    /// Adds `other` if it is of the same shape and device, and returns whether it is.
    fn absorb(&mut self, other: &ShapeTime) -> bool {
        let is_same = self.shape == other.shape && self.device == other.device;
        if is_same {
            self.total_ns = self.total_ns.saturating_add(other.total_ns);
            self.first_start = self.first_start.min(other.first_start);
        }
        is_same
    }
}

/// The counters of a window.
pub struct Counters {
    view: View,
    sites: exact::Sites,
    estimates: Estimates,
}

impl Counters {
    pub fn new(view: &View, window: Span, job: &Job) -> Self {
        let is_sampled = !view.facts().counters.is_empty() && view.facts().counts.is_empty();
        let estimates = if is_sampled { view.estimates(window, job) } else { Estimates::default() };
        Counters { view: view.clone(), sites: exact::Sites::new(view.facts()), estimates }
    }

    /// Whether the recording was asked for counters.
    pub fn were_asked_for(&self) -> bool {
        !self.view.facts().counters.is_empty()
    }

    /// The usage of the row that is about `part` and has these `details`.
    pub fn usage(&self, part: Part, details: impl Iterator<Item = (DetailKey, WorkTotals)>) -> Usage {
        let mut launches = Vec::new();
        let mut times = Vec::<ShapeTime>::new();
        for (key, work) in details.filter(|(key, _)| key.kind == Kind::Kernel) {
            let total_ns = work.durations.total_ns();
            if self.were_asked_for() {
                launches.push(Launches { key, count: work.durations.count(), total_ns });
            }
            let time = ShapeTime { shape: key.op, device: key.device, total_ns, first_start: work.starts.start };
            if !times.last_mut().is_some_and(|last| last.absorb(&time)) {
                times.push(time);
            }
        }
        let occupancy = self.occupancy(times);
        Usage { occupancy, profile: self.profile(part, &launches, occupancy) }
    }

    /// That of the shape with the most time. Of equals, it is the one that the program came to last.
    fn occupancy(&self, mut times: Vec<ShapeTime>) -> Option<Occupancy> {
        times.sort_unstable_by_key(|time| (time.shape, time.device));
        times.dedup_by(|next, kept| kept.absorb(next));
        let most_ns = times.iter().map(|time| time.total_ns).max()?;
        let longest = times.iter().filter(|time| time.total_ns == most_ns);
        let longest = longest.map(|time| (self.view.shape(time.shape), time));
        let (shape, time) =
            longest.max_by_key(|(shape, time)| (shape.map(|it| it.id), time.device, time.first_start))?;
        Occupancy::new(&shape?, self.view.facts().devices.get(&time.device)?)
    }

    fn profile(&self, part: Part, launches: &[Launches], occupancy: Option<Occupancy>) -> Profile {
        let (facts, Some(Launches { key, .. })) = (self.view.facts(), launches.first()) else {
            return Profile::default();
        };
        let mut profile = match facts.counts.is_empty() {
            true => self.estimate(launches),
            false => self.sites.profile(&self.view, self.view.names().raw(key.name), launches, part == Part::All),
        };
        tracing::discount(&mut profile.readings, &self.view, launches);
        let (count, ns) = (launches.iter().map(|it| it.count).total(), launches.iter().map(|it| it.total_ns).total());
        // A rate needs the duration of the very launches that were counted.
        let mean_ns = profile.coverage.is_none_or(|share| share > 0.99).then(|| ns as f64 / count as f64);
        let peak = facts.devices.get(&key.device).map(|device| device.memory_bytes_per_second as f64);
        let derived = verdict::derive(&profile.readings, mean_ns.zip(peak));
        profile.verdict = verdict::judge(&derived, occupancy);
        profile.readings.splice(..0, derived.into_iter().map(|derived| derived.reading));
        profile.readings.retain(Reading::is_reliable);
        profile.lack = profile.lack.or(profile.readings.is_empty().then_some(UNRELIABLE));
        profile
    }

    fn estimate(&self, launches: &[Launches]) -> Profile {
        let reading = |(id, estimate): (wire::CounterId, trace::Estimate)| {
            let counter = self.view.facts().counters.get(&id)?;
            let (name, unit) = (counter.name.clone(), counter.unit.clone());
            Some(Reading { name, value: estimate.value, unit, method: Method::Sampled, error: Some(estimate.error) })
        };
        let readings: Vec<_> = self.estimates.of(launches).into_iter().filter_map(reading).collect();
        Profile { lack: readings.is_empty().then_some(NOT_SAMPLED), readings, ..Profile::default() }
    }
}
