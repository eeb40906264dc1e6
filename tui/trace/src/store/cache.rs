//! Keeps computed results, for as long as they are true and there is room.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use wire::DeviceId;
use wire::measure::Span;

/// A cache that drops the least recently used values once they take more bytes than its capacity.
struct ByteLru<K, V> {
    values: LruCache<K, Weighed<V>, FxBuildHasher>,
    bytes: usize,
    capacity: usize,
}

struct Weighed<V> {
    value: Arc<V>,
    bytes: usize,
}

impl<K: Eq + Hash, V> ByteLru<K, V> {
    pub fn new(capacity: usize) -> Self {
        ByteLru {
            values: LruCache::unbounded_with_hasher(FxBuildHasher),
            bytes: 0,
            capacity,
        }
    }

    pub fn clear(&mut self) {
        *self = ByteLru::new(self.capacity);
    }

    pub fn get(&mut self, key: K) -> Option<Arc<V>> {
        self.values.get(&key).map(|weighed| weighed.value.clone())
    }

    /// Adds a value that takes this many `bytes`. The newest value stays even if it is too large.
    pub fn insert(&mut self, key: K, value: Arc<V>, bytes: usize) {
        self.bytes += bytes;
        if let Some(replaced) = self.values.put(key, Weighed { value, bytes }) {
            self.bytes -= replaced.bytes;
        }
        while self.bytes > self.capacity
            && self.values.len() > 1
            && let Some((_, oldest)) = self.values.pop_lru()
        {
            self.bytes -= oldest.bytes;
        }
    }
}

/// One store's use of a [`ByteLru`] that the stores of several traces may share.
pub(crate) struct SharedLru<K, V> {
    values: Arc<Mutex<ByteLru<StoreKey<K>, V>>>,
    store: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct StoreKey<K> {
    store: u64,
    key: K,
}

impl<K: Eq + Hash, V> SharedLru<K, V> {
    pub fn new(capacity: usize) -> Self {
        SharedLru {
            values: Arc::new(Mutex::new(ByteLru::new(capacity))),
            store: 0,
        }
    }

    /// A cache that has the same room, and sees none of this one's values.
    pub fn for_another_store(&self) -> Self {
        static NEXT_STORE: AtomicU64 = AtomicU64::new(1);
        SharedLru {
            values: self.values.clone(),
            store: NEXT_STORE.fetch_add(1, Relaxed),
        }
    }

    pub fn clear(&self) {
        self.values.lock().clear();
    }

    pub fn get(&self, key: K) -> Option<Arc<V>> {
        let store = self.store;
        self.values.lock().get(StoreKey { store, key })
    }

    pub fn insert(&self, key: K, value: Arc<V>, bytes: usize) {
        let store = self.store;
        let mut values = self.values.lock();
        values.insert(StoreKey { store, key }, value, bytes);
    }
}

/// The assumptions under which a cached result is true.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Validity {
    /// The revision of the state that the result was computed from.
    pub revision: u64,
    /// The time from which nothing was looked at.
    pub reach: u64,
    /// The time from which the result takes a device to have no more work.
    pub quiet_from: u64,
    /// The devices that have such a time of their own. A gap is explained by the work that ends it,
    /// however late that is.
    pub devices: Vec<QuietDevice>,
}

/// The time from which a result takes one device to have no more work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct QuietDevice {
    pub device: DeviceId,
    pub from: u64,
}

impl Validity {
    fn quiet_from(&self, device: DeviceId) -> u64 {
        let own = self.devices.iter().find(|quiet| quiet.device == device);
        own.map_or(self.quiet_from, |quiet| quiet.from)
    }

    /// Adds the assumptions of the result for a later span.
    pub fn extend(&mut self, later: &Validity) {
        self.revision = self.revision.min(later.revision);
        self.reach = self.reach.max(later.reach);
        for quiet in &mut self.devices {
            quiet.from = quiet.from.min(later.quiet_from(quiet.device));
        }
    }
}

/// A revision, with the earliest time that it changed.
struct Change {
    revision: u64,
    from: u64,
}

/// What has changed in a trace, as far as that can void a cached result.
#[derive(Default)]
pub(crate) struct Changes {
    /// The changes, whose revisions and times both rise: a change hides earlier ones at later
    /// times.
    log: Vec<Change>,
    /// For each device, the latest start of its work in the blocks unpacked so far.
    pub last_starts: BTreeMap<DeviceId, u64>,
}

impl Changes {
    /// Notes that a revision changed the trace at the time `from` or later.
    pub fn note(&mut self, revision: u64, from: u64) {
        self.log
            .truncate(self.log.partition_point(|change| change.from < from));
        self.log.push(Change { revision, from });
    }

    /// The earliest time that the revisions after this one have changed.
    pub fn earliest_after(&self, revision: u64) -> Option<u64> {
        let first_newer = self
            .log
            .partition_point(|change| change.revision <= revision);
        self.log.get(first_newer).map(|change| change.from)
    }

    /// Whether a result with this validity is still true.
    pub fn allow(&self, validity: &Validity) -> bool {
        self.earliest_after(validity.revision)
            .is_none_or(|from| from >= validity.reach)
            && self
                .last_starts
                .iter()
                .all(|(&device, &last_start)| last_start < validity.quiet_from(device))
    }
}

/// Results for spans that do not overlap.
pub(crate) struct BySpan<V> {
    by_start: BTreeMap<u64, Spanned<V>>,
}

struct Spanned<V> {
    span: Span,
    value: Arc<V>,
}

impl<V> Default for BySpan<V> {
    fn default() -> Self {
        BySpan {
            by_start: BTreeMap::new(),
        }
    }
}

impl<V> BySpan<V> {
    pub fn get(&self, span: Span) -> Option<&Arc<V>> {
        self.by_start
            .get(&span.start)
            .filter(|kept| kept.span == span)
            .map(|kept| &kept.value)
    }

    /// The result for each of `spans`, which must be in order.
    pub fn get_all(&self, spans: &[Span]) -> impl Iterator<Item = Option<&Arc<V>>> {
        let first_start = spans.first().map_or(0, |first| first.start);
        let mut results = self
            .by_start
            .range(first_start..)
            .map(|(_, kept)| kept)
            .peekable();
        spans.iter().map(move |span| {
            while results
                .next_if(|kept| kept.span.start < span.start)
                .is_some()
            {}
            results
                .next_if(|kept| kept.span == *span)
                .map(|kept| &kept.value)
        })
    }

    /// Returns the result that this one replaces. A span that was halved leaves its place to its
    /// first half.
    pub fn insert(&mut self, span: Span, value: Arc<V>) -> Option<Arc<V>> {
        self.by_start
            .insert(span.start, Spanned { span, value })
            .map(|old| old.value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Arc<V>> {
        self.by_start.values_mut().map(|kept| &mut kept.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_go_until_the_rest_fit() {
        let mut cache = ByteLru::new(100);
        cache.insert('a', Arc::new(()), 40);
        cache.insert('b', Arc::new(()), 40);
        cache.insert('b', Arc::new(()), 50);
        assert!(cache.get('a').is_some());

        cache.insert('c', Arc::new(()), 40);
        assert!(cache.get('b').is_none());
        assert!(cache.get('a').is_some());

        cache.insert('d', Arc::new(()), 500);
        assert!(cache.get('d').is_some());
        assert_eq!(cache.bytes, 500);
    }
}
