//! Events and spans on the clock of the profiler that recorded them, which may be before its own
//! zero.

use serde::{Deserialize, Serialize};
use wire::{DeviceId, Event, Kind, ProcessId};

/// A [`wire::Event`] on the source's clock, waiting to be sorted. The order is that of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StagedEvent {
    pub start: i64,
    pub end: i64,
    pub process: ProcessId,
    pub kind: Kind,
    /// If the kind's `op` refers to a shape, a name or a label, this is the offset that the
    /// [`TextStore`](super::TextStore) gave for it.
    pub op: u64,
    pub value: i64,
    pub lane: u32,
    pub correlation: u32,
    pub device: DeviceId,
}

impl StagedEvent {
    /// An event without a duration.
    pub fn at(kind: Kind, time: i64) -> Self {
        StagedEvent {
            kind,
            start: time,
            end: time,
            ..StagedEvent::default()
        }
    }

    /// The event with its times on the recording's clock. An offset in `op` is still to be
    /// replaced.
    pub fn to_event(self, start: u64, end: u64) -> Event {
        let StagedEvent {
            kind,
            op,
            value,
            lane,
            correlation,
            device,
            ..
        } = self;
        Event {
            start,
            end,
            kind,
            op: op as u32,
            value,
            lane,
            correlation,
            device,
            overrides: 0,
            stack: wire::DefinitionId::NONE,
        }
    }
}

/// A stretch of the source's clock, with both its ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceSpan {
    pub first: i64,
    pub last: i64,
}

impl SourceSpan {
    /// The span between two times in either order.
    pub fn between(one: i64, other: i64) -> Self {
        SourceSpan {
            first: one.min(other),
            last: one.max(other),
        }
    }

    /// The span of a single moment.
    pub fn at(time: i64) -> Self {
        SourceSpan {
            first: time,
            last: time,
        }
    }

    /// The shortest span that covers both.
    pub fn join(self, other: SourceSpan) -> SourceSpan {
        SourceSpan {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }
}
