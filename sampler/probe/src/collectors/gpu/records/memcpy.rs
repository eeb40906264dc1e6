//! Turns the records of copies into events.

use cupti::records::memcpy::Memcpy;
use wire::codes::{Direction, Memory, Route};
use wire::{Event, Kind};

use super::translate::{Translate, work_event};
use crate::collectors::gpu::sink::Sink;

#[derive(Default)]
pub struct MemcpyTranslator;

impl Translate for MemcpyTranslator {
    type Record<'a> = Memcpy;

    fn translate(&mut self, copy: Memcpy, sink: &mut Sink<'_>) {
        let route = Route {
            direction: Direction(copy.direction),
            source: Memory(copy.source),
            destination: Memory(copy.destination),
        };
        sink.emit(Event {
            op: route.to_op(),
            value: copy.bytes as i64,
            ..work_event(Kind::Copy, copy.work)
        });
    }
}
