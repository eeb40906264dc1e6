//! Finds the threads of the overhead records of a CUPTI before 12.4, which do not carry the ids of Linux.

use cupti::ThreadIds;
use rustc_hash::FxHashSet;
use wire::codes::Overhead;
use wire::measure::Span;
use wire::{Event, Kind};

/// For one buffer. A stall's record comes before that of the call in which it happened.
#[derive(Default)]
pub struct Stalls {
    held: Vec<Event>,
    /// With their threads.
    calls: Vec<(Span, u32)>,
}

impl Stalls {
    /// Returns `false` for a stall, which comes back from [`finish`](Self::finish).
    pub fn passes(&mut self, event: &Event) -> bool {
        match event.kind {
            Kind::Overhead => self.held.push(*event),
            Kind::Call => self.calls.push((Span::new(event.start, event.end), event.lane)),
            _ => {}
        }
        event.kind != Kind::Overhead
    }

    /// A stall whose thread cannot be told gets thread 0.
    pub fn finish(&mut self, ids: &ThreadIds) -> impl Iterator<Item = Event> + use<> {
        let (stalls, calls) = (std::mem::take(&mut self.held), std::mem::take(&mut self.calls));
        if !stalls.is_empty() {
            let threads: FxHashSet<u32> = calls.iter().map(|&(_, thread)| thread).collect();
            threads.into_iter().for_each(|thread| ids.note_thread(thread));
        }
        // A flush is ours, whichever call of the program was under way.
        let is_own_flush = |stall: &Event| stall.op == Overhead::FLUSH.0 && ids.get(stall.lane).is_none();
        let placed =
            |stall: Event| Event { lane: ids.get(stall.lane).unwrap_or_else(|| caller(&stall, &calls)), ..stall };
        stalls.into_iter().filter(|stall| !is_own_flush(stall)).map(placed).collect::<Vec<_>>().into_iter()
    }
}

/// The thread of the shortest call around a stall. Before 11.0 that is all that tells it, and likewise once the thread
/// has ended.
fn caller(stall: &Event, calls: &[(Span, u32)]) -> u32 {
    let around = calls.iter().filter(|(call, _)| call.start <= stall.start && stall.end <= call.end);
    around.min_by_key(|(call, _)| call.duration()).map_or(0, |&(_, thread)| thread)
}
