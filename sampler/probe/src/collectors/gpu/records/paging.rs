//! Turns the records of page faults and migrations into events. The driver works a few pages at a
//! time, so records that follow each other closely become one event.

use cupti::records::paging::{Paging, PagingWork};
use wire::memory::Move;
use wire::{DeviceId, Event, Kind};

use super::translate::Translate;
use crate::collectors::gpu::sink::Sink;

const MAX_PAUSE_NS: u64 = 100_000;

/// Faults are shared out among kernels by time, so no event may span many.
const MAX_JOINED_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct PagingTranslator {
    /// The last event of each kind, `op` and device in the current buffer.
    open: Vec<Event>,
}

impl Translate for PagingTranslator {
    type Record<'a> = Paging;

    fn translate(&mut self, record: Paging, sink: &mut Sink<'_>) {
        let event = event_of(record);
        let open = self.open.iter_mut().find(|open| {
            open.kind == event.kind && open.op == event.op && open.device == event.device
        });
        match open {
            _ if !sink.window.is_timed(&event) => {}
            Some(open) if continues(open, &event) => {
                open.end = open.end.max(event.end);
                open.value = open.value.saturating_add(event.value);
            }
            Some(open) => sink.emit(std::mem::replace(open, event)),
            None => self.open.push(event),
        }
    }

    fn end_buffer(&mut self, sink: &mut Sink<'_>) {
        for event in self.open.drain(..) {
            sink.emit(event);
        }
    }
}

fn continues(open: &Event, next: &Event) -> bool {
    (open.start..=open.end + MAX_PAUSE_NS).contains(&next.start)
        && next.end - open.start <= MAX_JOINED_NS
}

fn event_of(record: Paging) -> Event {
    let event = Event {
        start: record.start,
        end: record.end,
        device: DeviceId(record.device as u16),
        ..Event::default()
    };
    match record.work {
        PagingWork::Faults(count) => Event {
            kind: Kind::PageFaults,
            value: count as i64,
            ..event
        },
        PagingWork::Migration {
            direction,
            bytes,
            is_requested,
        } => {
            let what = Move {
                direction,
                is_requested,
            };
            Event {
                kind: Kind::Migration,
                op: what.to_op(),
                value: bytes as i64,
                ..event
            }
        }
    }
}
