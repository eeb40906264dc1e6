//! Turns the records of CUDA events into what streams record and wait for.
//!
//! Such a record has no usable time and no device. The time comes from the record of its call,
//! which follows it, and the device from the record of its context.

use std::collections::BTreeMap;

use cupti::records::call::Call;
use cupti::records::stream_event::{EventUse, StreamEvent};
use wire::{DeviceId, Event, Kind};

use super::translate::Translate;
use crate::collectors::gpu::sink::Sink;

/// How many entries each table keeps. The oldest give way, such as the uses of events inside calls
/// that are not recorded.
const MAX_ENTRIES: usize = 4096;

/// Whether the function with this name records a CUDA event. Its calls are needed for their times.
pub fn records_event(name: &str) -> bool {
    name.starts_with("cuEventRecord") || name.starts_with("cudaEventRecord")
}

/// An event that is not complete yet.
#[derive(Clone, Copy)]
struct Pending {
    event: Event,
    context: u32,
}

#[derive(Default)]
pub struct StreamEventTranslator {
    /// The device of each context.
    devices: BTreeMap<u32, DeviceId>,
    /// The events that lack their times, by correlation id.
    awaiting_call: BTreeMap<u32, Pending>,
    /// The events that lack their device, as its record is in the buffer of another thread.
    awaiting_context: BTreeMap<u32, Pending>,
}

impl Translate for StreamEventTranslator {
    type Record<'a> = StreamEvent;

    fn translate(&mut self, record: StreamEvent, sink: &mut Sink<'_>) {
        match record {
            StreamEvent::Record(used) => self.await_call(Kind::EventRecord, used),
            StreamEvent::Wait(used) => self.await_call(Kind::StreamWait, used),
            StreamEvent::Context { id, device } => {
                insert_bounded(&mut self.devices, id, DeviceId(device as u16));
                for pending in std::mem::take(&mut self.awaiting_context).into_values() {
                    self.emit(pending, sink);
                }
            }
        }
    }

    #[inline]
    fn see_call(&mut self, call: &Call, sink: &mut Sink<'_>) {
        let Some(mut pending) = self.awaiting_call.remove(&call.correlation) else {
            return;
        };
        if call.status == 0 {
            pending.event.start = call.start;
            pending.event.end = call.end;
            self.emit(pending, sink);
        }
    }
}

impl StreamEventTranslator {
    fn await_call(&mut self, kind: Kind, used: EventUse) {
        let event = Event {
            kind,
            lane: used.stream,
            correlation: used.correlation,
            value: used.event.into(),
            ..Event::default()
        };
        let pending = Pending {
            event,
            context: used.context,
        };
        insert_bounded(&mut self.awaiting_call, used.correlation, pending);
    }

    fn emit(&mut self, pending: Pending, sink: &mut Sink<'_>) {
        match self.devices.get(&pending.context) {
            Some(&device) => sink.emit(Event {
                device,
                ..pending.event
            }),
            None => insert_bounded(
                &mut self.awaiting_context,
                pending.event.correlation,
                pending,
            ),
        }
    }
}

/// Inserts an entry into a table whose keys rise with time.
fn insert_bounded<T>(table: &mut BTreeMap<u32, T>, key: u32, value: T) {
    if table.len() >= MAX_ENTRIES {
        table.pop_first();
    }
    table.insert(key, value);
}
