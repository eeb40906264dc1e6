//! One process's events that wait for a round, grouped by how readily they are left out.

use std::ops::Range;

use wire::kinds::DropClass;
use wire::{Batch, Event, ProcessId};

const ALWAYS: Range<u64> = 0..u64::MAX;
const NEVER: Range<u64> = 0..0;

/// Which of a round's events are sent. Samples are not part of it, since they have their own share.
#[derive(Clone)]
pub struct Selection {
    /// GPU work is sent if it starts in these times.
    pub work: Range<u64>,
    /// Calls are sent if they start in these times.
    pub calls: Range<u64>,
    pub ranges: bool,
}

impl Selection {
    pub const EVERYTHING: Selection = Selection {
        work: ALWAYS,
        calls: ALWAYS,
        ranges: true,
    };
    pub const WITHOUT_CALLS: Selection = Selection {
        work: ALWAYS,
        calls: NEVER,
        ranges: true,
    };
    pub const WORK_ONLY: Selection = Selection {
        work: ALWAYS,
        calls: NEVER,
        ranges: false,
    };
    pub const RANGES_ONLY: Selection = Selection {
        work: NEVER,
        calls: NEVER,
        ranges: true,
    };
    pub const NOTHING: Selection = Selection {
        work: NEVER,
        calls: NEVER,
        ranges: false,
    };
}

/// A batch for each [`DropClass`], with the labels and overrides that its events refer to.
#[derive(Default)]
pub struct HeldEvents {
    pub work: Batch,
    pub calls: Batch,
    pub ranges: Batch,
    pub samples: Batch,
}

impl HeldEvents {
    /// Adds an event of `source`, whose kind has this class.
    pub fn push(&mut self, class: DropClass, event: &Event, source: &Batch) {
        let batch = match class {
            DropClass::Work => &mut self.work,
            DropClass::Calls => &mut self.calls,
            DropClass::Ranges => &mut self.ranges,
            DropClass::Samples => &mut self.samples,
        };
        copy_event(event, source, batch);
    }

    pub fn is_empty(&self) -> bool {
        [&self.work, &self.calls, &self.ranges, &self.samples]
            .iter()
            .all(|batch| batch.events.is_empty())
    }

    /// Takes out the events that start before `time_ns`, and all samples, which never wait.
    pub fn take_before(&mut self, time_ns: u64) -> HeldEvents {
        HeldEvents {
            work: take_before(&mut self.work, time_ns),
            calls: take_before(&mut self.calls, time_ns),
            ranges: take_before(&mut self.ranges, time_ns),
            samples: std::mem::take(&mut self.samples),
        }
    }

    /// Counts the events that `selection` sends.
    pub fn count(&self, selection: &Selection) -> usize {
        let work = starting_in(&self.work, &selection.work).count();
        let calls = starting_in(&self.calls, &selection.calls).count();
        let ranges = if selection.ranges {
            self.ranges.events.len()
        } else {
            0
        };
        work + calls + ranges
    }

    /// Makes one batch of the events that `selection` sends.
    pub fn select(&self, process: ProcessId, selection: &Selection) -> Batch {
        let mut batch = Batch::new(process);
        for event in starting_in(&self.work, &selection.work) {
            copy_event(event, &self.work, &mut batch);
        }
        for event in starting_in(&self.calls, &selection.calls) {
            copy_event(event, &self.calls, &mut batch);
        }
        if selection.ranges {
            for event in &self.ranges.events {
                copy_event(event, &self.ranges, &mut batch);
            }
        }
        batch
    }
}

/// Adds an event of `source` to `target`, together with its label or overrides.
#[inline]
pub fn copy_event(event: &Event, source: &Batch, target: &mut Batch) {
    if event.kind.is_labelled() {
        target.push_labelled(*event, source.label(event).cloned().unwrap_or_default());
        return;
    }
    let overrides = source
        .overrides_of(event)
        .map_or(0, |overrides| target.add_overrides(overrides));
    target.events.push(Event {
        overrides,
        ..*event
    });
}

fn take_before(batch: &mut Batch, time_ns: u64) -> Batch {
    let all = std::mem::take(batch);
    if all.events.iter().all(|event| event.start < time_ns) {
        return all;
    }

    let mut earlier = Batch::default();
    for event in &all.events {
        let target = if event.start < time_ns {
            &mut earlier
        } else {
            &mut *batch
        };
        copy_event(event, &all, target);
    }
    earlier
}

fn starting_in<'a>(batch: &'a Batch, times: &Range<u64>) -> impl Iterator<Item = &'a Event> {
    batch
        .events
        .iter()
        .filter(|event| times.contains(&event.start))
}
