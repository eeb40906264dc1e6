//! One process's events, sorted by how readily they are left out.

use std::ops::Range;

use wire::{Batch, Event, Label, ProcessId};

#[derive(Default)]
pub struct Events {
    /// GPU work, with the overrides that its kernels refer to.
    work: Batch,
    /// Ranges and marks.
    pub labelled: Vec<(Event, Label)>,
    /// Calls, and all else that is about a thread.
    pub calls: Vec<Event>,
}

/// Which events are sent: the work and the calls that start in these times, and the ranges or not.
#[derive(Clone)]
pub struct Choice {
    pub work: Range<u64>,
    pub calls: Range<u64>,
    pub ranges: bool,
}

pub const ALWAYS: Range<u64> = 0..u64::MAX;
pub const NEVER: Range<u64> = 0..0;

impl Events {
    pub fn push(&mut self, event: Event, batch: &Batch) {
        if event.kind.is_gpu_work() {
            let overrides = batch.overrides_of(&event).map_or(0, |overrides| self.work.add_overrides(overrides));
            self.work.events.push(Event { overrides, ..event });
        } else if event.kind.is_labelled() {
            self.labelled.push((event, batch.label(&event).cloned().unwrap_or_default()));
        } else {
            self.calls.push(event);
        }
    }

    /// The GPU work.
    pub fn work(&self) -> &[Event] {
        &self.work.events
    }

    pub fn is_empty(&self) -> bool {
        self.work().is_empty() && self.labelled.is_empty() && self.calls.is_empty()
    }

    /// Takes out those that start before `time`.
    pub fn take_before(&mut self, time: u64) -> Events {
        let earlier = self.work.events.extract_if(.., |event| event.start < time).collect();
        let later = std::mem::take(&mut self.work.events);
        let work = self.work.with_events(earlier);
        self.work = self.work.with_events(later);
        Events {
            work,
            labelled: self.labelled.extract_if(.., |(event, _)| event.start < time).collect(),
            calls: self.calls.extract_if(.., |event| event.start < time).collect(),
        }
    }

    fn chosen(&self, choice: &Choice) -> impl Iterator<Item = &Event> {
        let work = self.work().iter().filter(|event| choice.work.contains(&event.start));
        work.chain(self.calls.iter().filter(|event| choice.calls.contains(&event.start)))
    }

    pub fn count(&self, choice: &Choice) -> usize {
        self.chosen(choice).count() + if choice.ranges { self.labelled.len() } else { 0 }
    }

    pub fn batch(&self, process: ProcessId, choice: &Choice) -> Batch {
        let mut batch = Batch { process, ..self.work.with_events(self.chosen(choice).copied().collect()) };
        for (event, label) in self.labelled.iter().filter(|_| choice.ranges) {
            batch.push_labelled(*event, label.clone());
        }
        batch
    }
}
