//! The order in which a block's events are coded.
//!
//! Events go thread by thread, since each thread repeats itself but their interleaving does not.
//! Within a thread they go by start, except that GPU work directly follows its launch call. Work
//! whose call is in another block comes last, stream by stream.
//!
//! Calls, work and ranges each arrive nearly in order, so they are sorted apart, where that costs
//! next to nothing.

use std::ops::Range;

use crate::{Event, Kind};

/// Works out the order, in buffers that are kept from block to block.
#[derive(Default)]
pub(super) struct Order {
    /// The result: the index of each event, in coding order.
    pub indexes: Vec<u32>,
    calls: Vec<Call>,
    work: Vec<Work>,
    leaders: Vec<Leader>,
}

/// A call. Calls sort by correlation.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    correlation: u32,
    index: u32,
}

/// GPU work, which sorts by correlation and then by start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Work {
    correlation: u32,
    start: u64,
    index: u32,
}

/// An event that follows no call.
struct Leader {
    /// The event's thread or stream, as a number by which streams sort after threads.
    lane: u64,
    start: u64,
    index: u32,
    /// The positions of the work that follows the event.
    launched: Range<u32>,
}

impl Order {
    /// Fills [`indexes`](Self::indexes) for these events.
    pub fn arrange(&mut self, events: &[Event]) {
        self.calls.clear();
        self.work.clear();
        self.leaders.clear();
        for (event, index) in events.iter().zip(0..) {
            if event.kind == Kind::Call {
                self.calls.push(Call {
                    correlation: event.correlation,
                    index,
                });
            } else if event.kind.is_gpu_work() {
                self.work.push(Work {
                    correlation: event.correlation,
                    start: event.start,
                    index,
                });
            } else {
                self.leaders.push(Leader::of(events, index, 0..0));
            }
        }

        self.calls.sort();
        self.work.sort();
        self.pair_calls_with_work(events);
        self.leaders
            .sort_by_key(|leader| (leader.lane, leader.start));

        self.indexes.clear();
        for Leader {
            index, launched, ..
        } in &self.leaders
        {
            self.indexes.push(*index);
            self.indexes.extend(
                launched
                    .clone()
                    .map(|position| self.work[position as usize].index),
            );
        }
    }

    /// Makes a leader of each call, with its work, and of all work that has no call.
    fn pair_calls_with_work(&mut self, events: &[Event]) {
        let mut unpaired = Vec::new();
        let mut position = 0;
        for call in &self.calls {
            let earlier = self.work[position..]
                .iter()
                .take_while(|work| work.correlation < call.correlation);
            let first = position + earlier.count();
            unpaired.extend_from_slice(&self.work[position..first]);

            let launched = self.work[first..]
                .iter()
                .take_while(|work| work.correlation == call.correlation);
            position = first + launched.count();
            self.leaders.push(Leader::of(
                events,
                call.index,
                first as u32..position as u32,
            ));
        }

        let unpaired = unpaired.iter().chain(&self.work[position..]);
        self.leaders
            .extend(unpaired.map(|work| Leader::of(events, work.index, 0..0)));
    }
}

impl Leader {
    fn of(events: &[Event], index: u32, launched: Range<u32>) -> Self {
        let event = &events[index as usize];
        let device = if event.kind.is_gpu_work() {
            u64::from(event.device.0) + 1
        } else {
            0
        };
        Leader {
            lane: device << 32 | u64::from(event.lane),
            start: event.start,
            index,
            launched,
        }
    }
}
