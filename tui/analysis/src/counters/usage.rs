//! Works out how one row of kernels uses the GPU.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use trace::{
    DetailKey, Estimates, Job, KernelKey, Launches, NameId, Span, Total, View, WorkTotals,
};
use wire::counters::name_hash;
use wire::{DeviceId, Kind, ProcessId};

use super::derive::{Derived, Speed};
use super::exact::Sites;
use super::occupancy::Occupancy;
use super::profile::Profile;
use super::reading::{Method, Reading};
use super::stalls::Samples;
use super::{faults, prologue, verdict};

const UNRELIABLE: &str = "the samples cannot tell it from its neighbours: record for longer, \
                          lower --counter-interval, or use --counter-mode exact";
const NOT_SAMPLED: &str = "no counts or samples cover it: see the notes";

const NO_STALLS: &str =
    "no sample fell in it: it ran too briefly, or while stalls were not sampled";
const NO_STALLS_AT_ALL: &str = "no samples were taken: see the notes, or record for longer";

/// How one row of kernels uses the GPU.
#[derive(Default)]
pub struct Usage {
    /// The occupancy of the row's shape with the most GPU time.
    pub occupancy: Option<Occupancy>,
    pub profile: Profile,
}

impl Usage {
    /// Puts all that is known into lines for a screen: the verdict, the faults, the stalls, and the
    /// [notes](Self::notes).
    pub fn lines(&self) -> Vec<String> {
        let profile = &self.profile;
        let mut lines = Vec::new();
        lines.extend(profile.verdict.clone());
        lines.extend(profile.faults.iter().map(|fault| fault.describe()));
        lines.extend(profile.samples.as_ref().and(profile.describe_stalls()));
        lines.extend(self.notes());
        lines
    }

    /// Says where the values come from, what is missing, the occupancy, and further values.
    pub(super) fn notes(&self) -> Vec<String> {
        let profile = &self.profile;
        let mut notes = Vec::new();
        notes.extend(profile.provenance());
        if profile.why_unsampled.is_some() {
            notes.extend(
                profile
                    .describe_lines()
                    .or_else(|| profile.describe_stalls()),
            );
        }
        notes.extend(self.occupancy.map(|occupancy| occupancy.describe()));
        let values = profile.further_readings();
        let values: Vec<_> = values
            .map(|reading| format!("{} {}", reading.label(), reading.in_full()))
            .collect();
        if !values.is_empty() {
            notes.push(values.join("; "));
        }
        notes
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
    /// The samples of each kernel that has been asked about, since many rows can share them.
    samples: Mutex<HashMap<SamplesKey, Option<Arc<Samples>>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SamplesKey {
    name: NameId,
    processes: Vec<ProcessId>,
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
            samples: Mutex::default(),
        }
    }

    /// Whether the recording was asked for counters.
    pub fn were_asked_for(&self) -> bool {
        !self.view.facts().counters.is_empty()
    }

    /// Whether the recording was asked for stalls.
    pub fn has_stalls(&self) -> bool {
        !self.view.facts().stalls.is_empty()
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
            if self.were_asked_for() || self.has_stalls() {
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
        let mut profile = if !self.were_asked_for() {
            Profile::default()
        } else if self.view.facts().counts.is_empty() {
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
        if self.has_stalls() {
            profile.samples = self.samples(first.key.name, launches);
            profile.why_unsampled = match &profile.samples {
                Some(samples) => samples.why_no_lines(),
                // The record that asks for stalls is always there.
                None if self.view.facts().stalls.len() > 1 => Some(NO_STALLS),
                None => Some(NO_STALLS_AT_ALL),
            };
        }
        profile.faults = faults::find(&profile.readings, &derived, profile.samples.as_deref());
        profile.verdict = verdict::judge(&derived, occupancy, profile.faults.first());
        profile.loads = derived.loads.clone();
        profile.readings.splice(..0, derived.into_readings());
        profile.readings.retain(Reading::is_reliable);
        if profile.readings.is_empty() && self.were_asked_for() {
            profile.why_missing.get_or_insert(UNRELIABLE);
        }
        profile
    }

    /// Adds up the samples of a kernel in the processes that made these launches of it.
    fn samples(&self, name: NameId, launches: &[Launches]) -> Option<Arc<Samples>> {
        let mut processes: Vec<_> = launches
            .iter()
            .map(|launches| launches.key.process)
            .collect();
        processes.sort_unstable();
        processes.dedup();
        let mut known = self.samples.lock().unwrap_or_else(PoisonError::into_inner);
        let samples = known
            .entry(SamplesKey { name, processes })
            .or_insert_with_key(|key| {
                let names = self.view.names();
                let kernel = name_hash(names.raw(name));
                let stalls = &self.view.facts().stalls;
                let records = key
                    .processes
                    .iter()
                    .filter_map(|&process| stalls.get(&KernelKey { process, kernel }));
                Samples::new(&records.collect::<Vec<_>>(), names.short(name)).map(Arc::new)
            });
        samples.clone()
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
