//! A sequence of acts, with its symbols numbered for searching.

use rustc_hash::FxHashMap;

use crate::acts::{Act, Deed, Symbol};
use crate::median::median;

/// Acts in order. A symbol's number is its rank by first occurrence.
pub(crate) struct Sequence {
    pub acts: Vec<Act>,
    /// Whether acts are told apart by their stacks and launch shapes too.
    pub is_detailed: bool,
    /// The number of each act's symbol.
    pub numbers: Vec<u32>,
    /// The symbol with each number.
    pub symbols: Vec<Symbol>,
    /// For each symbol, the positions of its acts.
    pub positions: Vec<Vec<u32>>,
    /// For each act, how long the GPU had been idle when its work began.
    pub pauses_ns: Vec<u64>,
}

impl Sequence {
    pub fn new(acts: Vec<Act>, is_detailed: bool) -> Sequence {
        let mut known = FxHashMap::<Symbol, u32>::default();
        let mut numbers = Vec::with_capacity(acts.len());
        let mut symbols = Vec::new();
        let mut positions = Vec::<Vec<u32>>::new();
        let mut pauses_ns = Vec::with_capacity(acts.len());
        let mut busy_until = acts.first().map_or(0, |act| act.work.start);
        for (position, act) in (0..).zip(&acts) {
            let symbol = act.symbol(is_detailed);
            let number = *known.entry(symbol).or_insert_with(|| {
                symbols.push(symbol);
                positions.push(Vec::new());
                symbols.len() as u32 - 1
            });
            numbers.push(number);
            positions[number as usize].push(position);

            if act.deed == Deed::Wait {
                pauses_ns.push(0);
            } else {
                pauses_ns.push(act.work.start.saturating_sub(busy_until));
                busy_until = busy_until.max(act.work.end);
            }
        }
        Sequence {
            acts,
            is_detailed,
            numbers,
            symbols,
            positions,
            pauses_ns,
        }
    }

    /// The sequence of the `wanted` acts. They keep their pauses, since the others' work is no pause.
    pub fn part(&self, wanted: impl Fn(&Act) -> bool) -> Sequence {
        let pairs = self.acts.iter().zip(&self.pauses_ns);
        let (acts, pauses_ns) = pairs.filter(|(act, _)| wanted(act)).unzip();
        Sequence {
            pauses_ns,
            ..Sequence::new(acts, self.is_detailed)
        }
    }

    pub fn len(&self) -> usize {
        self.acts.len()
    }

    /// The number of the symbol at a position.
    pub fn at(&self, position: usize) -> usize {
        self.numbers[position] as usize
    }

    pub fn deed(&self, symbol: usize) -> Deed {
        self.symbols[symbol].deed
    }

    /// How often a symbol occurs.
    pub fn count(&self, symbol: usize) -> usize {
        self.positions[symbol].len()
    }

    /// The median pause before the acts with a symbol.
    pub fn usual_pause_ns(&self, symbol: usize) -> u64 {
        let positions = self.positions[symbol].iter();
        median(positions.map(|&position| self.pauses_ns[position as usize]))
    }
}
