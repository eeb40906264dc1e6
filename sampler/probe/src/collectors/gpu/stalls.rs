//! Finds the threads of the overhead records of a CUPTI before 12.4, which do not carry the ids of
//! Linux.

use cupti::ThreadIds;
use rustc_hash::FxHashSet;
use wire::codes::Overhead;
use wire::measure::Span;
use wire::{Event, Kind};

/// The stalls and calls of one buffer. A stall's record comes before that of the call in which it
/// happened, so stalls are held back until the buffer's end.
#[derive(Default)]
pub struct Stalls {
    stalls: Vec<Event>,
    calls: Vec<CallSpan>,
}

struct CallSpan {
    span: Span,
    thread: u32,
}

impl Stalls {
    /// Takes note of an event, and says whether it is a stall, which is then held back.
    pub fn hold_back(&mut self, event: &Event) -> bool {
        if event.kind == Kind::Overhead {
            self.stalls.push(*event);
            return true;
        }
        if event.kind == Kind::Call {
            self.calls.push(CallSpan {
                span: Span::new(event.start, event.end),
                thread: event.lane,
            });
        }
        false
    }

    /// The stalls, each on its thread. One whose thread cannot be told gets thread 0.
    pub fn with_threads(self, ids: &ThreadIds) -> Vec<Event> {
        if self.stalls.is_empty() {
            return Vec::new();
        }
        let callers: FxHashSet<u32> = self.calls.iter().map(|call| call.thread).collect();
        for thread in callers {
            ids.note_thread(thread);
        }

        let mut placed = Vec::new();
        for &stall in &self.stalls {
            match ids.get(stall.lane) {
                Some(lane) => placed.push(Event { lane, ..stall }),
                // Such a flush is ours, whichever call of the program was under way.
                None if stall.op == Overhead::FLUSH.0 => {}
                None => placed.push(Event {
                    lane: self.caller_of(&stall),
                    ..stall
                }),
            }
        }
        placed
    }

    /// The thread of the shortest call around a stall. Before 11.0 that is all that tells it, and
    /// likewise once the thread has ended.
    fn caller_of(&self, stall: &Event) -> u32 {
        let around = self
            .calls
            .iter()
            .filter(|call| call.span.start <= stall.start && stall.end <= call.span.end);
        around
            .min_by_key(|call| call.span.duration())
            .map_or(0, |call| call.thread)
    }
}
