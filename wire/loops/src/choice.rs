//! Chooses the level of a sequence whose turns are the program's steps.
//!
//! It is the finest level whose usual turn holds most of what the program does. If those turns are
//! only the layers of something larger, it is the level around them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::acts::Deed;
use crate::level::{FEW_TURNS, Level, turns_between};
use crate::median::median;
use crate::sequence::Sequence;

/// The most levels that are tried. Each takes a pass over the sequence.
const MAX_LEVELS: usize = 64;

/// It is no chance that this many symbols occur equally often.
const MANY_PEERS: usize = 4;

/// A loop holds at least this share of its sequence's variety.
const MIN_COVERAGE: f64 = 0.2;

/// No model has more layers.
const MAX_LAYERS: usize = 256;

/// A step has no more turns of an inner loop, unless that launches only one kernel.
const MAX_TRIPS: usize = 1024;

/// Turns of this length are steps even if the host only waits or reads back once in many of them.
const LONG_TURN_NS: u64 = 1_000_000;

/// What a sequence turned out to be.
pub(crate) enum Shape<'a> {
    Loop(Level<'a>),
    /// All that repeats in it are the layers of one pass.
    OnePass,
    Irregular,
}

/// A symbol that could be an anchor.
#[derive(Clone, Copy)]
struct Candidate {
    symbol: usize,
    /// About how many whole turns it would give.
    score: usize,
}

/// The levels of a sequence that repeat, the finest first.
pub(crate) struct Levels<'a> {
    sequence: &'a Sequence,
    candidates: Vec<Candidate>,
    pub all: Vec<Level<'a>>,
}

impl<'a> Levels<'a> {
    /// Tries one of the `allowed` symbols for each number of times that symbols occur.
    pub fn new(sequence: &'a Sequence, allowed: impl Fn(usize) -> bool) -> Self {
        let mut by_count = BTreeMap::<usize, Vec<usize>>::new();
        for symbol in 0..sequence.symbols.len() {
            if sequence.count(symbol) >= 2 && allowed(symbol) {
                let peers = by_count.entry(sequence.count(symbol)).or_default();
                peers.push(symbol);
            }
        }
        let mut groups: Vec<Vec<usize>> = by_count.into_values().collect();
        groups.sort_by_key(|peers| Reverse(peers.len()));
        groups.truncate(MAX_LEVELS);

        let mut candidates = Vec::new();
        let mut tried = Vec::new();
        for peers in &groups {
            let is_common_count =
                peers.len() >= MANY_PEERS || is_common(sequence, sequence.count(peers[0]), &groups);
            let own = peers.iter().map(|&symbol| Candidate {
                symbol,
                score: score(sequence, symbol, is_common_count),
            });
            let first = candidates.len();
            candidates.extend(own.filter(|candidate| candidate.score > 0));
            let best = candidates[first..].iter();
            tried.extend(
                best.min_by_key(|candidate| Reverse(candidate.score))
                    .copied(),
            );
        }
        tried.sort_by_key(|candidate: &Candidate| (Reverse(candidate.score), candidate.symbol));

        let levels = tried.iter().map(|best| Level::new(sequence, best.symbol));
        Levels {
            sequence,
            candidates,
            all: levels.filter(Level::repeats).collect(),
        }
    }

    /// Says what the sequence is.
    pub fn shape(&self) -> Shape<'a> {
        let Some(mut level) = self.finest_representative() else {
            return Shape::Irregular;
        };
        if let Some(whole) = self.all.iter().find(|outer| is_split_by(outer, level)) {
            level = whole;
        }
        while !level.stands_alone() {
            match self.all.iter().find(|outer| encloses(outer, level)) {
                Some(outer) => level = outer,
                None if is_one_pass(level) => return Shape::OnePass,
                None if is_one_kernel(level) => return Shape::Irregular,
                None => break,
            }
        }
        Shape::Loop(self.anchored_at_start(level))
    }

    fn finest_representative(&self) -> Option<&Level<'a>> {
        // A loop of copies alone loads or saves something, unless the program does nothing else.
        let symbols = &self.sequence.symbols;
        let has_kernels = symbols.iter().any(|symbol| symbol.deed.computes());
        let levels = self.all.iter().filter(|level| {
            level.coverage >= MIN_COVERAGE && (!has_kernels || level.has_member(Deed::computes))
        });
        let coverages = levels.clone().map(|level| level.coverage);
        let best = coverages.fold(0.0, f64::max);
        levels.clone().find(|level| {
            // One of several kinds of step holds less than the epoch around them all.
            let is_one_kind = || level.members().count() >= 8 && level.takes_input_or_turns_back();
            level.coverage >= best * 0.6 || (level.coverage >= best * 0.3 && is_one_kind())
        })
    }

    /// The symbols that would be as good an anchor as the level's own, in order.
    pub fn peers(&self, level: &Level<'a>) -> Vec<usize> {
        let sequence = self.sequence;
        let own = self
            .candidates
            .iter()
            .find(|own| own.symbol == level.anchor);
        let own_score = own.map_or(0, |own| own.score);
        // A warm-up may run some kernels once more.
        let slack = usize::from(level.count() >= 20);
        let mut peers = Vec::new();
        for &Candidate { symbol, score } in &self.candidates {
            if sequence.count(symbol).abs_diff(level.count()) <= slack
                && score * 4 + slack * 16 >= own_score * 3
                && level.has_in(symbol, 90)
                && sequence.deed(symbol) != Deed::Wait
            {
                peers.push(symbol);
            }
        }
        peers.sort_unstable();
        peers
    }

    /// The same level with the anchor that is nearest to the start of its turns: the one before
    /// which the GPU pauses, or else the first.
    pub fn anchored_at_start(&self, level: &Level<'a>) -> Level<'a> {
        let sequence = self.sequence;
        let peers = self.peers(level);
        let min_pause_ns = level.usual_period_ns() / 10;
        let paused = peers
            .iter()
            .map(|&symbol| (sequence.usual_pause_ns(symbol), symbol))
            .filter(|&(pause_ns, _)| pause_ns > min_pause_ns)
            .max();
        let first = peers.first().copied().unwrap_or(level.anchor);
        Level::new(sequence, paused.map_or(first, |(_, symbol)| symbol))
    }
}

/// Whether symbols occur a whole multiple of `count` times about as readily as of any count near it.
/// In a loop most do. `groups` have the symbols of each count.
fn is_common(sequence: &Sequence, count: usize, groups: &[Vec<usize>]) -> bool {
    let counts = || groups.iter().map(|peers| sequence.count(peers[0]));
    let multiples_of = |count: usize| -> usize {
        let fitting = counts().zip(groups);
        let fitting = fitting.filter(|(other, _)| other.is_multiple_of(count));
        fitting.map(|(_, peers)| peers.len()).sum()
    };
    let near = counts().filter(|other| other.abs_diff(count) * 4 <= count);
    let own = multiples_of(count);
    own > 1 && own * 4 >= near.map(multiples_of).max().unwrap_or(0)
}

/// About how many whole turns a symbol would give, times 4. It loses by each that is only a
/// fragment, and by a count that few others share.
fn score(sequence: &Sequence, symbol: usize, is_common_count: bool) -> usize {
    let turns = turns_between(&sequence.positions[symbol]);
    let lengths: Vec<usize> = turns.map(|turn| turn.len()).collect();
    let usual_length = median(lengths.iter().copied());
    let mut fragments = 0;
    for run in lengths.chunk_by(|a, b| (a * 2 < usual_length) == (b * 2 < usual_length)) {
        // Several short turns in a row are another kind of step, such as validation.
        if run.len() <= 2 && run[0] * 2 < usual_length {
            fragments += run.len();
        } else {
            let tiny = run.iter().filter(|&length| length * 10 < usual_length);
            fragments += tiny.count();
        }
    }
    let whole = sequence.count(symbol).saturating_sub(2 * fragments);
    // Loops that have nothing else in common all wait.
    if sequence.deed(symbol) == Deed::Wait {
        whole * 2
    } else if is_common_count {
        whole * 4
    } else {
        whole * 3
    }
}

/// Whether the turns of `inner` are the two or three unlike parts of each turn of `outer`.
fn is_split_by(outer: &Level<'_>, inner: &Level<'_>) -> bool {
    if outer.count() * 3 > inner.count() * 2 || inner.coverage >= outer.coverage * 0.85 {
        return false;
    }
    outer.is_made_of(inner) && median(outer.trips_of(inner)) <= 3
}

/// Whether `outer` is the step of which the turns of `inner` are parts.
fn encloses(outer: &Level<'_>, inner: &Level<'_>) -> bool {
    if outer.count() * 3 > inner.count() * 2 || outer.coverage < inner.coverage {
        return false;
    }
    let sequence = outer.sequence;
    let has_own_kernels = outer
        .members()
        .any(|symbol| sequence.deed(symbol).computes() && !inner.is_member(symbol));
    let only_looks_in = !has_own_kernels && !outer.takes_input_or_turns_back();
    if only_looks_in && inner.usual_period_ns() >= LONG_TURN_NS && !is_one_kernel(inner) {
        return false;
    }

    let usual = median(outer.trips_of(inner));
    let is_graph = matches!(sequence.deed(inner.anchor), Deed::Graph(_));
    if usual < 2 || (usual > MAX_TRIPS && !is_one_kernel(inner)) || (is_graph && !has_own_kernels) {
        return false;
    }
    outer.is_made_of(inner) || (outer.count() >= FEW_TURNS && outer.stands_alone())
}

/// Whether all that a turn does is to launch one kernel or copy.
fn is_one_kernel(level: &Level<'_>) -> bool {
    level.members().count() == 1 && !matches!(level.sequence.deed(level.anchor), Deed::Graph(_))
}

/// Whether other kernels lead into the turns and follow them, with no wait in between.
fn is_one_pass(level: &Level<'_>) -> bool {
    let anchors = level.anchors();
    let first = anchors[0] as usize;
    let last = anchors[anchors.len() - 1] as usize;
    let is_graph = matches!(level.sequence.deed(level.anchor), Deed::Graph(_));
    !is_graph
        && level.count() <= MAX_LAYERS
        && meets_other_kernel(level, (0..first).rev())
        && meets_other_kernel(level, last..level.sequence.len())
}

/// Whether a kernel that is no member comes at these `positions` before any wait does.
fn meets_other_kernel(level: &Level<'_>, positions: impl Iterator<Item = usize>) -> bool {
    let sequence = level.sequence;
    positions
        .map(|position| sequence.at(position))
        .take_while(|&symbol| sequence.deed(symbol) != Deed::Wait)
        .any(|symbol| sequence.deed(symbol).computes() && !level.is_member(symbol))
}
