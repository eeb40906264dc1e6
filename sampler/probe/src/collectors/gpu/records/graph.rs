//! Turns the records of whole graphs into events.

use cupti::records::Work;
use cupti::records::graph::Graph;
use wire::{Event, Kind};

use super::translate::{Translate, work_event};
use crate::collectors::gpu::sink::Sink;

#[derive(Default)]
pub struct GraphTranslator;

impl Translate for GraphTranslator {
    type Record<'a> = Graph;

    fn translate(&mut self, graph: Graph, sink: &mut Sink<'_>) {
        if graph.work.device != Work::NO_DEVICE {
            sink.recording.last_device = graph.work.device;
        }
        let work = Work {
            device: sink.recording.last_device,
            ..graph.work
        };
        sink.emit(Event {
            value: graph.id.into(),
            ..work_event(Kind::Graph, work)
        });
    }
}
