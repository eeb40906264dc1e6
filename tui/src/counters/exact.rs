//! Averages the exact values of a kernel's sites, each weighted by its launches.

use std::collections::BTreeMap;

use trace::{Facts, View};
use wire::counters::{Counter, Counts, SkipReason, name_hash};

use super::{Launches, Method, Profile, Reading};

const UNSEEN: &str = "it ran only inside a graph or before counting began: use --counter-mode sampled";

/// Process, grid and block.
type ShapeKey = (wire::ProcessId, [u32; 3], [u32; 3]);

/// By the hash of the kernel's name.
pub struct Sites(BTreeMap<u64, BTreeMap<ShapeKey, Vec<Counts>>>);

/// A weighted mean.
#[derive(Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: f64, counter: &Counter<String>, (launches, ns): (u64, u64)) {
        let weight = if counter.adds_up { launches } else { ns }.max(1) as f64;
        (self.sum, self.weight) = (self.sum + value * weight, self.weight + weight);
    }

    fn get(&self) -> Option<f64> {
        Some(self.sum / self.weight).filter(|mean| mean.is_finite())
    }
}

impl Sites {
    pub fn new(facts: &Facts) -> Self {
        let mut kernels = BTreeMap::<u64, BTreeMap<ShapeKey, Vec<Counts>>>::new();
        for counts in facts.counts.values() {
            kernels
                .entry(counts.kernel)
                .or_default()
                .entry((counts.process, counts.grid, counts.block))
                .or_default()
                .push(counts.clone());
        }
        Sites(kernels)
    }

    /// A trace from a slow link may not say which shapes ran. Then a row for the `whole_kernel` goes by the sites' own tallies.
    pub fn profile(&self, view: &View, raw_name: &str, launches: &[Launches], whole_kernel: bool) -> Profile {
        let Some(shapes) = self.0.get(&name_hash(raw_name)) else {
            let lack = if self.0.is_empty() { SkipReason::REFUSED.name() } else { UNSEEN };
            return Profile { lack: Some(lack), ..Profile::default() };
        };
        let mut weights = BTreeMap::<ShapeKey, (u64, u64)>::new();
        let mut weigh = |key, (launches, ns): (u64, u64)| {
            let weight = weights.entry(key).or_default();
            *weight = (weight.0.saturating_add(launches), weight.1.saturating_add(ns));
        };
        let shape_of = |Launches { key, .. }: &Launches| view.shape(key.op).filter(|shape| shape.grid != [0; 3]);
        if whole_kernel && launches.iter().any(|launches| shape_of(launches).is_none()) {
            shapes
                .iter()
                .for_each(|(key, sites)| sites.iter().for_each(|site| weigh(*key, (site.launches, site.gpu_ns))));
        } else {
            for (shape, Launches { key, count, total_ns: ns }) in
                launches.iter().filter_map(|launches| Some((shape_of(launches)?, launches)))
            {
                weigh((key.process, shape.grid, shape.block), (*count, *ns));
            }
        }
        let ran = || weights.iter().filter_map(|(key, weight)| Some((shapes.get(key)?, *weight)));
        let all_ns = weights.values().map(|weight| weight.1 as f64).sum::<f64>();

        let (mut readings, mut coverage) = (Vec::new(), None::<f64>);
        for counter in view.facts().counters.values() {
            let (mut mean, mut covered_ns, mut cold_ns) = (Mean::default(), 0.0, 0.0);
            for ((value, is_cold), weight) in
                ran().filter_map(|(sites, weight)| Some((of_shape(sites, counter)?, weight)))
            {
                mean.add(value, counter, weight);
                covered_ns += weight.1 as f64;
                cold_ns += if is_cold { weight.1 as f64 } else { 0.0 };
            }
            if let Some(value) = mean.get() {
                let method = if cold_ns * 10.0 >= covered_ns && cold_ns > 0.0 { Method::Cold } else { Method::Exact };
                readings.push(Reading {
                    name: counter.name.clone(),
                    value,
                    unit: counter.unit.clone(),
                    method,
                    error: None,
                });
                coverage = Some(coverage.unwrap_or(1.0).min(covered_ns / all_ns));
            }
        }
        let is_lacking = |sites: &&Vec<Counts>| sites.iter().all(|site| site.skip_reason != SkipReason::NONE);
        let lacking = ran().filter(|(sites, _)| is_lacking(sites)).max_by_key(|(_, weight)| weight.1);
        let lack = lacking
            .and_then(|(sites, _)| sites.iter().max_by_key(|site| site.gpu_ns))
            .map(|site| site.skip_reason.name());
        let lack = lack.or((ran().count() < weights.len() || readings.is_empty()).then_some(UNSEEN));
        let measured = ran().flat_map(|(sites, _)| sites).map(|site| u64::from(site.measured)).sum();
        Profile { readings, measured, coverage, verdict: None, lack }
    }
}

/// The mean over one shape's sites, and whether it is cold. Cold sites count only if there are no others.
fn of_shape(sites: &[Counts], counter: &Counter<String>) -> Option<(f64, bool)> {
    [false, true].into_iter().find_map(|is_cold| {
        let mut mean = Mean::default();
        for site in sites.iter().filter(|site| site.is_cold == is_cold) {
            let value = site.values.iter().find(|(id, _)| *id == counter.id);
            value.inspect(|(_, value)| mean.add(*value, counter, (site.launches, site.gpu_ns)));
        }
        Some((mean.get()?, is_cold))
    })
}
