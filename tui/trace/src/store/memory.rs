//! The tables of who holds GPU memory, in order of time and in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::measure::Span;
use wire::memory::{HeapPeak, Holder, Holdings, REPEAT_NS, Refusal};
use wire::record::ProcessEnd;
use wire::{DefinitionId, DeviceId, ProcessId};

use super::names::Definitions;

/// Beyond this many tables of one process and GPU, or this many holders in all, neighbours are
/// joined.
const MAX_TABLES: usize = 4096;
const MAX_HOLDERS: usize = 1 << 19;

/// The most stacks that a joined table lists.
const MAX_JOINED_STACKS: usize = 1024;

/// Of more failed requests of one process and GPU, the first ones and the latest are kept.
const MAX_REFUSALS: usize = 16;

/// The most pairs of a process and a GPU.
const MAX_HISTORIES: usize = 1 << 14;

/// A process's memory on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryKey {
    pub device: DeviceId,
    pub process: ProcessId,
}

/// Who held memory at the end of a span, and what happened to it in the span.
#[derive(Clone, Debug)]
pub struct MemoryTable {
    pub span: Span,
    /// When the most memory was in use, and how much that was.
    pub peak_ns: u64,
    pub peak_bytes: u64,
    /// The record, whose own times are not moved with the trace.
    record: Arc<Holdings>,
}

impl MemoryTable {
    fn new(record: Holdings) -> Self {
        MemoryTable {
            span: Span::new(record.since_ns, record.time_ns),
            peak_ns: record.peak_ns,
            peak_bytes: record.peak_bytes(),
            record: Arc::new(record),
        }
    }

    /// [`View::defined_stack`](crate::View::defined_stack) looks their stacks up.
    pub fn holders(&self) -> &[Holder] {
        &self.record.holders
    }

    pub fn heap_peaks(&self) -> &[HeapPeak] {
        &self.record.peaks
    }

    /// The request that failed at the end of the span, in a table that is about one.
    pub fn refusal(&self) -> Option<Refusal> {
        self.record.refusal
    }

    /// The memory that is in use at the end of the span.
    pub fn live_bytes(&self) -> u64 {
        self.record.live_bytes()
    }

    /// The least and the most that the heaps on the GPU took in the span, with their reserves.
    pub fn taken_bytes(&self) -> std::ops::RangeInclusive<u64> {
        self.record.least_taken_bytes..=self.record.most_taken_bytes
    }

    /// Whether the driver may hold blocks from before the recording, which are in no holder.
    pub fn lacks_earlier(&self) -> bool {
        self.record.lacks_earlier
    }

    /// Whether nothing is known of the time after the span.
    pub fn is_last(&self) -> bool {
        self.record.is_last
    }

    /// The table as a record, with the view's times.
    pub fn to_record(&self) -> Holdings {
        Holdings {
            since_ns: self.span.start,
            time_ns: self.span.end,
            peak_ns: self.peak_ns,
            ..Holdings::clone(&self.record)
        }
    }

    fn moved(&self, by_ns: u64) -> Self {
        MemoryTable {
            span: Span::new(self.span.start + by_ns, self.span.end + by_ns),
            peak_ns: self.peak_ns + by_ns,
            ..self.clone()
        }
    }

    /// This table and the next as one. A writer may have given a stack a new id between them.
    fn joined(&self, later: &MemoryTable, definitions: &Definitions) -> MemoryTable {
        let later_ids: FxHashMap<usize, DefinitionId> = later
            .record
            .stacks()
            .filter_map(|id| Some((definitions.stack_identity(id)?, id)))
            .collect();
        let mut record = self.to_record();
        record.renumber_stacks(|id| {
            let later_id = definitions
                .stack_identity(id)
                .and_then(|own| later_ids.get(&own));
            later_id.copied().unwrap_or(id)
        });
        record.append(&later.record);
        record.shorten(MAX_JOINED_STACKS);
        MemoryTable::new(record)
    }
}

/// All that is known of a process's memory on one GPU.
#[derive(Clone, Debug, Default)]
pub struct MemoryHistory {
    /// In order of time.
    pub tables: Vec<MemoryTable>,
    /// The tables of the moments at which requests failed, in order of time.
    pub refusals: Vec<MemoryTable>,
    /// When the process ended, if it has.
    pub ended_ns: Option<u64>,
}

impl MemoryHistory {
    /// The latest table that has ended by `time`, if it still holds then.
    pub fn table_at(&self, time: u64) -> Option<&MemoryTable> {
        let ended = self.tables.partition_point(|table| table.span.end <= time);
        let table = &self.tables[ended.checked_sub(1)?];
        let holds_until = match self.tables.get(ended) {
            Some(next) if next.span.start <= table.span.end => next.span.end,
            // The tables between the two are missing, and may have begun with a change.
            Some(_) => table.span.end,
            None if table.is_last() => table.span.end,
            None => (table.span.end + REPEAT_NS).min(self.ended_ns.unwrap_or(u64::MAX)),
        };
        (time <= holds_until).then_some(table)
    }

    /// The tables whose spans overlap or touch `window`.
    pub fn tables_in(&self, window: Span) -> &[MemoryTable] {
        let first = self
            .tables
            .partition_point(|table| table.span.end < window.start);
        let count = self.tables[first..].partition_point(|table| table.span.start <= window.end);
        &self.tables[first..first + count]
    }

    /// How much of `window` lies between two tables because others were lost.
    pub fn lost_ns(&self, window: Span) -> u64 {
        let pairs = self.tables.windows(2).filter(|pair| !pair[0].is_last());
        let gaps = pairs.map(|pair| Span::new(pair[0].span.end, pair[1].span.start));
        gaps.map(|gap| gap.clip(window).duration()).sum()
    }

    fn holder_count(&self) -> usize {
        let tables = self.tables.iter().chain(&self.refusals);
        tables.map(|table| table.holders().len() + 1).sum()
    }

    /// Joins neighbours until there are about half as many, with spans that are as even as can be.
    fn thin(&mut self, definitions: &Definitions) {
        let whole_ns = self.tables.iter().map(|table| table.span.duration() + 1);
        let min_ns = whole_ns.fold(0, u64::saturating_add) / (self.tables.len() as u64 / 2).max(1);
        let mut thinned: Vec<MemoryTable> = Vec::new();
        let mut joined_ns = u64::MAX;
        for table in self.tables.drain(..) {
            match thinned.last_mut() {
                Some(last) if joined_ns < min_ns => *last = last.joined(&table, definitions),
                _ => {
                    joined_ns = 0;
                    thinned.push(table.clone());
                }
            }
            joined_ns += table.span.duration() + 1;
        }
        self.tables = thinned;
    }
}

/// The histories of all processes.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub histories: Arc<BTreeMap<MemoryKey, Arc<MemoryHistory>>>,
    /// How many holders all tables have, where a table counts as one too.
    holder_count: usize,
    /// How many tables have found no room.
    pub left_out: u64,
}

impl Memory {
    pub fn add(&mut self, mut record: Holdings, definitions: &Definitions) {
        let key = MemoryKey {
            device: record.device,
            process: record.process,
        };
        let is_refusal = record.refusal.is_some();
        let known = self.histories.get(&key);
        let latest = known.and_then(|history| {
            let list = if is_refusal {
                &history.refusals
            } else {
                &history.tables
            };
            list.last()
        });
        if let Some(latest) = latest {
            // Tables are metadata, and so come again.
            let ends_recording = record.is_last && !latest.is_last();
            if record.time_ns + u64::from(ends_recording) <= latest.span.end {
                return;
            }
            record.since_ns = record.since_ns.max(latest.span.end);
            record.peak_ns = record.peak_ns.max(record.since_ns);
        }
        let is_full = known.is_none() && self.histories.len() >= MAX_HISTORIES;
        if is_full || self.holder_count > 2 * MAX_HOLDERS {
            self.left_out += 1;
            return;
        }

        self.holder_count += record.holders.len() + 1;
        let history = Arc::make_mut(Arc::make_mut(&mut self.histories).entry(key).or_default());
        if is_refusal {
            for dropped in history
                .refusals
                .drain(history.refusals.len().min(MAX_REFUSALS - 1)..)
            {
                self.holder_count -= dropped.holders().len() + 1;
            }
            return history.refusals.push(MemoryTable::new(record));
        }
        history.tables.push(MemoryTable::new(record));

        let count = history.tables.len();
        // A short history would be thinned with every table, to no avail.
        let is_crowded = self.holder_count > MAX_HOLDERS && count >= 32;
        if count > MAX_TABLES || is_crowded {
            self.holder_count -= history.holder_count();
            history.thin(definitions);
            self.holder_count += history.holder_count();
        }
    }

    pub fn end_process(&mut self, end: &ProcessEnd) {
        let is_news = |key: &MemoryKey, history: &MemoryHistory| {
            key.process == end.process && history.ended_ns.is_none()
        };
        if self
            .histories
            .iter()
            .any(|(key, history)| is_news(key, history))
        {
            for (key, history) in Arc::make_mut(&mut self.histories) {
                if is_news(key, history) {
                    Arc::make_mut(history).ended_ns = Some(end.time_ns);
                }
            }
        }
    }

    /// Forgets all but the latest table from before `time`, and the processes that ended before it.
    pub fn forget_before(&mut self, time: u64) {
        let histories = Arc::make_mut(&mut self.histories);
        histories.retain(|_, history| history.ended_ns.is_none_or(|ended| ended >= time));
        for history in histories.values_mut().map(Arc::make_mut) {
            let earlier = history
                .tables
                .partition_point(|table| table.span.end < time);
            history.tables.drain(..earlier.saturating_sub(1));
            history.refusals.retain(|table| table.span.end >= time);
        }
        self.holder_count = histories.values().map(|own| own.holder_count()).sum();
    }

    /// The same, with every time later by `by_ns`.
    pub fn moved(&self, by_ns: u64) -> Memory {
        let move_all = |tables: &[MemoryTable]| tables.iter().map(|own| own.moved(by_ns)).collect();
        let histories = self.histories.iter().map(|(&key, history)| {
            let moved = MemoryHistory {
                tables: move_all(&history.tables),
                refusals: move_all(&history.refusals),
                ended_ns: history.ended_ns.map(|ended| ended + by_ns),
            };
            (key, Arc::new(moved))
        });
        Memory {
            histories: Arc::new(histories.collect()),
            ..*self
        }
    }
}
