//! The node's samples: all of them if they fit, or else the latest of each series in turn.

use super::announcer::Announcer;
use super::line::{Blocks, Line, Packed, could_fit, hull};
use wire::codes::HoleCause;
use wire::record::Hole;
use wire::{Batch, Event, ProcessId};

#[derive(Default)]
pub struct Samples {
    held: Vec<Event>,
    /// The metric and lane that were sent last, when not every series had room.
    cursor: (u32, u32),
}

impl Samples {
    pub fn push(&mut self, sample: Event) {
        self.held.push(sample);
    }

    pub fn discard(&mut self) -> Option<Hole> {
        let span = hull(&std::mem::take(&mut self.held))?;
        Some(Hole {
            process: ProcessId::NODE,
            start_ns: span.start,
            end_ns: span.end,
            cause: HoleCause::FEWER_SAMPLES,
            events: 0,
        })
    }

    /// Returns the blocks to send, and a hole if some samples are not in them.
    pub fn pack(&mut self, line: &mut Line, room: usize, announcer: &Announcer) -> (Vec<Packed>, Option<Hole>) {
        let mut pack = |events: &[Event]| {
            could_fit(events.len(), room).then(|| {
                line.pack([Batch { events: events.to_vec(), ..Batch::new(ProcessId::NODE) }], Blocks::Small, room)
            })?
        };
        let mut chosen: Vec<Event> =
            self.held.iter().copied().filter(|it| announcer.has_described(it.metric())).collect();
        if let Some(blocks) = pack(&chosen) {
            let is_whole = chosen.len() == self.held.len();
            return (blocks, self.discard().filter(|_| !is_whole));
        }
        // One counter sample in a thousand would be of no use.
        chosen.retain(|sample| sample.kind == wire::Kind::Sample);
        let series = |sample: &Event| (sample.op, sample.lane);
        chosen.sort_by_key(|sample| (series(sample) <= self.cursor, series(sample), std::cmp::Reverse(sample.start)));
        chosen.dedup_by_key(|sample| series(sample));
        loop {
            if let Some(blocks) = pack(&chosen) {
                self.cursor = chosen.last().map_or(self.cursor, series);
                return (blocks, self.discard());
            }
            chosen.truncate(chosen.len() * 3 / 4);
        }
    }
}
