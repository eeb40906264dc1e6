//! The findings about costs that a replay can take out.
//!
//! Mending one cost often hides another, and a wait would hide any host time behind the GPU's work.
//! So the costs are tried in order, from the most definite to the least. A wait, and then host time
//! of no known kind, is told only if it still matters once those before it are mended.

mod allocation;
mod blocked;
mod copies;
mod dependency;
mod host;
mod launching;
mod synchronisation;
mod trial;

use self::trial::{Suspect, Trial};
use super::evidence::Evidence;
use super::finding::Finding;
use crate::units::percent;

/// The rules that know what the time went to.
const DEFINITE_RULES: &[for<'a> fn(Trial<'a>) -> Option<Suspect<'a>>] = &[
    host::garbage_collection,
    host::data_loading,
    blocked::slow_producer,
    host::gil,
    host::compilation,
    allocation::allocation,
    copies::pageable_copies,
    launching::bursts,
    dependency::stream_dependency,
    dependency::host_function,
];

/// Finds the costs of the modelled process. One that waits for another rank has none: it would only
/// wait longer without them.
pub fn find(run: &Evidence) -> Vec<Finding> {
    let Some(trial) = Trial::new(run).filter(|_| !run.company.is_waiting) else {
        return Vec::new();
    };
    let mut found: Vec<_> = DEFINITE_RULES
        .iter()
        .filter_map(|rule| rule(trial))
        .collect();
    found.extend(blocked::blocked(trial));
    found.extend(copies::copy_bound(trial, &found));
    found.extend(synchronisation::synchronisation(trial, &found));
    let general = [
        host::pauses(trial, &found),
        launching::cpu_bound(trial, &found),
        launching::short_kernels(trial, &found),
    ];
    found.extend(general.into_iter().flatten());
    found.into_iter().map(|suspect| suspect.finding).collect()
}

/// Says why the findings have no gains, if they have none.
pub fn why_no_gains(run: &Evidence) -> Option<String> {
    if run.has_several_processes() {
        let text = "gains are withheld: several processes do GPU work, and a replay follows only \
                    one. The findings about the host are of that one";
        return Some(text.into());
    }
    let model = run.model.as_ref().filter(|model| !model.is_trusted())?;
    Some(format!(
        "gains are withheld: a replay of the run's dependencies misses its real time by {}, so \
         work also waited for something that the trace does not show",
        percent(model.error)
    ))
}
