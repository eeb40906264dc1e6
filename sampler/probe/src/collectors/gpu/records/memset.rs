//! Turns the records of memsets into events.

use cupti::records::memset::Memset;
use wire::{Event, Kind};

use super::translate::{Translate, work_event};
use crate::collectors::gpu::sink::Sink;

#[derive(Default)]
pub struct MemsetTranslator;

impl Translate for MemsetTranslator {
    type Record<'a> = Memset;

    fn translate(&mut self, memset: Memset, sink: &mut Sink<'_>) {
        sink.emit(Event {
            op: memset.memory.into(),
            value: memset.bytes as i64,
            ..work_event(Kind::Memset, memset.work)
        });
    }
}
