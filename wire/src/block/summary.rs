//! The part of a block that can be read without unpacking it.

use serde::{Deserialize, Serialize};

use crate::{Event, Kind, ProcessId};

/// The counts and times of a block's events, which are enough to index the block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub process: ProcessId,
    /// The number of events of every kind.
    pub events: u32,
    /// The earliest start and the latest end of all events.
    pub first_ns: u64,
    pub last_ns: u64,
    /// The number of events that are GPU work. The next three counts are parts of it.
    pub gpu_events: u32,
    pub kernels: u32,
    pub copies: u32,
    pub memsets: u32,
    /// The earliest start and the latest end of GPU work, or both 0.
    pub gpu_first_ns: u64,
    pub gpu_last_ns: u64,
}

impl Summary {
    /// The summary of a block without events.
    pub fn new(process: ProcessId) -> Self {
        Summary {
            process,
            ..Self::default()
        }
    }

    /// The summary of the same events, had they all come `by_ns` later.
    pub fn moved(mut self, by_ns: u64) -> Self {
        self.first_ns += by_ns;
        self.last_ns += by_ns;
        if self.gpu_events > 0 {
            self.gpu_first_ns += by_ns;
            self.gpu_last_ns += by_ns;
        }
        self
    }

    /// The summary of a block with these events.
    pub fn of(process: ProcessId, events: &[Event]) -> Self {
        let mut summary = Self::new(process);
        for event in events {
            summary.add(event);
        }
        summary
    }

    /// Counts one more event.
    #[inline]
    pub fn add(&mut self, event: &Event) {
        self.first_ns = if self.events == 0 {
            event.start
        } else {
            self.first_ns.min(event.start)
        };
        self.last_ns = self.last_ns.max(event.end);
        self.events += 1;
        if event.kind.is_gpu_work() {
            self.gpu_first_ns = if self.gpu_events == 0 {
                event.start
            } else {
                self.gpu_first_ns.min(event.start)
            };
            self.gpu_last_ns = self.gpu_last_ns.max(event.end);
            self.gpu_events += 1;
            self.kernels += u32::from(event.kind == Kind::Kernel);
            self.copies += u32::from(event.kind == Kind::Copy);
            self.memsets += u32::from(event.kind == Kind::Memset);
        }
    }

    /// Whether the times are in order, and no part is larger than its whole.
    pub(super) fn is_consistent(&self) -> bool {
        let counted = u64::from(self.kernels) + u64::from(self.copies) + u64::from(self.memsets);
        self.first_ns <= self.last_ns
            && self.gpu_first_ns <= self.gpu_last_ns
            && self.gpu_last_ns <= self.last_ns
            && self.gpu_events <= self.events
            && counted <= u64::from(self.gpu_events)
    }
}
