//! Averages the exact values of a kernel's sites, each weighted by its launches.
//!
//! A site is the launches of one shape that follow one other shape: see [`Counts`].

use std::collections::BTreeMap;

use trace::{Facts, Launches, View};
use wire::ProcessId;
use wire::counters::{Counter, Counts, SkipReason, name_hash};

use super::faults;
use super::profile::Profile;
use super::reading::{Method, Reading};

const UNSEEN: &str =
    "it ran only inside a graph or before counting began: use --counter-mode sampled";

/// What ties a kernel's launches to its sites.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ShapeKey {
    process: ProcessId,
    grid: [u32; 3],
    block: [u32; 3],
}

type SitesByShape = BTreeMap<ShapeKey, Vec<Counts>>;

/// The sites of all kernels, by the hash of the kernel's name.
pub struct Sites(BTreeMap<u64, SitesByShape>);

/// How much a shape or a site ran.
#[derive(Clone, Copy, Default)]
struct Weight {
    launches: u64,
    ns: u64,
}

impl Weight {
    fn of_site(site: &Counts) -> Self {
        Weight {
            launches: site.launches,
            ns: site.gpu_ns,
        }
    }

    fn add(&mut self, other: Weight) {
        self.launches = self.launches.saturating_add(other.launches);
        self.ns = self.ns.saturating_add(other.ns);
    }
}

/// A shape that ran and has sites.
struct CountedShape<'a> {
    sites: &'a [Counts],
    weight: Weight,
}

/// A weighted mean of one counter's values.
#[derive(Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: f64, counter: &Counter<String>, weight: Weight) {
        let weight = if counter.adds_up {
            weight.launches
        } else {
            weight.ns
        };
        let weight = weight.max(1) as f64;
        self.sum += value * weight;
        self.weight += weight;
    }

    fn get(&self) -> Option<f64> {
        let mean = self.sum / self.weight;
        if mean.is_finite() { Some(mean) } else { None }
    }
}

/// One counter's value over all shapes that have it.
struct Averaged {
    reading: Reading,
    /// The GPU time of those shapes.
    covered_ns: f64,
}

impl Sites {
    pub fn new(facts: &Facts) -> Self {
        let mut kernels = BTreeMap::<u64, SitesByShape>::new();
        for site in facts.counts.values() {
            let key = ShapeKey {
                process: site.process,
                grid: site.grid,
                block: site.block,
            };
            kernels
                .entry(site.kernel)
                .or_default()
                .entry(key)
                .or_default()
                .push(site.clone());
        }
        Sites(kernels)
    }

    /// Averages each counter over some `launches` of the kernel with this name.
    pub fn profile(
        &self,
        view: &View,
        raw_name: &str,
        launches: &[Launches],
        is_whole_kernel: bool,
    ) -> Profile {
        let Some(sites_by_shape) = self.0.get(&name_hash(raw_name)) else {
            let why = if self.0.is_empty() {
                SkipReason::REFUSED.name()
            } else {
                UNSEEN
            };
            return Profile {
                why_missing: Some(why),
                ..Profile::default()
            };
        };
        let weights = weigh_shapes(view, sites_by_shape, launches, is_whole_kernel);
        let all_ns: f64 = weights.values().map(|weight| weight.ns as f64).sum();
        let shapes: Vec<CountedShape> = weights
            .iter()
            .filter_map(|(key, &weight)| {
                Some(CountedShape {
                    sites: sites_by_shape.get(key)?,
                    weight,
                })
            })
            .collect();

        let mut profile = Profile::default();
        for counter in view.facts().counters.values() {
            if let Some(Averaged {
                reading,
                covered_ns,
            }) = average(&shapes, counter)
            {
                let coverage = covered_ns / all_ns;
                profile.readings.push(Reading {
                    coverage,
                    ..reading
                });
                if !faults::is_follow_up(&counter.name) || profile.coverage.is_none() {
                    profile.coverage = Some(profile.coverage.unwrap_or(1.0).min(coverage));
                }
            }
        }
        profile.measured_launches = shapes
            .iter()
            .flat_map(|shape| shape.sites)
            .map(|site| u64::from(site.measured))
            .sum();
        profile.why_missing = main_skip_reason(&shapes).map(SkipReason::name);
        if shapes.len() < weights.len() || profile.readings.is_empty() {
            profile.why_missing.get_or_insert(UNSEEN);
        }
        profile
    }
}

/// Adds up how much each shape ran.
///
/// A trace from a slow link may not say which shapes ran. A row for a whole kernel then goes by the
/// sites' own tallies.
fn weigh_shapes(
    view: &View,
    sites_by_shape: &SitesByShape,
    launches: &[Launches],
    is_whole_kernel: bool,
) -> BTreeMap<ShapeKey, Weight> {
    let mut weights = BTreeMap::<ShapeKey, Weight>::new();
    if is_whole_kernel
        && launches
            .iter()
            .any(|launches| shape_key(view, launches).is_none())
    {
        for (&key, sites) in sites_by_shape {
            for site in sites {
                weights.entry(key).or_default().add(Weight::of_site(site));
            }
        }
    } else {
        for launches in launches {
            if let Some(key) = shape_key(view, launches) {
                weights.entry(key).or_default().add(Weight {
                    launches: launches.count,
                    ns: launches.total_ns,
                });
            }
        }
    }
    weights
}

fn shape_key(view: &View, launches: &Launches) -> Option<ShapeKey> {
    let shape = view
        .shape(launches.key.op)
        .filter(|shape| shape.grid != [0; 3])?;
    Some(ShapeKey {
        process: launches.key.process,
        grid: shape.grid,
        block: shape.block,
    })
}

/// Averages one counter over the shapes. The result is called cold if a tenth of its time is.
fn average(shapes: &[CountedShape], counter: &Counter<String>) -> Option<Averaged> {
    let mut mean = Mean::default();
    let mut covered_ns = 0.0;
    let mut cold_ns = 0.0;
    for shape in shapes {
        // Cold sites count only if there are no others.
        let warm_value = mean_of_sites(shape.sites.iter().filter(|site| !site.is_cold), counter);
        let cold_sites = shape.sites.iter().filter(|site| site.is_cold);
        let Some(value) = warm_value.or_else(|| mean_of_sites(cold_sites, counter)) else {
            continue;
        };
        mean.add(value, counter, shape.weight);
        covered_ns += shape.weight.ns as f64;
        if warm_value.is_none() {
            cold_ns += shape.weight.ns as f64;
        }
    }
    let method = if cold_ns > 0.0 && cold_ns * 10.0 >= covered_ns {
        Method::Cold
    } else {
        Method::Exact
    };
    Some(Averaged {
        reading: Reading::new(counter, mean.get()?, method),
        covered_ns,
    })
}

fn mean_of_sites<'a>(
    sites: impl Iterator<Item = &'a Counts>,
    counter: &Counter<String>,
) -> Option<f64> {
    let mut mean = Mean::default();
    for site in sites {
        if let Some(&(_, value)) = site.values.iter().find(|(id, _)| *id == counter.id) {
            mean.add(value, counter, Weight::of_site(site));
        }
    }
    mean.get()
}

/// Says why the longest of the shapes that have no complete site was skipped.
fn main_skip_reason(shapes: &[CountedShape]) -> Option<SkipReason> {
    let skipped = shapes.iter().filter(|shape| {
        shape
            .sites
            .iter()
            .all(|site| site.skip_reason != SkipReason::NONE)
    });
    let longest = skipped.max_by_key(|shape| shape.weight.ns)?;
    Some(
        longest
            .sites
            .iter()
            .max_by_key(|site| site.gpu_ns)?
            .skip_reason,
    )
}
