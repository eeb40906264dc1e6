//! Sorts any number of items in bounded memory: sorted runs go to a spool, and are merged from
//! there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::vec::IntoIter;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::spool::Spool;
use crate::Error;

/// This many items are sorted in memory at a time.
const RUN_ITEMS: usize = 1 << 19;

/// The merge holds this many items of every run.
const CHUNK_ITEMS: usize = 1024;

/// Collects the items to sort.
pub struct Sorter<T> {
    run_items: usize,
    unsorted: Vec<T>,
    spool: Spool,
    runs: Vec<Run<T>>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Sorter {
            run_items: RUN_ITEMS,
            unsorted: Vec::new(),
            spool: Spool::default(),
            runs: Vec::new(),
        }
    }
}

impl<T: Ord + Serialize + DeserializeOwned> Sorter<T> {
    pub fn push(&mut self, item: T) -> Result<(), Error> {
        self.unsorted.push(item);
        if self.unsorted.len() >= self.run_items {
            self.spool_run()?;
        }
        Ok(())
    }

    fn spool_run(&mut self) -> Result<(), Error> {
        self.unsorted.sort();
        let mut chunk_offsets = Vec::new();
        for chunk in self.unsorted.chunks(CHUNK_ITEMS) {
            chunk_offsets.push(self.spool.append(chunk)?);
        }
        self.runs.push(Run {
            in_memory: IntoIter::default(),
            chunk_offsets: chunk_offsets.into_iter(),
        });
        self.unsorted.clear();
        Ok(())
    }

    pub fn sorted(mut self) -> Result<Sorted<T>, Error> {
        self.unsorted.sort();
        self.runs.push(Run {
            in_memory: self.unsorted.into_iter(),
            chunk_offsets: IntoIter::default(),
        });
        let mut sorted = Sorted {
            spool: self.spool,
            runs: self.runs,
            heads: BinaryHeap::new(),
        };
        for run in 0..sorted.runs.len() {
            sorted.advance(run)?;
        }
        Ok(sorted)
    }
}

/// Gives every item, the least first.
pub struct Sorted<T> {
    spool: Spool,
    runs: Vec<Run<T>>,
    heads: BinaryHeap<Reverse<Head<T>>>,
}

/// The least item of a run that has not been given out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head<T> {
    item: T,
    /// The index of the run.
    run: usize,
}

impl<T: Ord + DeserializeOwned> Sorted<T> {
    pub fn next(&mut self) -> Result<Option<T>, Error> {
        let Some(Reverse(head)) = self.heads.pop() else {
            return Ok(None);
        };
        self.advance(head.run)?;
        Ok(Some(head.item))
    }

    /// Makes the next item of a run its head.
    fn advance(&mut self, run: usize) -> Result<(), Error> {
        if let Some(item) = self.runs[run].next(&mut self.spool)? {
            self.heads.push(Reverse(Head { item, run }));
        }
        Ok(())
    }
}

/// Items in order: first those in memory, and then those of the chunks in the spool.
struct Run<T> {
    in_memory: IntoIter<T>,
    chunk_offsets: IntoIter<u64>,
}

impl<T: DeserializeOwned> Run<T> {
    fn next(&mut self, spool: &mut Spool) -> Result<Option<T>, Error> {
        if self.in_memory.len() == 0
            && let Some(offset) = self.chunk_offsets.next()
        {
            self.in_memory = spool.read::<Vec<T>>(offset)?.into_iter();
        }
        Ok(self.in_memory.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_runs_of_several_chunks() {
        let mut items: Vec<u64> = (0..10_000u64)
            .map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 3001)
            .collect();
        let mut sorter = Sorter {
            run_items: 2500 + 7,
            ..Sorter::default()
        };
        for &item in &items {
            sorter.push(item).unwrap();
        }
        assert_eq!(sorter.runs.len(), 3);
        let mut sorted = sorter.sorted().unwrap();
        let merged: Vec<u64> = std::iter::from_fn(|| sorted.next().unwrap()).collect();
        items.sort();
        assert_eq!(merged, items);
    }
}
