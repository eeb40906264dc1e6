//! Copies of scattered parts of a process's memory, which the kernel makes so that nothing faults.
//!
//! A system call costs as much as several further ranges in it. So a snapshot remembers which blocks
//! were read from it, and is next taken of all of them in one call.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::memory::{Memory, WORD};
use crate::system::copy_memory;

/// The bytes in a block. A block never spans two pages.
const BLOCK: usize = 512;
const BLOCK_WORDS: usize = BLOCK / WORD;
/// Reads fail once a snapshot has this many blocks, which take 4 MiB for each copy.
const MAX_BLOCKS: usize = 8192;
/// A block is left out when this many snapshots in a row have not needed it.
const MAX_IDLE: u8 = 16;

pub struct Snapshot {
    pid: u32,
    blocks: FxHashMap<usize, Block>,
    words: Vec<usize>,
    /// How far a block's second copy lies behind its first, in words.
    copy_length: usize,
    /// Whether blocks are copied from the highest address down.
    is_descending: bool,
    /// Whether a block had to be fetched after the snapshot was taken.
    has_missed: bool,
}

struct Block {
    /// Where in `words` its first copy is.
    start: usize,
    /// How many snapshots ago it was last read.
    idle: u8,
}

impl Snapshot {
    pub fn new(pid: u32) -> Snapshot {
        Snapshot {
            pid,
            blocks: FxHashMap::default(),
            words: Vec::new(),
            copy_length: 0,
            is_descending: false,
            has_missed: false,
        }
    }

    /// Copies the blocks that were lately needed, `copies` times in a row.
    pub fn retake(&mut self, copies: usize) {
        self.blocks.retain(|_, block| {
            block.idle += 1;
            block.idle <= MAX_IDLE
        });
        self.fill(copies);
    }

    /// Like [`retake`](Self::retake), in the opposite order of blocks.
    pub fn retake_backwards(&mut self, copies: usize) {
        self.is_descending = true;
        self.retake(copies);
        self.is_descending = false;
    }

    /// Copies just the blocks that hold `ranges`.
    pub fn take(&mut self, ranges: &mut dyn Iterator<Item = Range<usize>>) {
        self.blocks.clear();
        let blocks = ranges.flat_map(|range| range.start / BLOCK..range.end.div_ceil(BLOCK));
        for number in blocks.take(MAX_BLOCKS) {
            self.blocks
                .insert(number * BLOCK, Block { start: 0, idle: 0 });
        }
        self.fill(1);
    }

    fn fill(&mut self, copies: usize) {
        let mut addresses: Vec<usize> = self.blocks.keys().copied().collect();
        addresses.sort_unstable();
        if self.is_descending {
            addresses.reverse();
        }
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for (index, &address) in addresses.iter().enumerate() {
            if let Some(block) = self.blocks.get_mut(&address) {
                block.start = index * BLOCK_WORDS;
            }
            let end = address.saturating_add(BLOCK);
            match ranges.last_mut() {
                Some(range) if range.end == address => range.end = end,
                _ => ranges.push(address..end),
            }
        }
        let ranges_in_copy = ranges.len();
        for _ in 1..copies {
            ranges.extend_from_within(..ranges_in_copy);
        }
        self.copy_length = addresses.len() * BLOCK_WORDS;
        self.words.resize(copies * self.copy_length, 0);
        self.words.shrink_to(4 * self.words.len());
        self.has_missed = false;
        if !copy_memory(self.pid, &ranges, &mut self.words) {
            // Some block is no longer mapped. Those that are still needed come back one by one.
            self.blocks.clear();
        }
    }

    /// Whether all that was read from it so far was copied at the time that it was taken.
    pub fn is_whole(&self) -> bool {
        !self.has_missed
    }

    /// One of the copies, counted from 0. A block that it lacks is fetched when it is read.
    pub fn view(&mut self, copy: usize) -> View<'_> {
        View {
            snapshot: self,
            copy,
        }
    }

    fn fetch(&mut self, address: usize) -> Option<usize> {
        self.has_missed = true;
        if self.blocks.len() >= MAX_BLOCKS {
            return None;
        }
        let range = address..address.checked_add(BLOCK)?;
        let mut words = [0; BLOCK_WORDS];
        if !copy_memory(self.pid, &[range], &mut words) {
            return None;
        }
        let start = self.words.len();
        self.words.extend(words);
        self.blocks.insert(address, Block { start, idle: 0 });
        Some(start)
    }
}

pub struct View<'a> {
    snapshot: &'a mut Snapshot,
    copy: usize,
}

impl Memory for View<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        let snapshot = &mut *self.snapshot;
        let within = address % BLOCK;
        let mut start = match snapshot.blocks.get_mut(&(address - within)) {
            Some(block) => {
                block.idle = 0;
                block.start
            }
            None => snapshot.fetch(address - within)?,
        };
        // A block that was fetched later has only one copy.
        if start < snapshot.copy_length {
            start += self.copy * snapshot.copy_length;
        }
        snapshot.words.get(start + within / WORD).copied()
    }
}
