//! The records that stay true for the rest of a recording, which a reader needs whenever it joins.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    CounterId, DefinitionId, DeviceId, MetricId, ProcessId, Record, ThreadId, body, limits,
};

/// A number of records and the bytes that they take.
#[derive(Clone, Copy, Default)]
struct Size {
    records: usize,
    bytes: usize,
}

/// The most names and shapes that are kept.
const MAX_DEFINITIONS: Size = Size {
    records: limits::DEFINITIONS,
    bytes: limits::DEFINITION_BYTES,
};

/// The most threads, notes and ended processes that are kept.
const MAX_FACTS: Size = Size {
    records: 8192,
    bytes: 2 << 20,
};

/// The most sites of exact counters that are kept.
const MAX_SITES: Size = Size {
    records: 1 << 15,
    bytes: 8 << 20,
};

/// The most kernels whose stalls are kept.
const MAX_SAMPLED_KERNELS: Size = Size {
    records: 4096,
    bytes: 8 << 20,
};

/// The most tables of memory that are kept, by the size that each first had.
const MAX_TABLES: Size = Size {
    records: 1024,
    bytes: 2 << 20,
};

/// What a record is about. A later record with the same key replaces it. Keys sort in the order
/// that readers want.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MetadataKey {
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
    Stalls(ProcessId, u64),
    Holdings(ProcessId, DeviceId),
    /// The table of the latest request for memory that failed.
    Refusal(ProcessId, DeviceId),
    ProcessEnd(ProcessId),
    Exit,
}

impl MetadataKey {
    /// The key of a record, or `None` if the record is not metadata.
    pub fn of(record: &Record) -> Option<MetadataKey> {
        Some(match record {
            Record::Header(_) => MetadataKey::Header,
            Record::Cut(_) => MetadataKey::Cut,
            Record::Device(device) => MetadataKey::Device(device.id),
            Record::Process(process) => MetadataKey::Process(process.id),
            Record::Thread(thread) => MetadataKey::Thread(thread.process, thread.id),
            Record::Metric(metric) => MetadataKey::Metric(metric.id),
            Record::Name(name) => MetadataKey::Definition(name.id),
            Record::Shape(shape) => MetadataKey::Definition(shape.id),
            Record::Stack(stack) => MetadataKey::Definition(stack.id),
            Record::Note(note) => MetadataKey::Note(note.id),
            Record::Counter(counter) => MetadataKey::Counter(counter.id),
            Record::Counts(counts) => MetadataKey::Counts(counts.process, counts.site),
            Record::Stalls(stalls) => MetadataKey::Stalls(stalls.process, stalls.kernel),
            Record::Holdings(table) if table.refusal.is_some() => {
                MetadataKey::Refusal(table.process, table.device)
            }
            Record::Holdings(table) => MetadataKey::Holdings(table.process, table.device),
            Record::ProcessEnd(end) => MetadataKey::ProcessEnd(end.process),
            Record::Exit(_) => MetadataKey::Exit,
            Record::Checkpoint(_) | Record::Hole(_) | Record::End(_) | Record::Trigger(_) => {
                return None;
            }
            Record::Totals(_) | Record::Outline(_) | Record::Output(_) => return None,
        })
    }
}

/// Keys in order of arrival, so that the oldest can go when there are too many.
#[derive(Clone, Default)]
struct Arrivals {
    keys: VecDeque<Arrival>,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct Arrival {
    key: MetadataKey,
    bytes: usize,
}

impl Arrivals {
    fn push(&mut self, key: MetadataKey, bytes: usize) {
        self.keys.push_back(Arrival { key, bytes });
        self.bytes += bytes;
    }

    /// Takes out the oldest key if there are more than `max`.
    fn pop_over(&mut self, max: Size) -> Option<MetadataKey> {
        if self.keys.len() <= max.records && self.bytes <= max.bytes {
            return None;
        }
        let Arrival { key, bytes } = self.keys.pop_front()?;
        self.bytes -= bytes;
        Some(key)
    }
}

/// The latest record on each subject, in bounded memory. Pushing [`records`](Self::records) into a
/// new [`Encoder`](crate::Encoder) lets it carry on a recording from here.
#[derive(Clone, Default)]
pub struct Metadata {
    records: BTreeMap<MetadataKey, Arc<Record>>,
    definitions: Arrivals,
    /// Threads, notes and ended processes. Live processes, devices and metrics are bounded by their
    /// writers.
    facts: Arrivals,
    sites: Arrivals,
    sampled_kernels: Arrivals,
    tables: Arrivals,
    /// The definitions that have come since [`Self::definitions_have_aged`] was last true.
    new_definitions: Size,
}

impl Metadata {
    /// Keeps `record` if it is metadata. Returns `false` if it was already there, unchanged.
    pub fn absorb(&mut self, record: &Record) -> bool {
        let Some(key) = MetadataKey::of(record) else {
            return true;
        };
        if self.get(key) == Some(record) {
            return false;
        }
        let replaced = self.records.insert(key, Arc::new(record.clone()));
        if replaced.is_none() {
            let bytes = body::size(record);
            match key {
                MetadataKey::Definition(_) => {
                    self.definitions.push(key, bytes);
                    self.new_definitions.records += 1;
                    self.new_definitions.bytes += bytes;
                }
                MetadataKey::Thread(..) | MetadataKey::Note(_) | MetadataKey::ProcessEnd(_) => {
                    self.facts.push(key, bytes)
                }
                MetadataKey::Counts(..) => self.sites.push(key, bytes),
                MetadataKey::Stalls(ProcessId::NODE, _) => {}
                MetadataKey::Stalls(..) => self.sampled_kernels.push(key, bytes),
                MetadataKey::Holdings(..) | MetadataKey::Refusal(..) => {
                    self.tables.push(key, bytes)
                }
                MetadataKey::Header
                | MetadataKey::Cut
                | MetadataKey::Device(_)
                | MetadataKey::Process(_)
                | MetadataKey::Metric(_)
                | MetadataKey::Counter(_)
                | MetadataKey::Exit => {}
            }
            self.forget_oldest();
        }
        true
    }

    fn forget_oldest(&mut self) {
        while let Some(key) = self.definitions.pop_over(MAX_DEFINITIONS) {
            self.records.remove(&key);
        }
        while let Some(key) = self.sites.pop_over(MAX_SITES) {
            self.records.remove(&key);
        }
        while let Some(key) = self.sampled_kernels.pop_over(MAX_SAMPLED_KERNELS) {
            self.records.remove(&key);
        }
        while let Some(key) = self.tables.pop_over(MAX_TABLES) {
            self.records.remove(&key);
        }
        while let Some(key) = self.facts.pop_over(MAX_FACTS) {
            self.records.remove(&key);
            if let MetadataKey::ProcessEnd(process) = key {
                self.records.remove(&MetadataKey::Process(process));
            }
        }
    }

    /// All records: the header first, and each record after those that it refers to.
    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.values()
    }

    /// The processes that have not ended.
    pub fn live_processes(&self) -> impl Iterator<Item = &crate::record::Process<String>> {
        let all = self
            .records
            .range(MetadataKey::Process(ProcessId(0))..=MetadataKey::Process(ProcessId(u32::MAX)));
        all.filter_map(|(_, record)| {
            let Record::Process(process) = &**record else {
                return None;
            };
            if self.has_ended(process.id) {
                None
            } else {
                Some(process)
            }
        })
    }

    fn has_ended(&self, process: ProcessId) -> bool {
        self.records.contains_key(&MetadataKey::ProcessEnd(process))
    }

    /// The names that the shape or stack with this id refers to. A reader needs them too.
    pub fn names_in(&self, id: DefinitionId) -> Vec<DefinitionId> {
        let definition = self.definition(id);
        if let Some(Record::Shape(shape)) = definition {
            vec![shape.name]
        } else if let Some(Record::Stack(stack)) = definition {
            let entries = stack.entries.iter();
            entries
                .flat_map(|entry| [entry.function, entry.file])
                .collect()
        } else {
            Vec::new()
        }
    }

    /// The name, shape or stack with this id.
    pub fn definition(&self, id: DefinitionId) -> Option<&Record> {
        self.get(MetadataKey::Definition(id))
    }

    /// Returns `true` once for every quarter of the table of definitions that has been replaced.
    pub(crate) fn definitions_have_aged(&mut self) -> bool {
        let aged = self.new_definitions.records >= MAX_DEFINITIONS.records / 4
            || self.new_definitions.bytes >= MAX_DEFINITIONS.bytes / 4;
        if aged {
            self.new_definitions = Size::default();
        }
        aged
    }

    /// The latest record with this key.
    pub fn get(&self, key: MetadataKey) -> Option<&Record> {
        self.records.get(&key).map(Arc::as_ref)
    }

    /// The record at `key`, if a late reader needs it. `used` says of each definition whether it
    /// was used since it was last repeated, and is reset.
    pub fn to_repeat(
        &self,
        key: MetadataKey,
        used: &mut FxHashMap<DefinitionId, bool>,
    ) -> Option<&Record> {
        if let MetadataKey::Definition(id) = key {
            let was_used = std::mem::take(used.get_mut(&id)?);
            if !was_used {
                return None;
            }
        }
        if let MetadataKey::Thread(process, _)
        | MetadataKey::Holdings(process, _)
        | MetadataKey::Refusal(process, _) = key
            && self.has_ended(process)
        {
            return None;
        }
        self.get(key)
    }

    /// The first key after `key`, or the first of all.
    pub fn key_after(&self, key: Option<MetadataKey>) -> Option<MetadataKey> {
        let from = key.map_or(Bound::Unbounded, Bound::Excluded);
        self.records
            .range((from, Bound::Unbounded))
            .next()
            .map(|(&key, _)| key)
    }
}
