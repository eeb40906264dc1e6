//! Adds up the time in which the GPU waited for one kind of host time: where in the program, and in
//! what pauses.

use std::collections::BTreeMap;

use trace::{NameId, Names};

use super::pauses::Pauses;
use super::places::{Place, Places};
use super::share::{Piece, Share};
use super::{Model, Part};

/// Stacks of the code itself say where a cost is, if they have this fraction of it.
const MIN_OWN_STACKS: f64 = 0.2;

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

    /// Whether enough of the time has stacks of its own. The rest has only that of the next call.
    pub fn has_own_stacks(&self) -> bool {
        self.fraction(|share| share.stack.is_some() && !share.is_before_stack) >= MIN_OWN_STACKS
    }

    /// The line to change, with its fraction of all the time. The next call stands in only for code
    /// that has no stacks of its own.
    pub fn main_place(&self, names: &Names) -> Option<Place> {
        let has_own_stacks = self.has_own_stacks();
        let counts = |share: &Share| !(has_own_stacks && share.is_before_stack);
        let mut place = self.places(names, counts).main(names)?;
        place.fraction *= self.fraction(counts);
        Some(place)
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
