//! A map from a process's thread or stream, for the loops that every event goes through.

use rustc_hash::FxHashMap;
use wire::{ProcessId, StreamId, ThreadId};

const SLOTS: usize = 256;

/// A thread or a stream of a process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    process: ProcessId,
    lane: u32,
}

impl LaneKey {
    #[inline]
    pub fn thread(process: ProcessId, thread: ThreadId) -> Self {
        LaneKey {
            process,
            lane: thread.0,
        }
    }

    #[inline]
    pub fn stream(process: ProcessId, stream: StreamId) -> Self {
        LaneKey {
            process,
            lane: stream.0,
        }
    }

    /// A process's threads, and its streams, have numbers that lie close together, so they seldom
    /// share a slot.
    #[inline]
    fn slot(self) -> usize {
        self.lane.wrapping_add(self.process.0.wrapping_mul(37)) as usize % SLOTS
    }
}

/// A direct-mapped table from lanes to indices, with a hash map for the keys that collide.
///
/// Overlapping streams take turns at random, so a branch on "the same as last time" is mispredicted
/// for most events. Here nearly every key is found in the first place looked at.
pub(crate) struct SmallMap {
    slots: Box<[Option<(LaneKey, usize)>; SLOTS]>,
    displaced: FxHashMap<LaneKey, usize>,
}

impl Default for SmallMap {
    fn default() -> Self {
        SmallMap {
            slots: Box::new([None; SLOTS]),
            displaced: FxHashMap::default(),
        }
    }
}

impl SmallMap {
    #[inline]
    pub fn get(&self, key: LaneKey) -> Option<usize> {
        match self.slots[key.slot()] {
            Some((known, index)) if known == key => Some(index),
            _ => self.displaced.get(&key).copied(),
        }
    }

    pub fn insert(&mut self, key: LaneKey, index: usize) {
        if let Some((old_key, old_index)) = self.slots[key.slot()].replace((key, index)) {
            self.displaced.insert(old_key, old_index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(index: usize) -> LaneKey {
        LaneKey::thread(
            ProcessId(index as u32 / 1000),
            ThreadId(index as u32 % 1000),
        )
    }

    #[test]
    fn keys_that_share_a_slot_are_all_kept() {
        let mut map = SmallMap::default();
        for index in 0..4000 {
            map.insert(key(index), index);
        }
        assert!((0..4000).all(|index| map.get(key(index)) == Some(index)));
        assert_eq!(map.get(key(4000)), None);
    }
}
