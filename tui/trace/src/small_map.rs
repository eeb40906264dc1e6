//! A map from a process's thread or stream, for the loops that every event goes through.

use rustc_hash::FxHashMap;
use wire::ProcessId;

type Key = (ProcessId, u32);

const SLOTS: usize = 256;

/// Overlapping streams take turns at random, so a branch on "the same as last time" is mispredicted for most events.
/// Here nearly every key is found in the first place looked at.
pub(crate) struct SmallMap<V> {
    slots: Box<[Option<(Key, V)>; SLOTS]>,
    displaced: FxHashMap<Key, V>,
}

impl<V: Copy> Default for SmallMap<V> {
    fn default() -> Self {
        SmallMap { slots: Box::new([None; SLOTS]), displaced: FxHashMap::default() }
    }
}

/// A process's threads, and its streams, have numbers that lie close together.
#[inline]
fn slot_of((process, lane): Key) -> usize {
    lane.wrapping_add(process.0.wrapping_mul(37)) as usize % SLOTS
}

impl<V: Copy> SmallMap<V> {
    #[inline]
    pub fn get(&self, key: Key) -> Option<V> {
        match self.slots[slot_of(key)] {
            Some((known, value)) if known == key => Some(value),
            _ => self.displaced.get(&key).copied(),
        }
    }

    pub fn insert(&mut self, key: Key, value: V) {
        self.displaced.extend(self.slots[slot_of(key)].replace((key, value)));
    }
}

impl<V: Copy> FromIterator<(Key, V)> for SmallMap<V> {
    fn from_iter<I: IntoIterator<Item = (Key, V)>>(entries: I) -> Self {
        let mut map = SmallMap::default();
        entries.into_iter().for_each(|(key, value)| map.insert(key, value));
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_share_a_slot_are_all_kept() {
        let keys = || (0..4).flat_map(|process| (0..1000).map(move |lane| (ProcessId(process), lane)));
        let map: SmallMap<usize> = keys().zip(0..).collect();
        assert!(keys().zip(0..).all(|(key, value)| map.get(key) == Some(value)));
        assert_eq!(map.get((ProcessId(4), 0)), None);
    }
}
