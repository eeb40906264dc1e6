//! Sorts any number of items in bounded memory: sorted runs go to a spool, and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::vec::IntoIter;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::spool::Spool;
use crate::Error;

const RUN_ITEMS: usize = 1 << 19;

/// The merge holds this many items of every run.
const CHUNK_ITEMS: usize = 1024;

pub struct Sorter<T> {
    run_items: usize,
    unsorted: Vec<T>,
    spool: Spool,
    /// The offsets of each run's chunks.
    runs: Vec<Vec<u64>>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Sorter { run_items: RUN_ITEMS, unsorted: Vec::new(), spool: Spool::default(), runs: Vec::new() }
    }
}

impl<T: Ord + Serialize + DeserializeOwned> Sorter<T> {
    pub fn push(&mut self, item: T) -> Result<(), Error> {
        self.unsorted.push(item);
        if self.unsorted.len() >= self.run_items {
            self.unsorted.sort();
            let chunks = self.unsorted.chunks(CHUNK_ITEMS).map(|chunk| self.spool.append(chunk));
            self.runs.push(chunks.collect::<Result<_, _>>()?);
            self.unsorted.clear();
        }
        Ok(())
    }

    pub fn sorted(mut self) -> Result<Sorted<T>, Error> {
        self.unsorted.sort();
        let spooled = self.runs.into_iter().map(|chunks| (Vec::new(), chunks));
        let mut runs: Vec<Run<T>> = (spooled.chain([(self.unsorted, Vec::new())]))
            .map(|(items, chunks)| Run { items: items.into_iter(), chunks: chunks.into_iter() })
            .collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(&mut self.spool)?.map(|item| Reverse((item, index))));
        }
        Ok(Sorted { spool: self.spool, runs, heads })
    }
}

/// Gives every item, the least first.
pub struct Sorted<T> {
    spool: Spool,
    runs: Vec<Run<T>>,
    /// The least item of each run, with the run's index.
    heads: BinaryHeap<Reverse<(T, usize)>>,
}

impl<T: Ord + DeserializeOwned> Sorted<T> {
    pub fn next(&mut self) -> Result<Option<T>, Error> {
        let Some(Reverse((item, index))) = self.heads.pop() else { return Ok(None) };
        self.heads.extend(self.runs[index].next(&mut self.spool)?.map(|item| Reverse((item, index))));
        Ok(Some(item))
    }
}

struct Run<T> {
    items: IntoIter<T>,
    chunks: IntoIter<u64>,
}

impl<T: DeserializeOwned> Run<T> {
    fn next(&mut self, spool: &mut Spool) -> Result<Option<T>, Error> {
        if self.items.len() == 0
            && let Some(offset) = self.chunks.next()
        {
            self.items = spool.read::<Vec<T>>(offset)?.into_iter();
        }
        Ok(self.items.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_runs_of_several_chunks() {
        let mut items: Vec<u64> = (0..10_000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 3001).collect();
        let mut sorter = Sorter { run_items: 2500 + 7, ..Sorter::default() };
        items.iter().for_each(|&item| sorter.push(item).unwrap());
        assert_eq!(sorter.runs.len(), 3);
        let mut sorted = sorter.sorted().unwrap();
        let merged: Vec<u64> = std::iter::from_fn(|| sorted.next().unwrap()).collect();
        items.sort();
        assert_eq!(merged, items);
    }
}
