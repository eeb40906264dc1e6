//! A hash table for what a program registers with NVTX, and may go on using in a forked child.
//!
//! It has no lock, which a fork or a signal handler could find held, and nothing is ever taken out
//! of it.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, Hash};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::FxBuildHasher;

/// A table of up to `SLOTS` values that live for ever, with linear probing.
pub struct InsertOnlyTable<T, const SLOTS: usize>([AtomicPtr<T>; SLOTS]);

impl<T: Sync, const SLOTS: usize> InsertOnlyTable<T, SLOTS> {
    /// Makes an empty table. It is all zeros, so as a static it takes no space in the file, and no
    /// memory until it is used.
    pub const fn new() -> Self {
        InsertOnlyTable([const { AtomicPtr::new(null_mut()) }; SLOTS])
    }

    /// Adds a value, and says whether a slot was free.
    pub fn insert(&self, key: impl Hash, value: &'static T) -> bool {
        let value = std::ptr::from_ref(value).cast_mut();
        self.slots_for(key).any(|slot| {
            slot.compare_exchange(null_mut(), value, Release, Relaxed)
                .is_ok()
        })
    }

    /// Finds a value that was inserted under `key`. Keys are not kept, so `is_wanted` is also asked
    /// about values that were inserted under other keys.
    pub fn find(&self, key: impl Hash, is_wanted: impl Fn(&T) -> bool) -> Option<&'static T> {
        // SAFETY: a slot is null, or holds a reference that lives for ever.
        let mut values = self
            .slots_for(key)
            .map_while(|slot| unsafe { slot.load(Acquire).as_ref() });
        values.find(|value| is_wanted(value))
    }

    /// All slots, in the order in which they are tried for `key`.
    fn slots_for(&self, key: impl Hash) -> impl Iterator<Item = &AtomicPtr<T>> {
        let (before, from) = self
            .0
            .split_at(FxBuildHasher.hash_one(key) as usize % SLOTS);
        from.iter().chain(before)
    }
}
