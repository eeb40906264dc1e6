//! The finding `allocation`: the loop allocates and frees memory.

use std::collections::BTreeMap;

use wire::codes::CallClass;

use super::host::{has_function, located, removing};
use super::trial::{Suspect, Trial, charge};
use crate::findings::finding::MIN_GAIN;
use crate::model::{Activity, Places, Share};

/// Fewer allocations than this are those of a start or an end.
const MIN_ALLOCATIONS: u64 = 5;

/// Parts of the names of the calls that give memory back.
const RELEASING_WORDS: [&str; 6] = ["Free", "Release", "Unmap", "Unregister", "Destroy", "Reset"];

/// Reports memory that is allocated and freed again and again.
pub fn allocation(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::Allocating;
    let cost = trial.model.host_cost(wanted);
    let calls = AllocatingCalls::new(trial);
    // Memory that is only allocated is being filled, and that which is freed at once is let go.
    let recurring_ns = cost.idle_ns.saturating_sub(cost.pauses.longest_ns());
    if calls.count < MIN_ALLOCATIONS as f64 || !trial.reaches(recurring_ns, MIN_GAIN / 2.0) {
        return None;
    }
    let verdict = trial.by_gain(removing(wanted), MIN_GAIN, &[])?;

    let text = format!(
        "Allocating and freeing memory keeps GPU {} waiting {}: {}{}, with most of the time in {}.",
        trial.gpu.id,
        trial.gpu.share_text(cost.idle_ns),
        trial.count_text(calls.count, "call"),
        trial.gpu.rate_text(calls.count as u64),
        calls.costliest_name.as_ref()?,
    );
    let emptying = |share: &Share| {
        let stack = share.stack.map(|stack| trial.names.stack(stack));
        stack.is_some_and(|stack| has_function(stack, &["empty_cache", "free_all_blocks"]))
    };
    // What empties a pool is the cause of all that is then allocated.
    let emptier = cost.places(trial.names, emptying).main(trial.names);
    let advice = match emptier {
        Some(_) => {
            "Do not empty the framework's pool of memory in the loop: it must then \
                    allocate all of it again."
        }
        None => {
            "Allocate once before the loop and reuse the buffers, or use a pool \
                 (cudaMallocAsync). Freeing also waits until the GPU has finished all its work."
        }
    };
    let place = emptier.or_else(|| calls.allocating.main(trial.names));
    let finding = charge("allocation", text, advice).in_stack(place.map(|place| place.stack));
    Some(trial.convict(verdict, located(trial, &cost, finding)))
}

/// The calls that allocate or free.
struct AllocatingCalls {
    count: f64,
    costliest_name: Option<String>,
    /// Where memory is allocated, which is the line to move out of the loop.
    allocating: Places,
}

impl AllocatingCalls {
    fn new(trial: Trial<'_>) -> Self {
        let mut count = 0.0;
        let mut by_name = BTreeMap::new();
        let mut allocating = Places::default();
        for part in &trial.model.parts {
            let calls = part.excerpt.calls.iter();
            for call in calls.filter(|call| call.class == CallClass::ALLOCATE) {
                count += part.scaled(1);
                let (_, ns) = by_name.entry(call.name).or_insert((call, 0.0));
                *ns += part.scaled(call.own_ns());
                let name = trial.names.raw(call.name);
                if !RELEASING_WORDS.iter().any(|word| name.contains(word)) {
                    allocating.add(trial.names, call.stack, part.scaled(call.own_ns()));
                }
            }
        }
        let costliest = by_name.into_values().max_by(|a, b| a.1.total_cmp(&b.1));
        AllocatingCalls {
            count,
            allocating,
            costliest_name: costliest.map(|(call, _)| trial.call_name(call)),
        }
    }
}
