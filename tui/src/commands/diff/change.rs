//! Pairs the rows of two runs, and works out what changed.

use std::collections::BTreeMap;

use wire::Kind;

use super::measure::{Measured, Run, Subject};

/// What changed about one subject.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub subject: Subject,
    /// B's, if it has one.
    pub raw_name: &'a str,
    /// Likewise.
    pub short_name: &'a str,
    pub sides: [Option<&'a Measured>; 2],
    pub times: [Option<u64>; 2],
    /// Whether `times` are what all its runs take of a step.
    pub is_per_step: bool,
    pub percent: Option<f64>,
    pub share: f64,
}

/// A row of either run or of both, with what it is sorted by.
struct Pair<'a> {
    sides: [Option<&'a Measured>; 2],
    effect: f64,
    share: f64,
}

/// The step's rows, and then the changes that matter most first.
pub fn all<'a>(a: &'a Run, b: &'a Run) -> impl ExactSizeIterator<Item = Change<'a>> {
    let partners = partners(a, b);
    let mut is_paired = vec![false; a.rows.len()];
    partners.iter().flatten().for_each(|&partner| is_paired[partner] = true);
    let of_b = b.rows.iter().zip(partners).map(|(row, partner)| [partner.map(|index| &a.rows[index]), Some(row)]);
    let only_a = a.rows.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired).map(|(row, _)| [Some(row), None]);

    let mut step_changes = Vec::new();
    let mut pairs = Vec::new();
    for sides in of_b.chain(only_a) {
        let change = Change::new(a, b, sides);
        if !change.subject.is_step() {
            let effect = change.percent.map_or(100.0, f64::abs) * change.share;
            pairs.push(Pair { sides, effect, share: change.share });
        } else if change.subject == Subject::Period || change.share > 0.0 {
            step_changes.push(change);
        }
    }
    step_changes.sort_by_key(|change| (change.subject, change.raw_name));
    pairs.sort_by(|x, y| y.effect.total_cmp(&x.effect).then(y.share.total_cmp(&x.share)));
    (0..step_changes.len() + pairs.len()).map(move |index| match step_changes.get(index) {
        Some(&change) => change,
        None => Change::new(a, b, pairs[index - step_changes.len()].sides),
    })
}

/// For each row of `b`, the index of one of `a`: by raw name, or else by an alias that only one kernel on each
/// side has.
fn partners(a: &Run, b: &Run) -> Vec<Option<usize>> {
    let by_name = |row| a.rows.binary_search_by(|other| a.key(other).cmp(&b.key(row))).ok();
    let mut partners: Vec<Option<usize>> = b.rows.iter().map(by_name).collect();
    for alias in 0..2 {
        let mut is_paired = [vec![false; a.rows.len()], partners.iter().map(Option::is_some).collect()];
        partners.iter().flatten().for_each(|&partner| is_paired[0][partner] = true);
        let mut namesakes = BTreeMap::<&str, [Vec<usize>; 2]>::new();
        for (side, run) in [a, b].into_iter().enumerate() {
            for (index, row) in run.rows.iter().enumerate().filter(|&(index, _)| !is_paired[side][index]) {
                if let Some(aliases) = row.work.as_ref().and_then(|work| work.aliases.as_ref()) {
                    namesakes.entry(&aliases[alias]).or_default()[side].push(index);
                }
            }
        }
        for [of_a, of_b] in namesakes.values() {
            if let ([partner], [index]) = (&of_a[..], &of_b[..]) {
                partners[*index] = Some(*partner);
            }
        }
    }
    partners
}

impl<'a> Change<'a> {
    /// `sides` are the rows of `a` and of `b`, of which there is at least one.
    fn new(a: &'a Run, b: &'a Run, sides: [Option<&'a Measured>; 2]) -> Self {
        let (run, row) = match sides {
            [_, Some(row)] => (b, row),
            [row, None] => (a, row.expect("a change has a side")),
        };
        let has_step_times = sides.iter().flatten().all(|side| side.step_ns().is_some());
        let is_per_step = a.has_frames() && b.has_frames() && has_step_times;
        let own = sides.map(|side| if is_per_step { side?.step_ns() } else { side?.usual_ns });
        let both = match sides {
            [Some(a), Some(b)] if !is_per_step => match same_mix(a, b) {
                // A copy's time says nothing about one of another size.
                mix if matches!(row.subject, Subject::Work(Kind::Copy | Kind::Memset)) => mix.map(|(times, _)| times),
                Some((times, shared)) if shared * 2 > a.count.min(b.count) => Some(times),
                _ => own[0].zip(own[1]),
            },
            _ => own[0].zip(own[1]),
        };
        Change {
            subject: row.subject,
            raw_name: run.raw_name(row),
            short_name: run.short_name(row),
            sides,
            times: both.map_or(own, |(a, b)| [Some(a), Some(b)]),
            is_per_step,
            percent: both.filter(|&(a, _)| a > 0).map(|(a, b)| (b as f64 / a as f64 - 1.0) * 100.0),
            share: sides.iter().flatten().map(|side| side.share).fold(0.0, f64::max),
        }
    }
}

/// The usual duration in each run over the same mix of the variants that both have, and how many runs that mix holds.
fn same_mix(a: &Measured, b: &Measured) -> Option<((u64, u64), u64)> {
    let (mut weights, mut sums) = (0, (0, 0));
    for (a, b) in a.work.as_ref()?.variants.shared_with(&b.work.as_ref()?.variants) {
        let weight = u128::from(a.count.min(b.count));
        sums = (sums.0 + u128::from(a.median_ns?) * weight, sums.1 + u128::from(b.median_ns?) * weight);
        weights += weight;
    }
    Some(((sums.0.checked_div(weights)? as u64, (sums.1 / weights) as u64), weights as u64))
}
