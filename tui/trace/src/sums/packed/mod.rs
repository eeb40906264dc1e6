//! A map for sums that can have about as many keys as there are events: by launch shape, or by
//! range name.
//!
//! Such sums are mostly of one or two events, and as structs they would take hundreds of bytes
//! each. So only the keys that are being added to are kept in a hash table. The rest are packed
//! into sorted runs of varints. Adding one map to another shares its runs, and the values that
//! several runs have for a key are added up as they are read.

mod run;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use hashbrown::HashTable;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use wire::measure::Tally;

pub(crate) use run::Words;
use run::{Run, RunWriter};

use super::merge::Merge;
use crate::ids::NameId;

const FIRST_KEY: Words = [0; 6];
const LAST_KEY: Words = [u32::MAX; 6];

/// Runs are joined this many pages at a time, and those are freed before the next.
const MERGED_PAGES: usize = 1024;

/// The key of a [`PackedMap`].
pub(crate) trait Key: Copy + Eq + Hash {
    /// The key as numbers. Those that change least often should come first, because repeated ones
    /// take no room.
    fn to_words(self) -> Words;

    /// The reverse of [`to_words`](Self::to_words).
    fn from_words(words: Words) -> Self;
}

/// The value of a [`PackedMap`].
pub(crate) trait Value: Merge {
    /// How many values a map keeps unpacked. Together they should take a few megabytes.
    const MAX_UNPACKED: usize;

    /// Appends the sealed value to `out`.
    fn pack(&self, out: &mut Vec<u8>);

    /// The value of which `bytes` are the whole.
    fn unpack(bytes: &[u8]) -> Self;
}

/// Appends `value` with its numbers as varints.
#[inline]
pub(crate) fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("a vector accepts every write");
}

/// Takes what [`write`] wrote off the front of `bytes`.
#[inline]
pub(crate) fn read<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let (value, rest) =
        postcard::take_from_bytes(bytes).expect("values are read as they were written");
    *bytes = rest;
    value
}

/// Sums by key. Call [`flush`](Self::flush) or [`compact`](Self::compact) between adding and
/// reading.
#[derive(Clone)]
pub(crate) struct PackedMap<K, V> {
    /// The packed entries, earliest run first.
    runs: Vec<Arc<Run>>,
    /// The entries that were added after the last run.
    unpacked: HashTable<(K, V)>,
}

impl<K, V> Default for PackedMap<K, V> {
    fn default() -> Self {
        PackedMap {
            runs: Vec::new(),
            unpacked: HashTable::new(),
        }
    }
}

/// A map is saved as its runs, so it must have been flushed.
impl<K, V> Serialize for PackedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !self.unpacked.is_empty() {
            return Err(ser::Error::custom("a map is saved before it is flushed"));
        }
        serializer.collect_seq(self.runs.iter().map(Arc::as_ref))
    }
}

impl<'a, K, V> Deserialize<'a> for PackedMap<K, V> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let runs = Vec::<Run>::deserialize(deserializer)?;
        Ok(PackedMap {
            runs: runs.into_iter().map(Arc::new).collect(),
            unpacked: HashTable::new(),
        })
    }
}

impl<K: Key, V: Value> PackedMap<K, V> {
    /// The sum to which an event with this key is added. It may hold only some of the earlier ones.
    #[inline]
    pub fn entry(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        if self.unpacked.len() >= V::MAX_UNPACKED {
            self.pack_unpacked();
        }
        // Nearly every event finds its key, and this is quicker than making ready to insert it.
        let hash = FxBuildHasher.hash_one(key);
        let entry = match self.unpacked.find_entry(hash, |(other, _)| *other == key) {
            Ok(entry) => entry,
            Err(absent) => absent
                .into_table()
                .insert_unique(hash, (key, new()), |(key, _)| FxBuildHasher.hash_one(key)),
        };
        &mut entry.into_mut().1
    }

    /// Adds the sums of later events.
    pub fn merge(&mut self, later: &Self) {
        if !later.runs.is_empty() {
            self.pack_unpacked();
            self.runs.extend_from_slice(&later.runs);
        }
        for (key, value) in &later.unpacked {
            self.entry(*key, V::default).merge(value);
        }
    }

    /// Packs all that has been added, so that it can be read.
    pub fn flush(&mut self) {
        self.pack_unpacked();
        self.unpacked = HashTable::new();
    }

    /// Like [`flush`](Self::flush), and also joins the runs, which makes the map as small as it can
    /// be.
    pub fn compact(&mut self) {
        self.flush();
        if self.runs.len() <= 1 {
            return;
        }
        let page_keys = self.runs.iter().map(|run| run.page_keys()).kmerge();
        let borders: Vec<Words> = page_keys.step_by(MERGED_PAGES).collect();
        let mut joined = RunWriter::default();
        for (index, &border) in borders.iter().enumerate() {
            for run in self.runs.iter_mut().filter_map(Arc::get_mut) {
                run.discard_before(border);
            }
            self.join_entries(border, borders.get(index + 1), &mut joined);
        }
        self.runs = vec![Arc::new(joined.finish())];
    }

    /// Adds one entry to `joined` for each key from `first` up to `end`, or up to the last.
    fn join_entries(&self, first: Words, end: Option<&Words>, joined: &mut RunWriter) {
        let entries = self
            .entries(first, LAST_KEY)
            .take_while(|(key, _)| end.is_none_or(|end| key < end));
        let mut entries = entries.peekable();
        let mut packed = Vec::new();
        while let Some((key, value)) = entries.next() {
            let mut others = entries
                .peeking_take_while(|(other, _)| *other == key)
                .map(|(_, value)| value)
                .peekable();
            if others.peek().is_none() {
                joined.push(key, value);
            } else {
                packed.clear();
                sum::<V>(value, others).pack(&mut packed);
                joined.push(key, &packed);
            }
        }
    }

    #[cold]
    fn pack_unpacked(&mut self) {
        if self.unpacked.is_empty() {
            return;
        }
        let mut entries: Vec<(Words, &mut V)> = self
            .unpacked
            .iter_mut()
            .map(|(key, value)| (key.to_words(), value))
            .collect();
        entries.sort_unstable_by_key(|&(key, _)| key);
        let mut run = RunWriter::default();
        let mut packed = Vec::new();
        for (key, value) in entries {
            packed.clear();
            value.seal();
            value.pack(&mut packed);
            run.push(key, &packed);
        }
        self.runs.push(Arc::new(run.finish()));
        self.unpacked.clear();
    }

    /// The entries of all runs from `first` to `last`, in order of key and then of run.
    fn entries(&self, first: Words, last: Words) -> impl Iterator<Item = (Words, &[u8])> {
        debug_assert!(
            self.unpacked.is_empty(),
            "the map is read before it is flushed"
        );
        let runs = self.runs.iter().enumerate();
        let numbered = runs.map(move |(number, run)| {
            run.range(first, last)
                .map(move |(key, value)| NumberedEntry {
                    key,
                    run: number,
                    value,
                })
        });
        numbered
            .kmerge_by(NumberedEntry::is_before)
            .map(|entry| (entry.key, entry.value))
    }

    /// Each key from `first` to `last` with its sum, in order of their words.
    pub fn range(&self, first: Words, last: Words) -> impl Iterator<Item = (K, V)> {
        let mut entries = self.entries(first, last).peekable();
        std::iter::from_fn(move || {
            let (key, first) = entries.next()?;
            let others = entries
                .peeking_take_while(|(other, _)| *other == key)
                .map(|(_, value)| value);
            Some((K::from_words(key), sum(first, others)))
        })
    }

    /// Each key with its sum, in order of their words.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)> {
        self.range(FIRST_KEY, LAST_KEY)
    }

    /// Each key, in order of their words. No value is unpacked.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.entries(FIRST_KEY, LAST_KEY)
            .map(|(key, _)| key)
            .dedup()
            .map(K::from_words)
    }

    /// Moves each sum to the key that `change` gives, or drops it if that is `None`.
    pub fn rekey(&mut self, change: impl Fn(K) -> Option<K>) {
        if self.keys().all(|key| change(key) == Some(key)) {
            return;
        }
        for (key, value) in std::mem::take(self).iter() {
            if let Some(key) = change(key) {
                self.entry(key, V::default).merge(&value);
            }
        }
        self.flush();
    }

    /// The memory that its runs hold.
    pub fn bytes(&self) -> usize {
        self.runs.iter().map(|run| run.bytes()).sum()
    }
}

/// An entry with the index of its run, by which the values of one key stay in order of time.
struct NumberedEntry<'a> {
    key: Words,
    run: usize,
    value: &'a [u8],
}

impl NumberedEntry<'_> {
    #[inline]
    fn is_before(&self, other: &Self) -> bool {
        (&self.key, self.run) < (&other.key, other.run)
    }
}

/// Unpacks values, and adds them up.
fn sum<'a, V: Value>(first: &[u8], others: impl Iterator<Item = &'a [u8]>) -> V {
    let mut sum = V::unpack(first);
    for other in others {
        sum.merge(&V::unpack(other));
    }
    sum.seal();
    sum
}

/// A name that may be missing, as a word of a key.
#[inline]
pub(crate) fn name_to_word(name: Option<NameId>) -> u32 {
    name.map_or(0, |name| name.0 + 1)
}

/// The reverse of [`name_to_word`].
pub(crate) fn name_from_word(word: u32) -> Option<NameId> {
    word.checked_sub(1).map(NameId)
}

impl Key for Option<NameId> {
    fn to_words(self) -> Words {
        [0, 0, 0, 0, 0, name_to_word(self)]
    }

    fn from_words([.., name]: Words) -> Self {
        name_from_word(name)
    }
}

impl Value for u64 {
    const MAX_UNPACKED: usize = 50_000;

    fn pack(&self, out: &mut Vec<u8>) {
        write(out, self);
    }

    fn unpack(mut bytes: &[u8]) -> Self {
        read(&mut bytes)
    }
}

impl Value for Tally {
    const MAX_UNPACKED: usize = 25_000;

    fn pack(&self, out: &mut Vec<u8>) {
        write(out, &[self.count, self.total_ns, self.min_ns, self.max_ns]);
    }

    fn unpack(mut bytes: &[u8]) -> Self {
        let [count, total_ns, min_ns, max_ns] = read(&mut bytes);
        Tally {
            count,
            total_ns,
            min_ns,
            max_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    impl Key for Words {
        fn to_words(self) -> Words {
            self
        }

        fn from_words(words: Words) -> Self {
            words
        }
    }

    /// Keys that recur out of order, and differ in every position.
    fn key(event: u32) -> Words {
        let number = event.wrapping_mul(2_654_435_761) % 400_000;
        [
            number % 2,
            number % 3,
            if number.is_multiple_of(7) {
                u32::MAX
            } else {
                0
            },
            number % 2,
            number / 100,
            number % 100,
        ]
    }

    #[test]
    fn sums_equal_those_of_a_plain_map_however_they_are_packed() {
        let mut expected = BTreeMap::<Words, u64>::new();
        let mut map = PackedMap::<Words, u64>::default();
        for part in 0..3 {
            let mut later = PackedMap::<Words, u64>::default();
            for event in part * 400_000..(part + 1) * 400_000 {
                *expected.entry(key(event)).or_default() += u64::from(event);
                *later.entry(key(event), u64::default) += u64::from(event);
            }
            map.merge(&later);
        }
        map.flush();
        assert!(map.runs.len() > 3);
        for _ in 0..2 {
            assert!(map.iter().eq(expected.clone()));
            assert!(map.keys().eq(expected.keys().copied()));
            for first in (0..500).map(key).chain([[0; 6], [9; 6]]) {
                let last = [first[0], first[1], first[2], first[3], first[4] + 1, 50];
                assert!(
                    map.range(first, last)
                        .eq(expected.range(first..=last).map(|(&key, &sum)| (key, sum)))
                );
            }
            map.compact();
        }
        assert_eq!(map.runs.len(), 1);
    }
}
