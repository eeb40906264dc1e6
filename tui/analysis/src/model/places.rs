//! Finds the line to change among the stacks that share some time.

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::{LocationId, Names, Stack, StackId};

/// A line of the user's is named before a library's if it has this share of the time.
const MIN_OWN_SHARE: f64 = 0.1;

/// Some time by location, and within each by stack.
#[derive(Default)]
pub struct Places {
    locations: BTreeMap<LocationId, BTreeMap<StackId, f64>>,
    /// All the time, with that which has no stack.
    all_ns: f64,
}

/// The time at one location.
pub struct Place {
    /// The costliest stack there.
    pub stack: Arc<Stack>,
    /// Its fraction of all the time.
    pub fraction: f64,
}

impl Places {
    pub fn add(&mut self, names: &Names, stack: Option<StackId>, ns: f64) {
        self.all_ns += ns;
        if let Some(stack) = stack {
            let location = names.stack(stack).location_id();
            let stacks = self.locations.entry(location).or_default();
            *stacks.entry(stack).or_default() += ns;
        }
    }

    /// The locations, the costliest first.
    pub fn ranked(&self, names: &Names) -> Vec<Place> {
        let mut places = Vec::new();
        for stacks in self.locations.values() {
            // Ids depend on the order in which blocks were read, so texts break ties.
            let stacks = stacks.iter().map(|(&id, &ns)| (names.stack(id), ns));
            let costliest = stacks.clone().min_by(|a, b| {
                let by_time = b.1.total_cmp(&a.1);
                by_time.then_with(|| a.0.entries().cmp(b.0.entries()))
            });
            places.extend(costliest.map(|(stack, _)| Place {
                stack: stack.clone(),
                fraction: stacks.map(|(_, ns)| ns).sum::<f64>() / self.all_ns.max(1.0),
            }));
        }
        places.sort_by(|a, b| {
            let by_time = b.fraction.total_cmp(&a.fraction);
            by_time.then_with(|| a.stack.location().cmp(b.stack.location()))
        });
        places
    }

    /// The line to change: the costliest of the user's, or else the costliest of all.
    pub fn main(&self, names: &Names) -> Option<Place> {
        let mut places = self.ranked(names);
        let own = places
            .iter()
            .position(|place| place.stack.location().is_own && place.fraction >= MIN_OWN_SHARE);
        (!places.is_empty()).then(|| places.swap_remove(own.unwrap_or(0)))
    }
}
