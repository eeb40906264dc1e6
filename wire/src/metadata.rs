//! The records that stay true for the rest of a recording, which a reader needs whenever it joins.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{CounterId, DefinitionId, DeviceId, MetricId, ProcessId, Record, ThreadId, body, limits};

/// Records other than definitions that are kept, and the bytes that they may take.
const FACTS: (usize, usize) = (8192, 2 << 20);

/// Likewise for the sites of exact counters.
const SITES: (usize, usize) = (1 << 15, 8 << 20);

/// What a record is about. A later record with the same key replaces it. Keys sort in the order that readers want.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Header,
    Cut,
    Device(DeviceId),
    Process(ProcessId),
    Thread(ProcessId, ThreadId),
    Metric(MetricId),
    Definition(DefinitionId),
    Note(u32),
    Counter(CounterId),
    Counts(ProcessId, u32),
    ProcessEnd(ProcessId),
    Exit,
}

impl Key {
    pub fn of(record: &Record) -> Option<Key> {
        Some(match record {
            Record::Header(_) => Key::Header,
            Record::Cut(_) => Key::Cut,
            Record::Device(device) => Key::Device(device.id),
            Record::Process(process) => Key::Process(process.id),
            Record::Thread(thread) => Key::Thread(thread.process, thread.id),
            Record::Metric(metric) => Key::Metric(metric.id),
            Record::Name(name) => Key::Definition(name.id),
            Record::Shape(shape) => Key::Definition(shape.id),
            Record::Note(note) => Key::Note(note.id),
            Record::Counter(counter) => Key::Counter(counter.id),
            Record::Counts(counts) => Key::Counts(counts.process, counts.site),
            Record::ProcessEnd(end) => Key::ProcessEnd(end.process),
            Record::Exit(_) => Key::Exit,
            Record::Checkpoint(_) | Record::Hole(_) | Record::End(_) | Record::Trigger(_) => return None,
            Record::Totals(_) | Record::Outline(_) | Record::Output(_) => return None,
        })
    }
}

/// Keys in order of arrival, so that the oldest can go when there are too many.
#[derive(Clone, Default)]
struct Arrivals {
    keys: VecDeque<(Key, usize)>,
    bytes: usize,
}

impl Arrivals {
    fn push(&mut self, key: Key, bytes: usize) {
        self.keys.push_back((key, bytes));
        self.bytes += bytes;
    }

    fn pop_over(&mut self, (most_keys, most_bytes): (usize, usize)) -> Option<Key> {
        if self.keys.len() <= most_keys && self.bytes <= most_bytes {
            return None;
        }
        let (key, bytes) = self.keys.pop_front()?;
        self.bytes -= bytes;
        Some(key)
    }
}

/// The latest record on each subject, in bounded memory. Pushing [`records`](Self::records) into a new
/// [`Encoder`](crate::Encoder) lets it carry on a recording from here.
#[derive(Clone, Default)]
pub struct Metadata {
    records: BTreeMap<Key, Arc<Record>>,
    definitions: Arrivals,
    /// Threads, notes and ended processes. Live processes, devices and metrics are bounded by their writers.
    facts: Arrivals,
    sites: Arrivals,
    /// The count and bytes of definitions since [`Self::definitions_have_aged`] last said so.
    fresh: (usize, usize),
}

impl Metadata {
    /// Keeps `record` if it is metadata. Returns `false` if it was already there, unchanged.
    pub fn absorb(&mut self, record: &Record) -> bool {
        let Some(key) = Key::of(record) else { return true };
        if self.get(key) == Some(record) {
            return false;
        }
        if self.records.insert(key, Arc::new(record.clone())).is_none() {
            let bytes = body::size(record);
            match key {
                Key::Definition(_) => {
                    self.definitions.push(key, bytes);
                    self.fresh = (self.fresh.0 + 1, self.fresh.1 + bytes);
                }
                Key::Thread(..) | Key::Note(_) | Key::ProcessEnd(_) => self.facts.push(key, bytes),
                Key::Counts(..) => self.sites.push(key, bytes),
                _ => {}
            }
            self.forget_oldest();
        }
        true
    }

    fn forget_oldest(&mut self) {
        while let Some(key) = self.definitions.pop_over((limits::DEFINITIONS, limits::DEFINITION_BYTES)) {
            self.records.remove(&key);
        }
        while let Some(key) = self.sites.pop_over(SITES) {
            self.records.remove(&key);
        }
        while let Some(key) = self.facts.pop_over(FACTS) {
            self.records.remove(&key);
            if let Key::ProcessEnd(process) = key {
                self.records.remove(&Key::Process(process));
            }
        }
    }

    /// The header first, and each record after those that it refers to.
    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.values()
    }

    /// The processes that have not ended.
    pub fn live_processes(&self) -> impl Iterator<Item = &crate::record::Process<String>> {
        let all = self.records.range(Key::Process(ProcessId(0))..=Key::Process(ProcessId(u32::MAX)));
        all.filter_map(|(_, record)| match &**record {
            Record::Process(process) if self.get(Key::ProcessEnd(process.id)).is_none() => Some(process),
            _ => None,
        })
    }

    /// The name or shape with this id.
    pub fn definition(&self, id: DefinitionId) -> Option<&Record> {
        self.get(Key::Definition(id))
    }

    /// True once for every quarter of the table that has been replaced.
    pub(crate) fn definitions_have_aged(&mut self) -> bool {
        let aged = self.fresh.0 >= limits::DEFINITIONS / 4 || self.fresh.1 >= limits::DEFINITION_BYTES / 4;
        if aged {
            self.fresh = (0, 0);
        }
        aged
    }

    pub fn get(&self, key: Key) -> Option<&Record> {
        self.records.get(&key).map(Arc::as_ref)
    }

    /// The record at `key`, if a late reader needs it. `used` has the definitions that were used since their last turn.
    pub fn to_repeat(&self, key: Key, used: &mut FxHashMap<DefinitionId, bool>) -> Option<&Record> {
        let in_use = match key {
            Key::Definition(id) => used.get_mut(&id).is_some_and(std::mem::take),
            Key::Thread(process, _) => self.get(Key::ProcessEnd(process)).is_none(),
            _ => true,
        };
        self.get(key).filter(|_| in_use)
    }

    /// The first key after `key`, or the first of all.
    pub fn key_after(&self, key: Option<Key>) -> Option<Key> {
        let from = key.map_or(Bound::Unbounded, Bound::Excluded);
        self.records.range((from, Bound::Unbounded)).next().map(|(&key, _)| key)
    }
}
