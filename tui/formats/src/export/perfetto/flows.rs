//! Joins each CUDA call to the events that it caused, such as a launch to its kernel.
//!
//! A call must list its flows before those events are seen, and a graph's launch has many, so
//! events are held back.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use trace::Item;
use wire::kinds::CorrelationField;
use wire::{Kind, ProcessId};

/// An event that starts more events than this after its call gets no flow.
const HELD_EVENTS: usize = 1 << 20;

/// Whether events of this kind are caused by a call, whose id they carry.
pub fn is_caused_by_call(kind: Kind) -> bool {
    kind != Kind::Call && kind.info().correlation == CorrelationField::Call
}

/// An event with its flows.
pub struct LinkedItem {
    pub item: Item,
    /// The flows that start at a call, or the one that ends at an event that a call caused.
    pub flow_ids: Vec<u64>,
}

/// What a call has in common with the events that it caused.
#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    process: ProcessId,
    correlation: u32,
}

impl CallKey {
    fn of(item: &Item) -> Self {
        CallKey {
            process: item.process,
            correlation: item.event.correlation,
        }
    }
}

/// A queue of events that are waiting for their flows. Events are numbered as they enter, and a
/// flow has the number of the event at which it ends.
#[derive(Default)]
pub struct Flows {
    held: VecDeque<LinkedItem>,
    /// How many events have left the queue.
    released: u64,
    /// The number of the latest held call with each key.
    calls: FxHashMap<CallKey, u64>,
}

impl Flows {
    /// Takes events in order of start, and gives back the oldest once enough are held.
    pub fn push(&mut self, item: Item) -> Option<LinkedItem> {
        let key = CallKey::of(&item);
        let number = self.released + self.held.len() as u64;
        let mut flow_ids = Vec::new();
        if item.event.kind == Kind::Call && item.event.correlation != 0 {
            self.calls.insert(key, number);
        } else if is_caused_by_call(item.event.kind)
            && let Some(call) = self.calls.get(&key)
        {
            self.held[(call - self.released) as usize]
                .flow_ids
                .push(number);
            flow_ids.push(number);
        }
        self.held.push_back(LinkedItem { item, flow_ids });
        if self.held.len() >= HELD_EVENTS {
            self.pop()
        } else {
            None
        }
    }

    /// Gives back the oldest event.
    pub fn pop(&mut self) -> Option<LinkedItem> {
        let oldest = self.held.pop_front()?;
        let key = CallKey::of(&oldest.item);
        if self.calls.get(&key) == Some(&self.released) {
            self.calls.remove(&key);
        }
        self.released += 1;
        Some(oldest)
    }
}
