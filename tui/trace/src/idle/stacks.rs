//! Sums up idle time by the stacks that are to blame for it.
//!
//! Time in calls is measured. Of the rest, the amount is measured too, and samples only say how it
//! divides: each launching thread's is shared out in proportion to the samples taken during it.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::stack::HostActivity;

use crate::ids::{LocationId, NameId, StackId, ThreadKey};
use crate::sums::merge::Merge;

/// A gap's list of parts is first joined at this length.
const MIN_PARTS_JOINED: usize = 64;

/// What a thread was doing while a GPU waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Doing {
    /// It was in the CUDA call with this name. Such time is measured.
    Call(NameId),
    /// Samples found it so. Such time is an estimate.
    Sampled(HostActivity),
}

/// Why a thread is to blame for a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Role {
    /// It launched the work that ends the gap.
    Launcher,
    /// It held the GIL, or collected garbage, while the launching thread waited for the GIL.
    GilHolder,
    /// It is a worker process that had a task while the launching thread was blocked.
    Worker,
    /// It was busy in the user's code while the launching thread waited at a queue or the like.
    Producer,
    /// The launching thread is a library's, as for the backward pass, and waited for work from this one.
    Feeder,
}

/// Some idle time, and what caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleShare {
    /// It is `None` for samples that found a thread's state but not its stack.
    pub stack: Option<StackId>,
    pub doing: Doing,
    pub role: Role,
    pub ns: u64,
    /// How many samples the time rests on. It is 0 for time in calls.
    pub samples: u64,
}

/// What idle time is summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Site {
    /// The location of `stack`.
    pub location: Option<LocationId>,
    pub stack: Option<StackId>,
    pub doing: Doing,
    pub role: Role,
}

impl Hash for Site {
    /// Hashes one word, since this is done for each gap.
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let doing = match self.doing {
            Doing::Call(name) => name.0,
            Doing::Sampled(activity) => activity.to_op(),
        };
        hasher.write_u64(u64::from(doing) << 32 | u64::from(StackId::to_word(self.stack)));
    }
}

impl Site {
    fn share(&self, weight: Weight) -> IdleShare {
        IdleShare {
            stack: self.stack,
            doing: self.doing,
            role: self.role,
            ns: weight.ns,
            samples: weight.samples,
        }
    }

    /// A sort key, by which the sites of one location follow each other.
    fn order(&self) -> impl Ord + use<> {
        let doing = match self.doing {
            Doing::Call(name) => (false, name.0),
            Doing::Sampled(activity) => (true, activity.to_op()),
        };
        (self.location, self.stack, doing, self.role)
    }
}

/// The time of a call, or the periods and the number of some samples.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Weight {
    ns: u64,
    samples: u64,
}

impl Merge for Weight {
    fn merge(&mut self, later: &Weight) {
        let Weight { ns, samples } = later;
        self.ns = self.ns.saturating_add(*ns);
        self.samples = self.samples.saturating_add(*samples);
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Part {
    site: Site,
    weight: Weight,
}

/// The stacks that are to blame for one gap.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct GapStacks {
    parts: Vec<Part>,
    /// How many parts there were after equal sites were last joined.
    joined_count: usize,
    /// The time outside calls in which the launching thread was being sampled.
    pub covered_ns: u64,
}

impl GapStacks {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.parts.clear();
        self.joined_count = 0;
        self.covered_ns = 0;
    }

    #[inline(always)]
    pub fn add_call(&mut self, site: Site, ns: u64) {
        self.add_samples(site, ns, 0);
    }

    /// Adds samples whose periods take `ns` together.
    #[inline(always)]
    pub fn add_samples(&mut self, site: Site, ns: u64, samples: u64) {
        let weight = Weight { ns, samples };
        self.parts.push(Part { site, weight });
        if self.parts.len() >= MIN_PARTS_JOINED.max(self.joined_count * 2) {
            self.join_equal_sites();
        }
    }

    /// Adds another piece of the same gap.
    pub fn append(&mut self, other: &GapStacks) {
        self.covered_ns += other.covered_ns;
        for Part { site, weight } in &other.parts {
            self.add_samples(*site, weight.ns, weight.samples);
        }
    }

    /// The parts as they were added up, without scaling.
    pub fn into_shares(mut self) -> Vec<IdleShare> {
        self.join_equal_sites();
        let parts = self.parts.iter();
        parts.map(|part| part.site.share(part.weight)).collect()
    }

    #[inline(never)]
    fn join_equal_sites(&mut self) {
        self.parts.sort_unstable_by_key(|part| part.site.order());
        self.parts.dedup_by(|next, kept| {
            let is_same = next.site == kept.site;
            if is_same {
                kept.weight.merge(&next.weight);
            }
            is_same
        });
        self.joined_count = self.parts.len();
    }

    /// The costliest stack of the location with the most time in a gap of `gap_ns`. The result is
    /// `None` if more of the gap than that has no stack.
    #[inline(always)]
    pub fn main_stack(&mut self, gap_ns: u64) -> Option<StackId> {
        match self.parts[..] {
            [] => None,
            // Most gaps hold just the call that ends them.
            [Part { site, weight }] if weight.samples == 0 => {
                let is_most = weight.ns >= gap_ns.saturating_sub(weight.ns);
                site.stack.filter(|_| is_most)
            }
            _ => self.weigh_locations(gap_ns),
        }
    }

    #[inline(never)]
    fn weigh_locations(&mut self, gap_ns: u64) -> Option<StackId> {
        self.join_equal_sites();
        let sampled = self.parts.iter().filter(|part| part.weight.samples > 0);
        let scale = Scale {
            covered_ns: self.covered_ns,
            periods_ns: sampled.map(|part| u128::from(part.weight.ns)).sum(),
        };

        let mut unexplained_ns = gap_ns;
        let mut main_ns = 0;
        let mut main_parts = &self.parts[..0];
        for parts in self
            .parts
            .chunk_by(|a, b| a.site.location == b.site.location)
            .filter(|parts| parts[0].site.location.is_some())
        {
            let ns = parts.iter().map(|part| scale.time_of(part.weight)).sum();
            unexplained_ns = unexplained_ns.saturating_sub(ns);
            if ns > main_ns {
                main_ns = ns;
                main_parts = parts;
            }
        }
        if main_ns < unexplained_ns {
            return None;
        }
        let costliest = main_parts
            .iter()
            .max_by_key(|part| scale.time_of(part.weight))?;
        costliest.site.stack
    }
}

/// Turns the periods of samples into their part of the time in which they were taken.
#[derive(Clone, Copy)]
struct Scale {
    covered_ns: u64,
    /// The periods of all those samples together.
    periods_ns: u128,
}

impl Scale {
    fn time_of(self, weight: Weight) -> u64 {
        if weight.samples == 0 {
            return weight.ns;
        }
        (u128::from(weight.ns) * u128::from(self.covered_ns) / self.periods_ns.max(1)) as u64
    }
}

/// The time outside calls in the gaps that one thread ends.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SampledTime {
    covered_ns: u64,
    sites: FxHashMap<Site, Weight>,
}

impl Merge for SampledTime {
    fn merge(&mut self, later: &SampledTime) {
        let SampledTime { covered_ns, sites } = later;
        self.covered_ns += covered_ns;
        self.sites.merge(sites);
    }
}

/// A device's idle time by stack.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct IdleStacks {
    in_calls: FxHashMap<Site, Weight>,
    sampled: FxHashMap<ThreadKey, SampledTime>,
}

impl IdleStacks {
    /// Adds a gap that `launcher` ends.
    #[inline(always)]
    pub fn add(&mut self, launcher: ThreadKey, gap: &GapStacks) {
        if gap.covered_ns > 0 {
            self.sampled.entry(launcher).or_default().covered_ns += gap.covered_ns;
        }
        for Part { site, weight } in &gap.parts {
            let sites = match site.doing {
                Doing::Call(_) => &mut self.in_calls,
                Doing::Sampled(_) => &mut self.sampled.entry(launcher).or_default().sites,
            };
            // Nearly every gap finds its site, and a look-up is quicker than making ready to insert.
            if let Some(known) = sites.get_mut(site) {
                known.merge(weight);
            } else {
                sites.insert(*site, *weight);
            }
        }
    }

    /// The time of each site, most first.
    pub fn shares(&self) -> Vec<IdleShare> {
        let mut sites = self.in_calls.clone();
        for thread in self.sampled.values() {
            let mut parts: Vec<_> = thread.sites.iter().collect();
            parts.sort_unstable_by_key(|(site, weight)| (weight.ns, site.order()));
            let scale = Scale {
                covered_ns: thread.covered_ns,
                periods_ns: parts.iter().map(|(_, own)| u128::from(own.ns)).sum(),
            };
            let mut rest_ns = thread.covered_ns;
            for (index, &(&site, weight)) in parts.iter().enumerate() {
                // The largest part takes what rounding has left over.
                let is_last = index + 1 == parts.len();
                let ns = if is_last {
                    rest_ns
                } else {
                    scale.time_of(*weight)
                };
                rest_ns -= ns;
                let share = Weight { ns, ..*weight };
                sites.entry(site).or_default().merge(&share);
            }
        }

        let mut sites: Vec<_> = sites.into_iter().collect();
        sites.sort_unstable_by_key(|(site, weight)| (Reverse(weight.ns), site.order()));
        let shares = sites.into_iter().map(|(site, weight)| site.share(weight));
        shares.collect()
    }
}

impl Merge for IdleStacks {
    fn merge(&mut self, later: &IdleStacks) {
        let IdleStacks { in_calls, sampled } = later;
        self.in_calls.merge(in_calls);
        self.sampled.merge(sampled);
    }
}
