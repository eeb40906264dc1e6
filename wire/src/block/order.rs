//! The order in which a block's events are coded.
//!
//! Thread by thread, since each repeats itself but how they interleave does not. Within one by start, except that GPU
//! work directly follows its launch call. Work whose call is in another block comes last, stream by stream.
//!
//! Calls, work and ranges each arrive nearly in order, so they are sorted apart, where that costs next to nothing.

use std::ops::Range;

use crate::{Event, Kind};

/// Buffers that are kept from block to block.
#[derive(Default)]
pub(super) struct Order {
    pub indexes: Vec<u32>,
    /// The correlation and index of each call.
    calls: Vec<(u32, u32)>,
    /// The correlation, start and index of GPU work.
    work: Vec<(u32, u64, u32)>,
    leaders: Vec<Leader>,
}

/// An event that follows no call.
struct Leader {
    lane_and_start: (u64, u64),
    index: u32,
    /// The work that follows it.
    launched: Range<u32>,
}

impl Order {
    pub fn arrange(&mut self, events: &[Event]) {
        self.calls.clear();
        self.work.clear();
        self.leaders.clear();
        for (event, index) in events.iter().zip(0..) {
            match event.kind {
                Kind::Call => self.calls.push((event.correlation, index)),
                kind if kind.is_gpu_work() => self.work.push((event.correlation, event.start, index)),
                _ => self.leaders.push(Leader::of(events, index, 0..0)),
            }
        }
        self.calls.sort();
        self.work.sort();
        self.pair_calls_with_work(events);
        self.leaders.sort_by_key(|leader| leader.lane_and_start);

        self.indexes.clear();
        for Leader { index, launched, .. } in &self.leaders {
            self.indexes.push(*index);
            self.indexes.extend(launched.clone().map(|position| self.work[position as usize].2));
        }
    }

    fn pair_calls_with_work(&mut self, events: &[Event]) {
        let (work, mut unpaired, mut position) = (&self.work, Vec::new(), 0);
        let count =
            |from: usize, wanted: &dyn Fn(u32) -> bool| work[from..].iter().take_while(|it| wanted(it.0)).count();
        for &(correlation, index) in &self.calls {
            let first = position + count(position, &|theirs| theirs < correlation);
            unpaired.extend_from_slice(&work[position..first]);
            position = first + count(first, &|theirs| theirs == correlation);
            self.leaders.push(Leader::of(events, index, first as u32..position as u32));
        }
        let unpaired = unpaired.iter().chain(&work[position..]);
        self.leaders.extend(unpaired.map(|&(.., index)| Leader::of(events, index, 0..0)));
    }
}

impl Leader {
    fn of(events: &[Event], index: u32, launched: Range<u32>) -> Self {
        let event = &events[index as usize];
        let device = if event.kind.is_gpu_work() { u64::from(event.device.0) + 1 } else { 0 };
        Leader { lane_and_start: (device << 32 | u64::from(event.lane), event.start), index, launched }
    }
}
