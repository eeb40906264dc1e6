//! The ranges that have not ended. A probe tells of each once, which may be long before the ring begins.

use std::collections::BTreeMap;

use wire::ProcessId;
use wire::{Batch, Event, Kind};

/// Beyond this, newer ones are not remembered. A snapshot still has those that began within it.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct OpenRanges {
    /// By process and id, each as a batch of its own.
    ranges: BTreeMap<(ProcessId, u32), Batch>,
    bytes: usize,
}

impl OpenRanges {
    pub fn observe(&mut self, batch: &Batch) {
        for event in batch.events.iter().filter(|event| matches!(event.kind, Kind::Range | Kind::OpenRange)) {
            let key = (batch.process, event.correlation);
            self.bytes -= self.ranges.remove(&key).map_or(0, |range| range.bytes());
            if let Some(label) = batch.label(event).filter(|_| event.kind == Kind::OpenRange && self.bytes < MAX_BYTES)
            {
                let (events, labels) = (vec![Event { op: 0, ..*event }], vec![label.clone()]);
                let range = Batch { events, labels, ..Batch::new(batch.process) };
                self.bytes += range.bytes();
                self.ranges.insert(key, range);
            }
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.ranges.retain(|key, _| key.0 != process);
        self.bytes = self.ranges.values().map(Batch::bytes).sum();
    }

    /// Those that were last heard of before `time_ns`, and so were open then too.
    pub fn told_before(&self, time_ns: u64) -> Vec<Batch> {
        let earlier = self.ranges.values().filter(|range| range.events[0].end < time_ns);
        earlier
            .map(|range| Batch { events: vec![Event { end: time_ns, ..range.events[0] }], ..range.clone() })
            .collect()
    }
}
