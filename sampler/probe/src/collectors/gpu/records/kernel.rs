//! Turns the records of kernels into events, and tells the counters which have run.

use cupti::records::Work;
use cupti::records::kernel::Kernel;
use rustc_hash::FxHashMap;
use wire::record::Shape;
use wire::{DefinitionId, Event, Kind};

use super::translate::{Translate, work_event};
use crate::collectors::gpu::sink::Sink;

#[derive(Default)]
pub struct KernelTranslator {
    /// The ids of names by the address of CUPTI's string, which is only trusted within one buffer.
    names: FxHashMap<usize, DefinitionId>,
}

impl Translate for KernelTranslator {
    type Record<'a> = (Work, Kernel<'a>);

    fn begin_buffer(&mut self) {
        self.names.clear();
    }

    #[inline]
    fn translate(&mut self, (work, kernel): (Work, Kernel<'_>), sink: &mut Sink<'_>) {
        let counters = sink.surroundings.counters;
        if counters.is_own_kernel(&kernel) {
            return;
        }
        let was_measured = counters.saw_kernel(&work, &kernel);
        if kernel.graph == 0 {
            sink.recording.leak.saw_ordinary_launch();
        }
        sink.recording.last_device = work.device;

        let name = *self
            .names
            .entry(kernel.name.address())
            .or_insert_with(|| sink.output.name(&kernel.name.read()));
        let shape = sink.output.shape(shape_of(&kernel, name));
        let value = if was_measured {
            Event::MEASURED
        } else {
            kernel.graph.into()
        };
        let mut stack = DefinitionId::NONE;
        let graphs = &mut sink.recording.graph_stacks;
        if kernel.graph != 0
            && let Some(captured) = graphs.stack_of(kernel.graph, kernel.node, work.correlation)
        {
            stack = sink.output.stack(captured);
        }
        let event = Event {
            stack,
            op: shape.id.0,
            overrides: shape.overrides,
            value,
            ..work_event(Kind::Kernel, work)
        };

        if !sink.window.is_outside(&event) {
            sink.recording.untimed_last_kernel = if sink.window.is_timed(&event) {
                None
            } else {
                Some(kernel.name.read().into_owned())
            };
        }
        sink.emit(event);
    }
}

fn shape_of(kernel: &Kernel<'_>, name: DefinitionId) -> Shape {
    Shape {
        id: DefinitionId(0),
        name,
        grid: kernel.grid,
        block: kernel.block,
        registers: kernel.registers,
        static_shared_bytes: kernel.static_shared_bytes,
        dynamic_shared_bytes: kernel.dynamic_shared_bytes,
        local_bytes: kernel.local_bytes,
        cluster: kernel.cluster,
        shared_carveout_bytes: kernel.shared_carveout_bytes,
    }
}
