//! What the node's sensors say about a window. Metrics are found by their role and device.

use std::collections::BTreeSet;

use trace::{Distribution, Facts, Level, Series, SeriesTotals, Span, Totals, Turns};
use wire::codes::Scope;
use wire::metrics::Role;
use wire::record::Metric;
use wire::{DeviceId, MetricId};

use crate::units::share;

/// A power sensor must have read this often within a range's instances before their energy is
/// given.
const MIN_READINGS: u64 = 10;

/// Finds the totals of the metric with this role, of a GPU or, without a device, of the node.
pub fn readings<'a>(
    facts: &Facts,
    totals: &'a Totals,
    role: Role,
    device: Option<DeviceId>,
) -> Option<&'a SeriesTotals> {
    totals
        .series
        .get(&Series::single(facts.metric(role, device)?.id))
}

/// Whether a metric is a power that another one gives under a better name. The total of a node
/// with one card is that card's power, and a board's rail can be its GPU's power or its total.
pub fn repeats_another(facts: &Facts, metric: &Metric<String>) -> bool {
    let info = metric.info();
    let mut of_gpus = facts.metrics_with_role(Role::GpuPower);
    if info.role == Role::TotalPower {
        let has_rails = facts.metrics_with_role(Role::RailPower).next().is_some();
        return of_gpus.count() == 1 && !has_rails;
    }
    if info.role != Role::RailPower || metric.source.is_empty() {
        return false;
    }
    let total = facts.metric(Role::TotalPower, None);
    total.is_some_and(|total| total.source == info.subject || total.source == metric.source)
        || of_gpus.any(|gpu| gpu.source == metric.source)
}

/// What one instance of a range uses on average.
#[derive(Clone, Debug)]
pub struct Energy {
    pub joules: f64,
    /// The names of the sensors that say so, joined by ` + `.
    pub sensors: String,
}

/// The sensors that together measure a program's power: the whole board's, or else one for each GPU
/// that it used.
pub(crate) struct PowerSensors {
    metrics: Vec<Metric<String>>,
    turns: Turns,
}

impl PowerSensors {
    /// Picks the sensors. There are none if one of the GPUs lacks its own.
    pub fn new(facts: &Facts, totals: &Totals) -> Self {
        let turns = totals.turns.clone();
        if let Some(total) = facts.metric(Role::TotalPower, None) {
            return PowerSensors {
                metrics: vec![total.clone()],
                turns,
            };
        }
        let of_each_gpu = totals
            .devices
            .keys()
            .map(|&device| facts.metric(Role::GpuPower, Some(device)).cloned());
        PowerSensors {
            metrics: of_each_gpu.collect::<Option<_>>().unwrap_or_default(),
            turns,
        }
    }

    /// Works out the energy of instances that have these `durations` and lie in `span`. `level_of`
    /// gives what a metric read during them.
    ///
    /// A sensor averages over its interval, so it can speak for a range only if that is much
    /// longer, or if instances follow each other with hardly a pause.
    pub fn energy(
        &self,
        durations: &Distribution,
        span: Span,
        level_of: impl Fn(MetricId) -> Option<Level>,
    ) -> Option<Energy> {
        if self.metrics.is_empty() {
            return None;
        }
        let tally = durations.tally();
        let are_back_to_back = tally.total_ns >= self.turns.recorded_ns(span) / 10 * 9;
        let mut watts = 0.0;
        for sensor in &self.metrics {
            let level = level_of(sensor.id)?;
            let is_fine_enough = durations.median()? >= sensor.interval_ns.saturating_mul(4);
            let needed_ns = sensor
                .interval_ns
                .saturating_mul(MIN_READINGS)
                .max(tally.total_ns / 10 * 9);
            if sensor.interval_ns == 0
                || level.covered_ns < needed_ns
                || !(is_fine_enough || are_back_to_back)
            {
                return None;
            }
            watts += level.mean;
        }
        let names: Vec<&str> = self
            .metrics
            .iter()
            .map(|sensor| sensor.name.as_str())
            .collect();
        Some(Energy {
            joules: watts * tally.mean_ns()? as f64 / 1e9,
            sensors: names.join(" + "),
        })
    }
}

/// A process that loaded a GPU without being traced.
#[derive(Clone, Copy, Debug)]
pub struct UntracedUser {
    pub pid: u32,
    /// Its mean load over the window.
    pub load_percent: f64,
}

/// Lists the processes that loaded a GPU without being traced.
pub fn untraced_users(facts: &Facts, totals: &Totals, device: DeviceId) -> Vec<UntracedUser> {
    let Some(metric) = facts.metric(Role::GpuProcessLoad, Some(device)) else {
        return Vec::new();
    };
    let traced_pids: BTreeSet<u32> = facts
        .processes
        .values()
        .map(|process| process.node_pid)
        .collect();
    let mut users = Vec::new();
    for (series, load) in &totals.series {
        if series.metric == metric.id && load.active_ns > 0 && !traced_pids.contains(&series.lane) {
            let covered = share(load.level.covered_ns, totals.span.duration()).min(1.0);
            users.push(UntracedUser {
                pid: series.lane,
                load_percent: load.level.mean * covered,
            });
        }
    }
    // In a container the driver may number processes differently, and then ours would look
    // untraced.
    let pids_agree = totals.series.keys().any(|series| {
        let is_per_pid = facts
            .metrics
            .get(&series.metric)
            .is_some_and(|metric| metric.scope == Scope::PER_PID);
        is_per_pid && traced_pids.contains(&series.lane)
    });
    let could_be_ours = facts
        .processes
        .values()
        .filter(|process| process.cuda_since_ns.is_some())
        .count();
    if pids_agree || users.len() > could_be_ours {
        users
    } else {
        Vec::new()
    }
}
