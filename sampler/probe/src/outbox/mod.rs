//! Frames on their way to the sampler. When the sampler does not keep up, events are dropped in the
//! order of their kinds' drop classes and counted in a hole. Nothing ever waits for room.

mod limits;
mod message;
mod queue;
#[cfg(test)]
pub mod testing;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use wire::ProcessId;
use wire::codes::{HoleCause, Level};
use wire::frame::Body;
use wire::record::{Hole, Note};

pub use self::limits::Backlog;
pub use self::message::{EventBlock, Message};
use self::queue::Queue;
use crate::spool::{Ring, Spool};
use crate::system::Monitor;

/// The most that the link takes at a time, since others wait while it is copied.
const MAX_CHUNK_BYTES: usize = 128 << 10;

/// The queue between the collectors and the link thread.
#[derive(Default)]
pub struct Outbox {
    state: Monitor<State>,
    /// Whether the phase is `Open`, so that a sleeping probe can find out without a lock.
    is_open: AtomicBool,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Whether the sampler can read what is in the queue after this process has ended.
    outlives_process: bool,
    queue: Queue,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// There is no recording, and messages are thrown away.
    #[default]
    Closed,
    Open,
    /// Nothing more will be added, and the link hangs up once the rest is sent.
    Sealed,
}

/// What the link should do next.
pub enum Next {
    /// Send the chunk, and then call [`Outbox::consume`].
    Send,
    Idle,
    HangUp,
}

/// The collectors' side.
impl Outbox {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// How full the outbox is. A collector that mixes drop classes in one message asks first, and
    /// leaves out the events that are no longer admitted.
    pub fn backlog(&self) -> Backlog {
        Backlog(self.state.lock().queue.backlog())
    }

    /// Queues a message if there is room for the best-kept of its events, and says whether there
    /// was. Otherwise a hole takes the place of its events.
    pub fn try_send(&self, message: Message) -> bool {
        if message.bytes.is_empty() && message.left_out.is_none() {
            return true;
        }
        self.state
            .change(|state| state.phase == Phase::Open && state.queue.try_push(message))
    }

    /// Queues a record regardless of room. It is only for those of which a recording has a handful.
    pub fn send_always(&self, record: &impl Body) {
        self.state.change(|state| {
            if state.phase == Phase::Open {
                state.queue.push(&Message::of(record));
            }
        });
    }

    /// Tells the user something about this process.
    pub fn note(&self, level: Level, text: &str) {
        self.send_always(&Note {
            time_ns: monotonic_ns(),
            level,
            text: wire::limits::clip(text),
            ..Note::default()
        });
    }

    /// Marks a span in which events are missing, of which `events` are known.
    pub fn mark_hole(&self, span: Range<u64>, cause: HoleCause, events: u64) {
        let start_ns = span.start.min(span.end);
        let mut message = Message::default();
        message.add_hole(Hole {
            process: ProcessId::NODE,
            start_ns,
            end_ns: span.end,
            cause,
            events,
        });
        self.try_send(message);
    }
}

/// The side of the link and the control thread.
impl Outbox {
    pub fn open(&self) {
        self.change_phase(Phase::Closed, Phase::Open);
    }

    pub fn seal(&self) {
        self.change_phase(Phase::Open, Phase::Sealed);
    }

    /// Throws away what is left.
    pub fn close(&self) {
        self.state.change(|state| {
            *state = State::default();
            self.is_open.store(false, Relaxed);
        });
    }

    fn change_phase(&self, from: Phase, to: Phase) {
        self.state.change(|state| {
            if state.phase == from {
                state.phase = to;
                self.is_open.store(to == Phase::Open, Relaxed);
            }
        });
    }

    /// Moves what is waiting into a spool's ring, where all later frames go too. Nothing may have
    /// been sent yet.
    pub fn move_to(&self, ring: Ring) {
        self.state.change(|state| state.queue.move_to(ring));
    }

    pub fn spool(&self) -> Option<Arc<Spool>> {
        self.state.lock().queue.spool().cloned()
    }

    /// Notes whether the sampler has the spool.
    pub fn set_outlives_process(&self, outlives_process: bool) {
        self.state
            .change(|state| state.outlives_process = outlives_process);
    }

    /// Copies the oldest bytes into `chunk`. They stay queued until they are sent, in case the
    /// process ends first.
    pub fn next(&self, timeout: Duration, chunk: &mut Vec<u8>) -> Next {
        let mut state = self.state.wait_timeout_while(timeout, |state| {
            state.queue.backlog() == 0 && state.phase != Phase::Sealed
        });
        let front = state.queue.front();
        chunk.clear();
        chunk.extend_from_slice(&front[..front.len().min(MAX_CHUNK_BYTES)]);

        if !chunk.is_empty() {
            Next::Send
        } else if state.phase == Phase::Sealed {
            Next::HangUp
        } else {
            Next::Idle
        }
    }

    /// Forgets the oldest bytes, once they have been sent.
    pub fn consume(&self, length: usize) {
        self.state.lock().queue.consume(length);
    }

    /// Waits until the process can end without loss: the sampler has the spool, or the link has
    /// sent everything.
    pub fn wait_until_safe(&self, timeout: Duration) {
        drop(self.state.wait_timeout_while(timeout, |state| {
            state.phase != Phase::Closed && !state.outlives_process
        }));
    }
}

#[cfg(test)]
mod tests {
    use wire::kinds::DropClass;
    use wire::record::Checkpoint;
    use wire::{Event, Kind};

    use super::limits::backlog_limit;
    use super::*;

    fn message_of(kind: Kind) -> Message {
        let event = Event {
            kind,
            start: 10,
            end: 20,
            ..Event::default()
        };
        let mut block = EventBlock::<64, 64>::default();
        if kind.is_labelled() {
            assert!(block.push_labelled(&event, "", "text"));
        } else {
            assert!(block.push(&event));
        }
        let mut message = Message::default();
        message.take_events(&mut block);
        message
    }

    #[test]
    fn kinds_are_dropped_by_class_and_each_leaves_a_hole() {
        let stages = [
            (Kind::Call, &[DropClass::Calls][..]),
            (
                Kind::Range,
                &[DropClass::Calls, DropClass::Ranges, DropClass::Samples],
            ),
            (
                Kind::Kernel,
                &[
                    DropClass::Calls,
                    DropClass::Ranges,
                    DropClass::Samples,
                    DropClass::Work,
                ],
            ),
        ];
        for (last_dropped, dropped_classes) in stages {
            let outbox = Outbox::opened();
            outbox.fill(backlog_limit(last_dropped));
            let mut dropped = 0;
            for &kind in Kind::KNOWN {
                let is_kept = !dropped_classes.contains(&kind.info().drop_class);
                assert_eq!(outbox.backlog().admits(kind), is_kept, "{kind:?}");
                assert_eq!(outbox.try_send(message_of(kind)), is_kept, "{kind:?}");
                dropped += u64::from(!is_kept);
            }

            outbox.consume(backlog_limit(last_dropped));
            assert!(outbox.try_send(Message::of(&Checkpoint::default())));
            let sent = outbox.take_sent();
            assert_eq!(sent.lost_events(), dropped);
            assert_eq!(sent.events.len() as u64 + dropped, Kind::KNOWN.len() as u64);
        }
    }
}
