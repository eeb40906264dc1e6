//! All the work of a run, for when it has no steps to be compared by.

use std::collections::BTreeMap;

use trace::{Span, Total, Totals, View};

/// What a window launched, and how long that took.
#[derive(Default)]
pub struct Whole {
    /// How often each kernel or graph ran, by its name.
    counts: BTreeMap<String, u64>,
    /// The time from the first work to the last, if all of it is known.
    pub ns: Option<u64>,
}

impl Whole {
    pub fn of(view: &View, totals: &Totals) -> Whole {
        let names = view.names();
        let mut counts = BTreeMap::new();
        let has_kernels = totals.work.keys().any(|key| computes(key.kind));
        for (key, work) in &totals.work {
            if computes(key.kind) || !has_kernels {
                *counts.entry(names.raw(key.name).to_owned()).or_default() +=
                    work.durations.count();
            }
        }
        let devices = totals.devices.values().filter(|device| device.busy_ns > 0);
        let span = devices.map(|device| device.window).reduce(Span::hull);
        let known = span.filter(|span| !span.meets(&view.unknown()));
        Whole {
            counts,
            ns: known.map(Span::duration),
        }
    }

    /// Whether both have their time, and differ in at most a fiftieth of their launches.
    pub fn is_same_work(&self, other: &Whole) -> bool {
        let all = |whole: &Whole| whole.counts.values().copied().total();
        let shared = self.counts.iter().map(|(name, &count)| {
            let other_count = other.counts.get(name).copied().unwrap_or(0);
            count.min(other_count)
        });
        let most = all(self).max(all(other));
        self.ns.is_some() && other.ns.is_some() && shared.total() >= most - most / 50
    }
}

fn computes(kind: wire::Kind) -> bool {
    matches!(kind, wire::Kind::Kernel | wire::Kind::Graph)
}
