//! Adds up the time in which the GPU waited for one kind of host time: where in the program, and in
//! what pauses.

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::{LocationId, NameId, Names, Span, Stack, StackId};

use super::host_time::{Piece, Share};
use super::{Model, Part};
use crate::units::{counted, duration, percent};

/// Two pauses are one if no more than one part in this many of their length lies between them.
const JOINED_PARTS: u64 = 1000;

/// So many groups of pauses of about one length are told, if each has this share of the time.
const MAX_GROUPS: usize = 2;
const MIN_GROUP_SHARE: f64 = 0.15;

/// A line of the user's is named before a library's if it has this share of the time.
const MIN_OWN_SHARE: f64 = 0.1;

/// The time in which the GPU waited for some of the host's time.
pub struct HostCost {
    pub idle_ns: u64,
    /// That time by what the host did.
    pub shares: BTreeMap<Share, f64>,
    pub pauses: Pauses,
    /// That time by the name of the next work.
    before_work: BTreeMap<NameId, f64>,
}

impl Model {
    /// Adds up the `wanted` host time.
    pub fn host_cost(&self, wanted: impl Fn(&Share) -> bool) -> HostCost {
        let mut cost = HostCost {
            idle_ns: 0,
            shares: BTreeMap::new(),
            pauses: Pauses::default(),
            before_work: BTreeMap::new(),
        };
        let Some(first) = self.parts.first() else {
            return cost;
        };
        let fractions = first.host.fractions(&wanted);
        let mut mix_ns = vec![0.0; fractions.len()];
        for part in &self.parts {
            let mut previous: Option<&Piece> = None;
            let mut is_unbroken = false;
            for piece in &part.host.pieces {
                let fraction = fractions[piece.mix as usize];
                is_unbroken &= fraction > 0.0;
                if fraction > 0.0 && piece.idle_ns > 0 {
                    mix_ns[piece.mix as usize] += part.scaled(piece.idle_ns);
                    let goes_on = is_unbroken
                        || previous
                            .is_some_and(|own| next_work(part, own) == next_work(part, piece));
                    cost.add_piece(part, piece, fraction, goes_on);
                    previous = Some(piece);
                    is_unbroken = true;
                }
            }
        }
        for (mix, ns) in first.host.mixes.iter().zip(mix_ns) {
            for (share, fraction) in mix {
                if ns > 0.0 && wanted(share) {
                    *cost.shares.entry(*share).or_default() += ns * fraction;
                }
            }
        }
        cost.idle_ns = cost.shares.values().sum::<f64>() as u64;
        cost
    }
}

/// The position of the first work that is launched in a piece or after it.
fn next_work(part: &Part, piece: &Piece) -> usize {
    part.excerpt.calls[piece.call as usize].work().start
}

impl HostCost {
    /// Adds a `fraction` of a piece, which `goes_on` with the last pause if nothing else was done
    /// or launched since.
    fn add_piece(&mut self, part: &Part, piece: &Piece, fraction: f64, goes_on: bool) {
        let call = &part.excerpt.calls[piece.call as usize];
        let span = if piece.is_call {
            call.span
        } else {
            call.before
        };
        let ns = (piece.idle_ns as f64 * fraction) as u64;
        if goes_on || self.pauses.is_barely_over(span, ns) {
            self.pauses.extend_last(span, ns);
        } else {
            self.pauses.add(span, ns, part.excerpt.weight);
        }
        if let Some(next) = part.excerpt.work.get(next_work(part, piece)) {
            *self.before_work.entry(next.name).or_default() += part.scaled(ns);
        }
    }

    /// The time of the `wanted` shares by their places in the program.
    pub fn places(&self, names: &Names, wanted: impl Fn(&Share) -> bool) -> Places {
        let mut places = Places::default();
        for (share, &ns) in self.shares.iter().filter(|(share, _)| wanted(share)) {
            places.add(names, share.stack, ns);
        }
        places
    }

    /// The fraction of the time that the `wanted` shares have.
    pub fn fraction(&self, wanted: impl Fn(&Share) -> bool) -> f64 {
        let own = self.shares.iter().filter(|(share, _)| wanted(share));
        own.map(|(_, ns)| ns).sum::<f64>() / self.idle_ns.max(1) as f64
    }

    /// The work that most of the time comes right before, with its fraction of the time.
    pub fn main_next_work(&self) -> Option<(NameId, f64)> {
        let (&name, ns) = self.before_work.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some((name, (ns / self.idle_ns.max(1) as f64).min(1.0)))
    }
}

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

/// A time in which something was held up.
#[derive(Clone, Copy)]
struct Pause {
    span: Span,
    /// The part of it that the cost took.
    ns: u64,
    /// How many pauses it stands for.
    weight: f64,
}

impl Pause {
    fn scaled_ns(&self) -> f64 {
        self.ns as f64 * self.weight
    }
}

/// The pauses that one cost makes.
#[derive(Default)]
pub struct Pauses(Vec<Pause>);

impl Pauses {
    /// Adds a pause in which `ns` were lost.
    pub fn add(&mut self, span: Span, ns: u64, weight: f64) {
        self.0.push(Pause { span, ns, weight });
    }

    /// Adds a wait of one of several streams. What overlaps the last wait counts once.
    pub fn add_wait(&mut self, span: Span, weight: f64) {
        match self.0.last() {
            Some(last) if span.falls_in(last.span) => {
                let ns = last.span.hull(span).duration() - last.span.duration();
                self.extend_last(span, ns);
            }
            _ => self.add(span, span.duration(), weight),
        }
    }

    /// Whether so little lies between the last pause and a loss of `ns` in `span` that they are one.
    fn is_barely_over(&self, span: Span, ns: u64) -> bool {
        self.0.last().is_some_and(|last| {
            let between_ns = span.start.checked_sub(last.span.end);
            between_ns.is_some_and(|between_ns| between_ns <= last.ns.min(ns) / JOINED_PARTS)
        })
    }

    fn extend_last(&mut self, span: Span, ns: u64) {
        if let Some(last) = self.0.last_mut() {
            last.span = last.span.hull(span);
            last.ns = last.ns.saturating_add(ns).min(last.span.duration());
        }
    }

    /// Where the longest is.
    pub fn longest(&self) -> Option<Span> {
        let longest = self.0.iter().rev().max_by_key(|pause| pause.ns)?;
        Some(longest.span)
    }

    pub fn longest_ns(&self) -> u64 {
        self.0.iter().map(|pause| pause.ns).max().unwrap_or(0)
    }

    /// How many take at least `min_ns`.
    pub fn count_from(&self, min_ns: u64) -> u64 {
        let long = self.0.iter().filter(|pause| pause.ns >= min_ns);
        long.map(|pause| pause.weight).sum::<f64>().round() as u64
    }

    /// The time of those that take at least `min_ns`.
    pub fn ns_from(&self, min_ns: u64) -> u64 {
        let long = self.0.iter().filter(|pause| pause.ns >= min_ns);
        long.map(Pause::scaled_ns).sum::<f64>() as u64
    }

    /// Says how the time is distributed, such as `6 pauses of about 670 ms`. Several groups each
    /// get their share.
    pub fn describe(&self, noun: &str) -> String {
        let mut rest = self.0.clone();
        rest.sort_by_key(|pause| pause.ns);
        let all_ns: f64 = rest.iter().map(Pause::scaled_ns).sum();

        let mut groups = Vec::new();
        while groups.len() < MAX_GROUPS
            && let Some(group) = take_costliest_group(&mut rest)
        {
            if !groups.is_empty() && group.ns < all_ns * MIN_GROUP_SHARE {
                break;
            }
            groups.push(group);
        }
        let is_all = groups.first().is_some_and(|main| main.ns >= all_ns * 0.9);
        let mut phrases = Vec::new();
        for Group { count, ns } in groups {
            let pauses = counted(count.round() as u64, noun);
            let about = if count < 1.5 { "" } else { "about " };
            let mut phrase = format!("{pauses} of {about}{}", duration((ns / count) as u64));
            if !is_all {
                phrase += &format!(" ({} of it)", percent(ns / all_ns));
            }
            phrases.push(phrase);
        }
        phrases.join(", and ")
    }
}

/// Pauses whose lengths are within a factor of two.
struct Group {
    count: f64,
    ns: f64,
}

/// Takes the group with the most time out of `pauses`, which are in order of length.
fn take_costliest_group(pauses: &mut Vec<Pause>) -> Option<Group> {
    let mut best = 0..0;
    let mut best_ns = 0.0;
    let mut first = 0;
    let mut ns = 0.0;
    for (last, pause) in pauses.iter().enumerate() {
        ns += pause.scaled_ns();
        while pauses[first].ns < pause.ns / 2 {
            ns -= pauses[first].scaled_ns();
            first += 1;
        }
        if ns > best_ns {
            best = first..last + 1;
            best_ns = ns;
        }
    }
    let count = pauses.drain(best).map(|pause| pause.weight).sum();
    (best_ns > 0.0).then_some(Group { count, ns: best_ns })
}
