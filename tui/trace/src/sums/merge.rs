//! Adds sums to sums.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use wire::measure::Tally;

/// A sum over some span of time, to which that of the next span can be added.
///
/// An implementation for a struct begins by destructuring `later` without `..`. A field that is
/// added and not merged is then an error, or an unused variable.
pub(crate) trait Merge: Default {
    /// Adds the sealed sum of later events. The result must be sealed before it is read.
    fn merge(&mut self, later: &Self);

    /// Finishes the work, such as sorting, that was put off while events or sums were being added.
    fn seal(&mut self) {}

    /// Makes a sum that will be kept as small as it can be. Call it once, after the last event.
    fn compact(&mut self) {
        self.seal();
    }
}

/// The sums of a track that has none.
impl Merge for () {
    fn merge(&mut self, _later: &Self) {}
}

impl Merge for u64 {
    fn merge(&mut self, later: &Self) {
        *self += later;
    }
}

impl Merge for Tally {
    fn merge(&mut self, later: &Self) {
        Tally::merge(self, later);
    }
}

impl<K: Copy + Eq + Hash, V: Merge> Merge for FxHashMap<K, V> {
    fn merge(&mut self, later: &Self) {
        for (&key, value) in later {
            self.entry(key).or_default().merge(value);
        }
    }

    fn seal(&mut self) {
        for value in self.values_mut() {
            value.seal();
        }
    }
}

impl<K: Copy + Ord, V: Merge> Merge for BTreeMap<K, V> {
    fn merge(&mut self, later: &Self) {
        for (&key, value) in later {
            self.entry(key).or_default().merge(value);
        }
    }

    fn seal(&mut self) {
        for value in self.values_mut() {
            value.seal();
        }
    }
}
