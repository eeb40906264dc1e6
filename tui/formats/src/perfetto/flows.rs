//! Joins launch calls to their work. A call must list its flows before the work is seen, and a graph's call has many,
//! so events are held back a while.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use trace::Item;
use wire::{Kind, ProcessId};

/// Work that starts more events than this after its call gets no flow.
const HELD_EVENTS: usize = 1 << 20;

/// An event, with the flows that start at it if it is a call, or the one that ends at it if it is work.
pub type Linked = (Item, Vec<u64>);

#[derive(Default)]
pub struct Flows {
    held: VecDeque<Linked>,
    released: u64,
    /// The number of the latest held call, by process and correlation id.
    calls: FxHashMap<(ProcessId, u32), u64>,
}

impl Flows {
    /// Takes events in order of start, and gives back the oldest once enough are held.
    pub fn push(&mut self, item: Item) -> Option<Linked> {
        let (key, number) = ((item.process, item.event.correlation), self.released + self.held.len() as u64);
        let mut flows = Vec::new();
        if item.event.kind == Kind::Call && item.event.correlation != 0 {
            self.calls.insert(key, number);
        } else if let Some(call) = self.calls.get(&key).filter(|_| item.event.kind.is_gpu_work()) {
            self.held[(call - self.released) as usize].1.push(number);
            flows.push(number);
        }
        self.held.push_back((item, flows));
        if self.held.len() >= HELD_EVENTS { self.pop() } else { None }
    }

    pub fn pop(&mut self) -> Option<Linked> {
        let (item, flows) = self.held.pop_front()?;
        let key = (item.process, item.event.correlation);
        if self.calls.get(&key) == Some(&self.released) {
            self.calls.remove(&key);
        }
        self.released += 1;
        Some((item, flows))
    }
}
