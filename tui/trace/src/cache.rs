//! Keeps what was worked out, for as long as it is true and there is room.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::DeviceId;
use wire::measure::Span;

/// Drops the least recently used values once they weigh more than its capacity.
pub(crate) struct Lru<K, V> {
    entries: FxHashMap<K, (Arc<V>, usize, u64)>,
    bytes: usize,
    capacity: usize,
    clock: u64,
}

impl<K: Copy + Eq + Hash, V> Lru<K, V> {
    pub fn new(capacity: usize) -> Self {
        Lru { entries: FxHashMap::default(), bytes: 0, capacity, clock: 0 }
    }

    pub fn clear(&mut self) {
        *self = Lru::new(self.capacity);
    }

    pub fn get(&mut self, key: K) -> Option<Arc<V>> {
        self.clock += 1;
        let (value, _, used) = self.entries.get_mut(&key)?;
        *used = self.clock;
        Some(value.clone())
    }

    pub fn insert(&mut self, key: K, value: Arc<V>, bytes: usize) {
        self.clock += 1;
        self.bytes += bytes;
        self.bytes -= self.entries.insert(key, (value, bytes, self.clock)).map_or(0, |(_, bytes, _)| bytes);
        if self.bytes <= self.capacity {
            return;
        }
        // An eighth goes at a time, so that sorting is rare even when values are small.
        let mut by_age: Vec<(u64, K)> = self.entries.iter().map(|(&key, &(_, _, used))| (used, key)).collect();
        by_age.sort_unstable_by_key(|&(used, _)| used);
        for (_, oldest) in by_age {
            if self.bytes <= self.capacity / 8 * 7 || oldest == key {
                break;
            }
            self.bytes -= self.entries.remove(&oldest).map_or(0, |(_, bytes, _)| bytes);
        }
    }
}

/// What a result rests on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Basis {
    pub revision: u64,
    /// Nothing from this time on was looked at.
    pub reach: u64,
    /// It takes a device to have no more work from this time on...
    pub quiet_from: u64,
    /// ...or, for these devices, from their own. A gap is explained by the work that ends it, however late.
    pub devices: Vec<(DeviceId, u64)>,
}

impl Basis {
    fn quiet_from(&self, device: DeviceId) -> u64 {
        self.devices.iter().find(|&&(id, _)| id == device).map_or(self.quiet_from, |&(_, from)| from)
    }

    /// Becomes the basis of itself together with a later span's result.
    pub fn extend(&mut self, later: &Basis) {
        (self.revision, self.reach) = (self.revision.min(later.revision), self.reach.max(later.reach));
        for (device, from) in &mut self.devices {
            *from = later.quiet_from(*device).min(*from);
        }
    }
}

/// Tells whether a result still holds.
#[derive(Default)]
pub(crate) struct Changes {
    /// Revisions with the earliest time that each changed. Both rise: a change hides earlier ones at later times.
    log: Vec<(u64, u64)>,
    /// For each device, the latest start of its work in the blocks unpacked so far.
    pub last_starts: BTreeMap<DeviceId, u64>,
}

impl Changes {
    pub fn note(&mut self, revision: u64, from: u64) {
        self.log.truncate(self.log.partition_point(|&(_, time)| time < from));
        self.log.push((revision, from));
    }

    pub fn hold(&self, basis: &Basis) -> bool {
        let since = self.log.get(self.log.partition_point(|&(revision, _)| revision <= basis.revision));
        since.is_none_or(|&(_, from)| from >= basis.reach)
            && self.last_starts.iter().all(|(&device, &last)| last < basis.quiet_from(device))
    }
}

/// Results for spans that do not overlap.
pub(crate) struct BySpan<V> {
    values: BTreeMap<u64, (Span, Arc<V>)>,
}

impl<V> Default for BySpan<V> {
    fn default() -> Self {
        BySpan { values: BTreeMap::new() }
    }
}

impl<V> BySpan<V> {
    pub fn get(&self, span: Span) -> Option<&Arc<V>> {
        self.values.get(&span.start).filter(|(kept, _)| *kept == span).map(|(_, value)| value)
    }

    /// `spans` are in order.
    pub fn get_all(&self, spans: &[Span]) -> impl Iterator<Item = Option<&Arc<V>>> {
        let mut kept = self.values.range(spans.first().map_or(0, |first| first.start)..).map(|(_, it)| it).peekable();
        spans.iter().map(move |span| {
            while kept.next_if(|(earlier, _)| earlier.start < span.start).is_some() {}
            kept.next_if(|(same, _)| same == span).map(|(_, value)| value)
        })
    }

    /// A span that was halved leaves its place to its first half.
    pub fn insert(&mut self, span: Span, value: Arc<V>) -> Option<Arc<V>> {
        self.values.insert(span.start, (span, value)).map(|(_, old)| old)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Arc<V>> {
        self.values.values_mut().map(|(_, value)| value)
    }
}
