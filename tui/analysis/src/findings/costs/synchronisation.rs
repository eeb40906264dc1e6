//! The finding `synchronisation`: waits for the GPU keep the host from preparing its next work.
//!
//! A wait costs nothing in itself, since the GPU works meanwhile. It is blamed only for the overlap
//! that it prevents, which is what the run would gain if the host could get one step ahead.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use trace::{HostCall, LocationId, NameId, Span};
use wire::Kind;
use wire::codes::CallClass;

use super::copies::awaits_pageable_upload;
use super::trial::{Suspect, Trial, charge};
use crate::code::words;
use crate::dependencies::can_overlap;
use crate::findings::finding::MIN_GAIN;
use crate::model::{Activity, Mend, Part};
use crate::units::duration;

pub const SYNCHRONISATION: &str = "synchronisation";

/// Fewer waits than this are those of a start or an end.
const MIN_WAITS: f64 = 5.0;

/// So many of the places that wait longest are tried one by one.
const MAX_SITES: usize = 4;

/// Where a program waits: a line, or without stacks a call and the work that it waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Site {
    Line(LocationId),
    Call { name: NameId, after: NameId },
}

impl Site {
    /// The site of the call at `position`, if that is a wait.
    fn of(trial: Trial<'_>, part: &Part, position: usize) -> Option<Site> {
        let call = &part.excerpt.calls[position];
        let awaited = call.awaited()?;
        // These waits have findings of their own.
        if part.is_in_burst(position)
            || part.host.call_activities[position] != Activity::Launching
            || awaits_pageable_upload(part, position)
        {
            return None;
        }
        Some(match trial.stack_of(call) {
            Some(stack) => Site::Line(stack.location_id()),
            None => Site::Call {
                name: call.name,
                after: part.excerpt.work[awaited].name,
            },
        })
    }
}

/// The waits at one site.
struct Waits<'a> {
    site: Site,
    /// The longest, with the name of the work that it waited for.
    longest: &'a HostCall,
    after: NameId,
    /// How many have the name of the longest. A read-back is a copy and then a wait.
    counts: BTreeMap<NameId, f64>,
    ns: f64,
}

impl Waits<'_> {
    fn count(&self) -> f64 {
        self.counts[&self.longest.name]
    }
}

/// Reports the waits that keep the host from getting ahead of the GPU.
pub fn synchronisation<'a>(trial: Trial<'a>, earlier: &[Suspect<'a>]) -> Option<Suspect<'a>> {
    let sites = recurring_waits(trial);
    let all_sites: Vec<Site> = sites.iter().map(|waits| waits.site).collect();
    let all_ns = trial
        .model
        .saved_ns(&[&*deferring(trial, all_sites.clone())]);
    if !trial.reaches(all_ns, MIN_GAIN) {
        return None;
    }
    let spare_ns = spare_ns(trial);
    if !trial.reaches(spare_ns, MIN_GAIN) {
        return None;
    }

    // Of two waits in a step, either may hide the other, and then both must go.
    let alone = sites.iter().take(MAX_SITES).rev().map(|waits| {
        let saved_ns = trial
            .model
            .saved_ns(&[&*deferring(trial, vec![waits.site])]);
        (waits, saved_ns)
    });
    let (best, best_ns) = alone.max_by_key(|&(_, saved_ns)| saved_ns)?;
    let is_alone = best_ns >= all_ns / 2 && trial.reaches(best_ns, MIN_GAIN);
    let main = if trial.reaches(best_ns, MIN_GAIN) {
        best
    } else {
        &sites[0]
    };
    let mended = if is_alone { vec![main.site] } else { all_sites };
    let verdict = trial.by_gain(deferring(trial, mended), MIN_GAIN, earlier)?;
    let verdict = verdict.at_most(spare_ns);

    let mut text = format!(
        "Waiting on synchronisation: the CPU stops until GPU {} has finished {}, {}{}, for {} on \
         average, in {}. It prepares the next work only then, and meanwhile the GPU has none.",
        trial.gpu.id,
        trial.gpu.run.quoted(main.after),
        trial.count_text(main.count(), "time"),
        trial.gpu.rate_text(main.count() as u64),
        duration((main.ns / main.count()) as u64),
        trial.call_name(main.longest),
    );
    if !is_alone {
        text += " The loop has other such waits, which must go too.";
    }
    let mut advice = String::from(
        "Launch the next work before you wait. Keep results on the GPU, and read them back less \
         often (.item(), .cpu(), print).",
    );
    // A trace does not show whether the host needs the result, in which case the wait must stay.
    if let Some(line) = slow_host_line(trial) {
        advice += &format!(" If the CPU needs the result first, speed up its own code at {line}.");
    }
    let finding = charge(SYNCHRONISATION, text, &advice)
        .at(Some(main.longest.span))
        .in_stack(trial.stack_of(main.longest).cloned());
    Some(trial.convict(verdict, finding))
}

/// The line that has most of the host code which the GPU waits for, if that time matters.
fn slow_host_line(trial: Trial<'_>) -> Option<String> {
    let cost = trial
        .model
        .host_cost(|share| share.activity == Activity::HostCode);
    let place = cost.main_place(trial.names)?;
    let idle_ns = (cost.idle_ns as f64 * place.fraction) as u64;
    if !cost.has_own_stacks() || !trial.reaches(idle_ns, MIN_GAIN) {
        return None;
    }
    Some(words::entry(place.stack.location()))
}

/// The time in which no kernel fills the GPU. A replay lets streams run side by side without limit,
/// so it could gain more than that.
fn spare_ns(trial: Trial<'_>) -> u64 {
    let mut fills = FxHashMap::default();
    let mut ns = 0.0;
    for part in &trial.model.parts {
        let filling = part.excerpt.work.iter().filter(|work| {
            work.kind == Kind::Kernel
                && work.device == trial.gpu.id
                && *fills
                    .entry(work.op)
                    .or_insert_with(|| can_overlap(trial.gpu.run.view, work, work) == Some(false))
        });
        let filled = Span::union(filling.map(|work| work.span.clip(part.excerpt.span)));
        let filled_ns: u64 = filled.iter().map(|span| span.duration()).sum();
        ns += part.scaled(part.excerpt.span.duration() - filled_ns);
    }
    ns as u64
}

/// Lets the host get a step ahead of the GPU at `sites`.
fn deferring<'a>(trial: Trial<'a>, mut sites: Vec<Site>) -> Box<Mend<'a>> {
    let step_ns = trial.step_ns();
    sites.sort_unstable();
    Box::new(move |part, replay| {
        for position in 0..part.excerpt.calls.len() {
            if Site::of(trial, part, position)
                .is_some_and(|site| sites.binary_search(&site).is_ok())
            {
                replay.defer_wait(position, step_ns);
            }
        }
    })
}

/// The sites at which the program waits again and again, with the longest in sum first.
fn recurring_waits(trial: Trial<'_>) -> Vec<Waits<'_>> {
    let mut sites = BTreeMap::<Site, Waits<'_>>::new();
    for part in &trial.model.parts {
        for (position, call) in part.excerpt.calls.iter().enumerate() {
            let Some((site, awaited)) = Site::of(trial, part, position).zip(call.awaited()) else {
                continue;
            };
            let after = part.excerpt.work[awaited].name;
            let waits = sites.entry(site).or_insert(Waits {
                site,
                longest: call,
                after,
                counts: BTreeMap::new(),
                ns: 0.0,
            });
            if rank(call) > rank(waits.longest) {
                waits.longest = call;
                waits.after = after;
            }
            *waits.counts.entry(call.name).or_default() += part.scaled(1);
            waits.ns += part.scaled(call.span.duration());
        }
    }
    let mut sites: Vec<_> = sites.into_values().collect();
    sites.retain(|waits| waits.count() >= MIN_WAITS);
    sites.sort_by(|a, b| b.ns.total_cmp(&a.ns));
    sites
}

/// A sort key by which the call that best stands for its site comes last.
fn rank(call: &HostCall) -> impl Ord + use<> {
    (call.span.duration(), call.class == CallClass::WAIT)
}
