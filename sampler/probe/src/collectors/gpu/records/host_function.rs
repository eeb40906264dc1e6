//! Turns the records of host functions into overhead of the threads that ran them.

use cupti::records::host_function::HostFunction;
use wire::codes::Overhead;
use wire::{Event, Kind};

use super::translate::Translate;
use crate::collectors::gpu::sink::Sink;

#[derive(Default)]
pub struct HostFunctionTranslator;

impl Translate for HostFunctionTranslator {
    type Record<'a> = HostFunction;

    fn translate(&mut self, function: HostFunction, sink: &mut Sink<'_>) {
        sink.emit(Event {
            kind: Kind::Overhead,
            start: function.start,
            end: function.end,
            op: Overhead::HOST_FUNCTION.0,
            lane: function.thread,
            correlation: function.correlation,
            ..Event::default()
        });
    }
}
