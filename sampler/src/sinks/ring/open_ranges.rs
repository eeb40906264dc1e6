//! The ranges that have not ended. A probe reports each once, which may be long before the ring
//! begins.

use std::collections::BTreeMap;

use wire::kinds::CorrelationField;
use wire::{Batch, Event, Kind, ProcessId};

/// Beyond this size, newer ranges are not remembered. A snapshot still has those that began within
/// it.
const MAX_BYTES: usize = 1 << 20;

/// What tells a range from all others that are open.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RangeKey {
    pub process: ProcessId,
    pub id: u32,
}

#[derive(Default)]
pub struct OpenRanges {
    /// Each range, as a batch of its own.
    ranges: BTreeMap<RangeKey, Batch>,
    bytes: usize,
}

impl OpenRanges {
    pub fn observe(&mut self, batch: &Batch) {
        for event in &batch.events {
            if event.kind.info().correlation != CorrelationField::Range {
                continue;
            }
            let key = RangeKey {
                process: batch.process,
                id: event.correlation,
            };
            if let Some(replaced) = self.ranges.remove(&key) {
                self.bytes -= replaced.bytes();
            }

            if event.kind == Kind::OpenRange
                && self.bytes < MAX_BYTES
                && let Some(label) = batch.label(event)
            {
                let range = Batch {
                    events: vec![Event { op: 0, ..*event }],
                    labels: vec![label.clone()],
                    ..Batch::new(batch.process)
                };
                self.bytes += range.bytes();
                self.ranges.insert(key, range);
            }
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.ranges.retain(|key, _| key.process != process);
        self.bytes = self.ranges.values().map(Batch::bytes).sum();
    }

    /// Forgets the ranges that began before a pause in the recording. Their ends never come.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.ranges
            .retain(|_, range| range.events[0].start >= time_ns);
        self.bytes = self.ranges.values().map(Batch::bytes).sum();
    }

    /// The ranges that were last reported before `time_ns`, as they were at that time.
    pub fn reported_before(&self, time_ns: u64) -> Vec<Batch> {
        let mut ranges = Vec::new();
        for range in self
            .ranges
            .values()
            .filter(|range| range.events[0].end < time_ns)
        {
            let mut range = range.clone();
            range.events[0].end = time_ns;
            ranges.push(range);
        }
        ranges
    }
}
