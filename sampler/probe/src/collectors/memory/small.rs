//! Spares the program the stacks of small tensors that come and go all the time.
//!
//! A loop that is bound by its launches makes one for each of them, and their stacks would be most of
//! what the hook costs. They are counted under one owner for as long as they hold next to nothing.
//! Sizes are judged in classes, one for each power of two. The hook guesses from what it can count
//! itself. The books know better but later, and bar a class for good once it holds too much.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::hook::{Action, Report};

const MAX_BYTES: u64 = 1 << 20;
const CLASSES: usize = MAX_BYTES.ilog2() as usize + 1;

/// How many blocks of a class are freed before any is spared.
const MIN_RELEASES: u16 = 1000;

/// The most blocks that the spared tensors of a class may have, and the part of all tensors' bytes.
const MAX_BLOCKS: u64 = 64;
const MAX_PART: u64 = 128;

/// A set of classes, with a bit for each.
pub type Classes = u32;

fn class_of(bytes: u64) -> Option<usize> {
    (1..=MAX_BYTES)
        .contains(&bytes)
        .then(|| bytes.ilog2() as usize)
}

/// The hook's part. Threads may overwrite each other's counts, which only makes a guess worse.
#[derive(Default)]
pub struct SmallSizes {
    classes: [Counts; CLASSES],
}

#[derive(Default)]
struct Counts {
    releases: AtomicU16,
    /// The blocks that were spared, less those of the class that have been freed since.
    spared: AtomicU16,
}

impl SmallSizes {
    pub fn reset(&self) {
        for counts in &self.classes {
            counts.releases.store(0, Relaxed);
            counts.spared.store(0, Relaxed);
        }
    }

    /// Counts a request, and says whether it needs neither a stack nor an exact time.
    #[inline]
    pub fn spares(&self, report: &Report, barred: Classes) -> bool {
        let Some(class) = class_of(report.bytes).filter(|class| barred >> class & 1 == 0) else {
            return false;
        };
        let counts = &self.classes[class];
        let releases = counts.releases.load(Relaxed);
        let spared = counts.spared.load(Relaxed);
        // With half of each limit, a guess that is a little off does not get the class barred.
        let blocks = 2 * (u64::from(spared) + 1);
        let is_spared = releases >= MIN_RELEASES
            && is_negligible(blocks, blocks * report.bytes, report.allocated_bytes);
        match report.action {
            Action::Allocate => counts.spared.store(spared + u16::from(is_spared), Relaxed),
            Action::Free => {
                counts.releases.store(releases.saturating_add(1), Relaxed);
                counts.spared.store(spared.saturating_sub(1), Relaxed);
            }
            Action::Refuse => return false,
        }
        is_spared
    }
}

fn is_negligible(blocks: u64, bytes: u64, allocated_bytes: u64) -> bool {
    blocks <= MAX_BLOCKS && bytes <= allocated_bytes / MAX_PART
}

/// The books' part: what the spared tensors of one GPU really hold.
#[derive(Default)]
pub struct SparedTensors {
    held: [Held; CLASSES],
    pub barred: Classes,
}

#[derive(Clone, Copy, Default)]
struct Held {
    blocks: u64,
    bytes: u64,
}

impl SparedTensors {
    #[inline]
    pub fn add(&mut self, report: &Report) {
        let Some(class) = class_of(report.bytes) else {
            return;
        };
        let held = &mut self.held[class];
        held.blocks += 1;
        held.bytes += report.bytes;
        if !is_negligible(held.blocks, held.bytes, report.allocated_bytes) {
            self.barred |= 1 << class;
        }
    }

    #[inline]
    pub fn remove(&mut self, bytes: u64) {
        if let Some(class) = class_of(bytes) {
            self.held[class].blocks -= 1;
            self.held[class].bytes -= bytes;
        }
    }
}
