//! What several of the tests need.

use std::convert::Infallible;

use trace::{Item, Selectable, Span, TileSize, Trace, View};
use wire::record::{End, Header, Process, ProcessEnd};
use wire::{Batch, DeviceId, Encoder, Event, Kind, Label, ProcessId};

pub const SECOND: u64 = 1_000_000_000;

/// The first GPU, which is the only one in most traces.
pub const GPU: DeviceId = DeviceId(0);

/// The first process, which is the only one in most traces.
pub const PROCESS: ProcessId = ProcessId(1);

/// The id of the recordings that the tests make up.
pub const RECORDING: u32 = 9;

/// The finished trace that `bytes` make.
pub fn open(bytes: &[u8]) -> View {
    open_with(bytes, TileSize::default())
}

pub fn open_with(bytes: &[u8], tile_size: TileSize) -> View {
    Trace::from_bytes(bytes, tile_size).unwrap().view()
}

/// Every event of a trace, in order.
pub fn all_events(view: &View) -> Vec<Item> {
    let mut events = Vec::new();
    let Ok(()) = view.for_each_event::<Infallible>(Span::ALL, |items| {
        events.extend_from_slice(items);
        Ok(())
    });
    events
}

/// The event that a search has found.
#[track_caller]
pub fn found_event(found: Option<Selectable>) -> Item {
    match found {
        Some(Selectable::Event(_, item)) => item,
        other => panic!("expected an event, and found {other:?}"),
    }
}

/// A bare time, from which a search can start.
pub fn moment(time: u64) -> Selectable {
    Selectable::Gap(GPU, Span::new(time, time))
}

pub fn event(kind: Kind, start: u64, end: u64) -> Event {
    Event {
        kind,
        start,
        end,
        ..Event::default()
    }
}

pub fn span_of(event: &Event) -> Span {
    Span::new(event.start, event.end)
}

/// A closed stream of one process, with what `fill` writes.
pub fn closed_stream(producer: &str, fill: impl FnOnce(&mut Encoder)) -> Vec<u8> {
    let mut encoder = Encoder::new(RECORDING, Default::default());
    encoder.push_record(
        &Header {
            producer: producer.into(),
            ..Header::new()
        }
        .into(),
    );
    encoder.push_record(
        &Process {
            id: PROCESS,
            cuda_since_ns: Some(0),
            ..Process::default()
        }
        .into(),
    );
    fill(&mut encoder);
    encoder.flush();
    encoder.push_record(&ProcessEnd::flushed(PROCESS, 1000).into());
    encoder.push_record(&End::at(1000).into());
    std::mem::take(encoder.output())
}

/// Writes `events` as one block, whose only label is "range".
pub fn push_block(encoder: &mut Encoder, events: Vec<Event>) {
    encoder.push_batch(&Batch {
        events,
        labels: vec![Label::new("", "range")],
        ..Batch::new(PROCESS)
    });
    encoder.flush();
}
