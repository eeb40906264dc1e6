//! Tells the collector of memory what only the record of a call shows: who allocated, which request
//! failed, and that a context has ended.

use cupti::records::call::Call;
use wire::codes::CallClass;
use wire::memory::Heap;
use wire::stack::SharedStack;
use wire::{DeviceId, Event, ThreadId};

use crate::collectors::gpu::sink::Sink;
use crate::collectors::memory::changes::{Caller, DriverAction, DriverChange};

/// The result of the driver and of the runtime alike.
const OUT_OF_MEMORY: u32 = 2;

/// What a function has to do with memory.
#[derive(Clone, Copy)]
pub struct MemoryUse {
    /// The heap that it asks for memory from. Any function can need some of the device's.
    heap: Heap,
    may_allocate: bool,
    /// CUPTI has no records of the blocks that go with a context.
    ends_context: bool,
}

impl MemoryUse {
    pub fn of(name: &str) -> Self {
        let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_about_memory = CallClass::of(name) == CallClass::ALLOCATE;
        let heap = if is_about_memory && name.contains("Host") {
            Heap::PINNED
        } else if name.contains("Managed") {
            Heap::MANAGED
        } else {
            Heap::DEVICE
        };
        MemoryUse {
            heap,
            may_allocate: is_about_memory && !name.contains("Free"),
            ends_context: has_any(&["CtxDestroy", "CtxReset", "DeviceReset"]),
        }
    }

    /// Whether [`report`](Self::report) has anything to say of a call.
    #[inline]
    pub fn concerns(self, call: &Call) -> bool {
        self.may_allocate || call.status == OUT_OF_MEMORY
    }

    pub fn report(self, call: &Call, stack: Option<SharedStack>, sink: &Sink<'_>) {
        let memory = sink.surroundings.memory;
        let caller = Caller {
            thread: ThreadId(call.thread),
            stack,
            is_spared: false,
        };
        let span = Event {
            start: call.start,
            end: call.end,
            ..Event::default()
        };
        let is_recorded = sink.window.is_timed(&span) && !sink.window.is_outside(&span);

        if call.status == 0 && !self.ends_context {
            memory.name_caller(call.correlation, &caller);
        } else if call.status == 0 && is_recorded {
            memory.forget_driver_blocks(call.end);
        } else if call.status == OUT_OF_MEMORY && is_recorded {
            memory.add_driver_change(DriverChange {
                time_ns: call.end,
                // The record does not say which GPU was asked.
                device: DeviceId(sink.recording.last_device as u16),
                action: DriverAction::Refuse {
                    heap: self.heap,
                    caller,
                },
            });
        }
    }
}
