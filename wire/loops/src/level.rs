//! One way to cut a sequence into the turns of a loop: at each act with one symbol, its anchor.
//!
//! Loops nest, so a sequence has several levels, such as layers, tokens and requests.

use std::ops::Range;

use crate::acts::Deed;
use crate::median::median;
use crate::sequence::Sequence;

/// With fewer turns, a loop must repeat almost exactly to be believed.
pub(crate) const FEW_TURNS: usize = 5;

/// No layer of a model has this many launches.
const MANY_LAUNCHES: usize = 128;

/// The host does not pause for this long between the layers of a model.
pub(crate) const LONG_PAUSE_NS: u64 = 1_000_000;

/// The most turns that are looked into for what is usual in them.
const TURNS_LOOKED_INTO: usize = 256;

/// The turns between the acts with one symbol. What lies before the first and after the last counts
/// as one more, so there are as many turns as such acts.
pub(crate) struct Level<'a> {
    pub sequence: &'a Sequence,
    pub anchor: usize,
    /// For each symbol, the number of turns that hold it.
    presence: Vec<u32>,
    /// The share of the sequence's variety that a usual turn holds.
    pub coverage: f64,
}

impl<'a> Level<'a> {
    /// The level of an anchor that occurs at least twice.
    pub fn new(sequence: &'a Sequence, anchor: usize) -> Self {
        let mut presence = vec![0; sequence.symbols.len()];
        let mut last_turn = vec![0; sequence.symbols.len()];
        let (before, after) = sequence
            .numbers
            .split_at(sequence.positions[anchor][0] as usize);
        let mut turn = 0u32;
        for part in [after, before] {
            for &number in part {
                let symbol = number as usize;
                turn += u32::from(symbol == anchor);
                presence[symbol] += u32::from(last_turn[symbol] != turn);
                last_turn[symbol] = turn;
            }
        }

        let mut level = Level {
            sequence,
            anchor,
            presence,
            coverage: 0.0,
        };
        // By their counts, an inner loop's symbols would outweigh all others, and by their mere
        // number those of the start-up would.
        let weight = |symbol| (sequence.count(symbol) as f64).ln();
        let all: f64 = (0..sequence.symbols.len()).map(weight).sum();
        level.coverage = level.members().map(weight).sum::<f64>() / all;
        level
    }

    /// How many turns there are.
    pub fn count(&self) -> usize {
        self.sequence.count(self.anchor)
    }

    /// The positions of the anchors.
    pub fn anchors(&self) -> &'a [u32] {
        &self.sequence.positions[self.anchor]
    }

    /// The positions of each turn that lies between two anchors.
    pub fn turns(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        turns_between(self.anchors())
    }

    /// Whether this `percent` of the turns hold a symbol.
    pub fn has_in(&self, symbol: usize, percent: usize) -> bool {
        self.presence[symbol] as usize * 100 >= self.count() * percent
    }

    /// Whether most turns hold a symbol.
    pub fn is_member(&self, symbol: usize) -> bool {
        self.has_in(symbol, 60)
    }

    /// Whether a symbol is a part of the loop, if only in one kind of its turns.
    pub fn is_part(&self, symbol: usize) -> bool {
        self.presence[symbol] >= 2 && self.has_in(symbol, 20)
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        (0..self.presence.len()).filter(|&symbol| self.is_member(symbol))
    }

    pub fn has_member(&self, wanted: impl Fn(Deed) -> bool) -> bool {
        self.members()
            .any(|symbol| wanted(self.sequence.deed(symbol)))
    }

    /// The median number of acts in a turn.
    pub fn usual_length(&self) -> usize {
        median(self.turns().map(|turn| turn.len()))
    }

    /// The median time from the work of one anchor to that of the next.
    pub fn usual_period_ns(&self) -> u64 {
        let acts = &self.sequence.acts;
        median(self.turns().map(|turn| {
            let next_start = acts[turn.end].work.start;
            next_start.saturating_sub(acts[turn.start].work.start)
        }))
    }

    /// Whether the turns are enough, or else enough alike, to be those of a loop.
    pub fn repeats(&self) -> bool {
        if self.count() >= FEW_TURNS {
            return true;
        }
        let length = self.usual_length();
        let inner_length: usize = self.turns().map(|turn| turn.len()).sum();
        let outer_length = self.sequence.len() - inner_length;
        let are_alike = self.turns().all(|turn| turn.len() * 2 > length);
        self.coverage >= 0.75 && are_alike && outer_length * 2 > length
    }

    /// Whether `holds` for most of some turns that are spread over the sequence.
    fn mostly(&self, holds: impl Fn(Range<usize>) -> bool) -> bool {
        let stride = self.count().div_ceil(TURNS_LOOKED_INTO);
        let verdicts: Vec<bool> = self.turns().step_by(stride).map(holds).collect();
        verdicts.iter().filter(|&&verdict| verdict).count() * 2 > verdicts.len()
    }

    /// Whether most turns get an input from the host, or are launched by two threads, as a forward
    /// and a backward pass are.
    pub fn takes_input_or_turns_back(&self) -> bool {
        self.has_member(|deed| matches!(deed, Deed::Upload(_))) || self.changes_thread()
    }

    /// Whether more than one thread acts in most turns.
    pub fn changes_thread(&self) -> bool {
        let acts = &self.sequence.acts;
        self.mostly(|turn| {
            let thread = acts[turn.start].thread;
            acts[turn].iter().any(|act| act.thread != thread)
        })
    }

    /// Whether a turn is a task of its own, which a layer of a model is not: the host deals with it,
    /// or it is large.
    pub fn stands_alone(&self) -> bool {
        let pauses_ns = &self.sequence.pauses_ns;
        self.has_member(|deed| deed == Deed::Wait)
            || self.usual_length() >= MANY_LAUNCHES
            || self.takes_input_or_turns_back()
            || self.mostly(|turn| pauses_ns[turn].iter().any(|&ns| ns >= LONG_PAUSE_NS))
    }

    /// Whether nearly all turns hold the same number of several turns of an `inner` level, whose
    /// sequence has the same acts.
    pub fn is_made_of(&self, inner: &Level<'_>) -> bool {
        let trips = self.trips_of(inner);
        let usual = median(trips.iter().copied());
        let as_usual = trips.iter().filter(|&&count| count == usual).count();
        usual >= 2 && as_usual * 5 >= trips.len() * 4
    }

    /// How many turns of an `inner` level lie in each of this one's.
    pub fn trips_of(&self, inner: &Level<'_>) -> Vec<usize> {
        let rank = |position: usize| {
            let anchors = inner.anchors();
            anchors.partition_point(|&anchor| (anchor as usize) < position)
        };
        let mut trips: Vec<usize> = self
            .turns()
            .map(|turn| rank(turn.end) - rank(turn.start))
            .collect();
        trips.push(inner.count() - trips.iter().sum::<usize>());
        trips
    }
}

/// The positions from each of `anchors` to the next.
pub(crate) fn turns_between(anchors: &[u32]) -> impl Iterator<Item = Range<usize>> {
    anchors
        .windows(2)
        .map(|pair| pair[0] as usize..pair[1] as usize)
}
