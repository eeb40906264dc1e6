//! Turns the records of stalls into events.

use cupti::records::overhead::Overhead;
use wire::{Event, Kind, ThreadId, codes};

use super::translate::Translate;
use crate::collectors::gpu::sink::Sink;

#[derive(Default)]
pub struct OverheadTranslator;

impl Translate for OverheadTranslator {
    type Record<'a> = Overhead;

    fn translate(&mut self, overhead: Overhead, sink: &mut Sink<'_>) {
        // What our own flushing costs our own thread holds nobody up.
        if ThreadId(overhead.thread) == sink.recording.control_thread {
            return;
        }
        sink.emit(Event {
            kind: Kind::Overhead,
            start: overhead.start,
            end: overhead.end,
            op: codes::Overhead::from_cupti(overhead.kind).0,
            lane: overhead.thread,
            correlation: overhead.correlation,
            ..Event::default()
        });
    }
}
