//! Makes tables of memory fewer or shorter, in such a way that their totals stay true.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::DefinitionId;
use crate::memory::{Heap, Holder, Holdings, Owner};

/// What tells the holders of a table apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HolderKey {
    heap: Heap,
    owner: Owner,
    stack: DefinitionId,
}

impl Holder {
    fn key(&self) -> HolderKey {
        HolderKey {
            heap: self.heap,
            owner: self.owner,
            stack: self.stack,
        }
    }

    /// Adds the figures of another holder of the same table. The sum of two floors may lie below
    /// the least that both held together.
    pub fn add(&mut self, other: &Holder) {
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
        self.floor_bytes = self.floor_bytes.saturating_add(other.floor_bytes);
        self.at_peak_bytes = self.at_peak_bytes.saturating_add(other.at_peak_bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
        self.allocations = self.allocations.saturating_add(other.allocations);
    }
}

impl Holdings {
    /// Gives each stack another id. Holders that then have the same one are joined.
    pub fn renumber_stacks(&mut self, mut new_id: impl FnMut(DefinitionId) -> DefinitionId) {
        let of_holders = self.holders.iter_mut().map(|holder| &mut holder.stack);
        let of_refusal = self.refusal.as_mut().map(|refusal| &mut refusal.stack);
        for stack in of_holders.chain(of_refusal) {
            if *stack != DefinitionId::NONE {
                *stack = new_id(*stack);
            }
        }
        self.holders = by_key(&self.holders).into_values().collect();
    }

    /// Keeps the `max_stacks` stacks that hold most, and joins the rest as [`Owner::OTHERS`].
    pub fn shorten(&mut self, max_stacks: usize) {
        self.holders
            .sort_by_key(|holder| Reverse(holder.live_bytes.max(holder.at_peak_bytes)));
        let with_stacks = self
            .holders
            .iter_mut()
            .filter(|holder| holder.stack != DefinitionId::NONE);
        for holder in with_stacks.skip(max_stacks) {
            // A reserve is not in use, and must not become so.
            if holder.owner != Owner::RESERVE {
                holder.owner = Owner::OTHERS;
            }
            holder.stack = DefinitionId::NONE;
        }
        self.holders = by_key(&self.holders).into_values().collect();
    }

    /// Makes this the table of its own span and of the `later` one together.
    pub fn append(&mut self, later: &Holdings) {
        let is_peak_later = later.peak_bytes() > self.peak_bytes();
        let mut before = by_key(&self.holders);
        let mut holders = Vec::new();
        for (key, after) in by_key(&later.holders) {
            let before = before.remove(&key).unwrap_or_default();
            holders.push(in_succession(before, after, is_peak_later));
        }
        for before in before.into_values() {
            let after = Holder {
                heap: before.heap,
                owner: before.owner,
                stack: before.stack,
                ..Holder::default()
            };
            holders.push(in_succession(before, after, is_peak_later));
        }
        self.holders = holders;

        for peak in &later.peaks {
            match self.peaks.iter_mut().find(|own| own.heap == peak.heap) {
                Some(own) => {
                    own.used_bytes = own.used_bytes.max(peak.used_bytes);
                    own.reserved_bytes = own.reserved_bytes.max(peak.reserved_bytes);
                }
                None => self.peaks.push(*peak),
            }
        }
        if is_peak_later {
            self.peak_ns = later.peak_ns;
        }
        self.time_ns = later.time_ns;
        self.is_last = later.is_last;
        self.lacks_earlier |= later.lacks_earlier;
        self.least_taken_bytes = self.least_taken_bytes.min(later.least_taken_bytes);
        self.most_taken_bytes = self.most_taken_bytes.max(later.most_taken_bytes);
    }
}

/// One holder's figures over two spans that follow each other.
fn in_succession(before: Holder, after: Holder, is_peak_later: bool) -> Holder {
    let at_peak = if is_peak_later { after } else { before };
    Holder {
        floor_bytes: before.floor_bytes.min(after.floor_bytes),
        at_peak_bytes: at_peak.at_peak_bytes,
        allocations: before.allocations.saturating_add(after.allocations),
        ..after
    }
}

fn by_key(holders: &[Holder]) -> BTreeMap<HolderKey, Holder> {
    let mut joined = BTreeMap::new();
    for holder in holders {
        joined
            .entry(holder.key())
            .and_modify(|known: &mut Holder| known.add(holder))
            .or_insert(*holder);
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(stack: u32, floor_bytes: u64, at_peak_bytes: u64, live_bytes: u64) -> Holder {
        Holder {
            heap: Heap::TENSORS,
            stack: DefinitionId(stack),
            floor_bytes,
            at_peak_bytes,
            live_bytes,
            allocations: 1,
            ..Holder::default()
        }
    }

    fn table(since_ns: u64, holders: &[Holder]) -> Holdings {
        Holdings {
            since_ns,
            peak_ns: since_ns + 5,
            time_ns: since_ns + 10,
            holders: holders.to_vec(),
            ..Holdings::default()
        }
    }

    #[test]
    fn two_tables_become_one_with_the_higher_peak_and_the_lower_floors() {
        let mut both = table(0, &[holder(1, 10, 30, 20), holder(2, 5, 70, 0)]);
        both.append(&table(10, &[holder(1, 20, 40, 35), holder(3, 0, 8, 8)]));
        both.holders.sort_by_key(Holder::key);

        let first = Holder {
            allocations: 2,
            ..holder(1, 10, 30, 35)
        };
        let expected = [first, holder(2, 0, 70, 0), holder(3, 0, 0, 8)];
        assert_eq!(both.holders, expected);
        assert_eq!([both.since_ns, both.peak_ns, both.time_ns], [0, 5, 20]);
    }

    #[test]
    fn a_shortened_table_keeps_its_totals_and_its_largest_holders() {
        let holders = [1, 2, 3, 4].map(|stack| holder(stack, 0, stack.into(), 1));
        let mut short = table(0, &holders);
        short.shorten(2);

        assert_eq!([short.peak_bytes(), short.live_bytes()], [10, 4]);
        assert!(short.stacks().eq([3, 4].map(DefinitionId)));
    }
}
