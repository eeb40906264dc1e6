//! Works out how one row of kernels uses the GPU.

use trace::{DetailKey, Estimates, Job, Launches, Span, Total, View, WorkTotals};
use wire::{DeviceId, Kind};

use super::derive::{Derived, Speed};
use super::exact::Sites;
use super::occupancy::Occupancy;
use super::profile::Profile;
use super::reading::{Method, Reading};
use super::{prologue, verdict};

const UNRELIABLE: &str = "the samples cannot tell it from its neighbours: record for longer, \
                          lower --counter-interval, or use --counter-mode exact";
const NOT_SAMPLED: &str = "no counts or samples cover it: see the notes";

/// How one row of kernels uses the GPU.
#[derive(Default)]
pub struct Usage {
    /// The occupancy of the row's shape with the most GPU time.
    pub occupancy: Option<Occupancy>,
    pub profile: Profile,
}

impl Usage {
    /// Puts all that is known into lines for a screen: the verdict, its source, the occupancy and
    /// the values.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(self.profile.verdict.clone());
        lines.extend(self.profile.provenance());
        lines.extend(self.occupancy.map(|occupancy| occupancy.describe()));
        if !self.profile.readings.is_empty() {
            let values = self
                .profile
                .readings
                .iter()
                .map(|reading| format!("{} {}", reading.label(), reading.in_full()));
            lines.push(values.collect::<Vec<_>>().join("; "));
        }
        lines
    }
}

/// The GPU time of one launch shape on one device.
struct ShapeTime {
    shape: u32,
    device: DeviceId,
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

/// The counters of a window: exact ones if the recording has any, or else estimates from samples.
pub struct Counters {
    view: View,
    sites: Sites,
    estimates: Estimates,
}

impl Counters {
    /// Gathers the counters of `window`. With sampled ones, this unpacks blocks.
    pub fn new(view: &View, window: Span, job: &Job) -> Self {
        let is_sampled = !view.facts().counters.is_empty() && view.facts().counts.is_empty();
        let estimates = if is_sampled {
            view.estimates(window, job)
        } else {
            Estimates::default()
        };
        Counters {
            view: view.clone(),
            sites: Sites::new(view.facts()),
            estimates,
        }
    }

    /// Whether the recording was asked for counters.
    pub fn were_asked_for(&self) -> bool {
        !self.view.facts().counters.is_empty()
    }

    /// Works out the usage of the row that has these `details`. `is_whole_kernel` says that they
    /// are all of one name.
    pub(crate) fn usage(
        &self,
        details: impl Iterator<Item = (DetailKey, WorkTotals)>,
        is_whole_kernel: bool,
    ) -> Usage {
        let mut launches = Vec::new();
        let mut times = Vec::<ShapeTime>::new();
        for (key, work) in details.filter(|(key, _)| key.kind == Kind::Kernel) {
            let total_ns = work.durations.total_ns();
            if self.were_asked_for() {
                launches.push(Launches {
                    key,
                    count: work.durations.count(),
                    total_ns,
                });
            }
            let time = ShapeTime {
                shape: key.op,
                device: key.device,
                total_ns,
                first_start: work.starts.start,
            };
            // A shape's details mostly follow each other, so joining them here keeps the list
            // short.
            let was_absorbed = times.last_mut().is_some_and(|last| last.absorb(&time));
            if !was_absorbed {
                times.push(time);
            }
        }
        let occupancy = self.occupancy(times);
        Usage {
            occupancy,
            profile: self.profile(&launches, is_whole_kernel, occupancy),
        }
    }

    /// Gives the occupancy of the shape with the most time. Of equals, it takes the one that the
    /// program came to last.
    fn occupancy(&self, mut times: Vec<ShapeTime>) -> Option<Occupancy> {
        times.sort_unstable_by_key(|time| (time.shape, time.device));
        times.dedup_by(|next, kept| kept.absorb(next));
        let max_ns = times.iter().map(|time| time.total_ns).max()?;
        let longest = times
            .iter()
            .filter(|time| time.total_ns == max_ns)
            .max_by_key(|time| {
                let definition = self.view.shape(time.shape).map(|shape| shape.id);
                (definition, time.device, time.first_start)
            })?;
        Occupancy::new(
            &self.view.shape(longest.shape)?,
            self.view.facts().devices.get(&longest.device)?,
        )
    }

    fn profile(
        &self,
        launches: &[Launches],
        is_whole_kernel: bool,
        occupancy: Option<Occupancy>,
    ) -> Profile {
        let Some(first) = launches.first() else {
            return Profile::default();
        };
        let mut profile = if self.view.facts().counts.is_empty() {
            self.estimate(launches)
        } else {
            self.sites.profile(
                &self.view,
                self.view.names().raw(first.key.name),
                launches,
                is_whole_kernel,
            )
        };
        prologue::discount(&mut profile.readings, &self.view, launches);
        // A rate needs the duration of the very launches that were counted.
        let covers_all = profile.coverage.is_none_or(|share| share > 0.99);
        let speed = if covers_all {
            self.speed(launches, first.key.device)
        } else {
            None
        };
        let derived = Derived::new(&profile.readings, speed);
        profile.verdict = verdict::judge(&derived, occupancy);
        profile.readings.splice(..0, derived.into_readings());
        profile.readings.retain(Reading::is_reliable);
        if profile.readings.is_empty() {
            profile.why_missing.get_or_insert(UNRELIABLE);
        }
        profile
    }

    fn speed(&self, launches: &[Launches], device: DeviceId) -> Option<Speed> {
        let count = launches.iter().map(|launches| launches.count).total();
        let total_ns = launches.iter().map(|launches| launches.total_ns).total();
        Some(Speed {
            mean_launch_ns: total_ns as f64 / count as f64,
            peak_bytes_per_second: self
                .view
                .facts()
                .devices
                .get(&device)?
                .memory_bytes_per_second as f64,
        })
    }

    fn estimate(&self, launches: &[Launches]) -> Profile {
        let mut profile = Profile::default();
        for (id, estimate) in self.estimates.of(launches) {
            if let Some(counter) = self.view.facts().counters.get(&id) {
                let reading = Reading::new(counter, estimate.value, Method::Sampled);
                profile.readings.push(Reading {
                    error: Some(estimate.error),
                    ..reading
                });
            }
        }
        if profile.readings.is_empty() {
            profile.why_missing = Some(NOT_SAMPLED);
        }
        profile
    }
}
