//! Every event, in order of start.
//!
//! The table of kinds in `wire` says which fields an event has, so a new kind is listed with no
//! change here. If the kind gives a field a new meaning, the compiler names the match that must
//! place it.

use std::borrow::Cow;
use std::sync::Arc;

use trace::{Item, Names, Span, Stack, ThreadKey, View};
use wire::kinds::{CorrelationField, LaneField, OpField, ValueField};
use wire::record::Shape;
use wire::{DeviceId, Event, StreamId, ThreadId};

use crate::code::words;
use crate::describe;
use crate::table::Column;

/// One event.
pub struct EventRow {
    view: View,
    /// A table that has the names of `item`.
    pub names: Arc<Names>,
    pub item: Item,
}

/// Where an event happened.
#[derive(Default)]
struct Place {
    device: Option<DeviceId>,
    stream: Option<StreamId>,
    thread: Option<ThreadId>,
}

/// An event's value, in the field that says what it means.
#[derive(Default)]
struct Payload {
    bytes: Option<u64>,
    status: Option<i64>,
    graph: Option<i64>,
    samples: Option<u64>,
}

/// Lists the columns of the table. People get locations only of a trace that has stacks.
pub fn columns(view: &View) -> Vec<Column<EventRow>> {
    type C = Column<EventRow>;
    let mut columns = vec![
        C::text("kind", "kind", |row| row.item.event.kind.name()),
        C::time("start_ns", "start", |row| row.item.event.start),
        C::time("end_ns", "end", |row| row.item.event.end).only_for_programs(),
        C::duration("duration_ns", "duration", |row| row.item.event.duration()).only_for_people(),
        C::optional_text("name", "name", |row| {
            Some(describe::item(&row.item, &row.names))
        })
        .only_for_programs(),
        C::optional_text("shown_name", "name", |row| {
            Some(describe::item_for_people(&row.item, &row.names))
        })
        .last_for_people()
        .only_for_people(),
        C::id("pid", "pid", |row| row.view.facts().pid(row.item.process)),
        C::id("device", "GPU", |row| Some(row.place().device?.0)),
        C::id("stream", "stream", |row| Some(row.place().stream?.0)),
        C::id("thread", "thread", |row| Some(row.place().thread?.0)),
        C::id("correlation", "id", |row| call_id(&row.item.event)),
        C::id("process", "process", |row| Some(row.item.process.0)).only_for_programs(),
        C::optional_text("thread_name", "thread name", EventRow::thread_name).only_for_programs(),
        C::bytes("bytes", "bytes", |row| row.payload().bytes).only_for_programs(),
        C::id("status", "status", |row| row.payload().status).only_for_programs(),
        C::id("graph", "graph", |row| row.payload().graph).only_for_programs(),
        C::dimensions("grid", "grid", |row| Some(row.shape()?.grid)).only_for_programs(),
        C::dimensions("block", "block", |row| Some(row.shape()?.block)).only_for_programs(),
        C::optional_text("domain", "domain", EventRow::domain).only_for_programs(),
        C::count("samples", "samples", |row| row.payload().samples).only_for_programs(),
        C::optional_text("activity", "activity", |row| {
            Some(words::activity(row.item.activity()?).into())
        })
        .for_people_if(view.has_stacks()),
    ];
    columns.extend(words::location_columns(view.has_stacks(), EventRow::stack));
    columns
}

/// Hands each event that starts in `window` to `each`, until that fails.
pub fn for_each_row<E>(
    view: &View,
    window: Span,
    mut each: impl FnMut(&EventRow) -> Result<(), E>,
) -> Result<(), E> {
    view.for_each_event(window, |items| {
        // Unpacking these events may have added names.
        let names = view.names();
        for item in items {
            each(&EventRow::new(view.clone(), names.clone(), item.clone()))?;
        }
        Ok(())
    })
}

/// Gives the id that ties an event to a CUDA call.
#[inline]
pub fn call_id(event: &Event) -> Option<u32> {
    match event.kind.info().correlation {
        CorrelationField::Call => Some(event.correlation),
        CorrelationField::CallIfAny if event.correlation != 0 => Some(event.correlation),
        CorrelationField::CallIfAny | CorrelationField::Range | CorrelationField::Unused => None,
    }
}

impl EventRow {
    pub fn new(view: View, names: Arc<Names>, item: Item) -> Self {
        EventRow { view, names, item }
    }

    fn place(&self) -> Place {
        let event = &self.item.event;
        match event.kind.info().lane {
            LaneField::Stream => Place {
                device: Some(event.device),
                stream: Some(event.stream()),
                thread: None,
            },
            // Nearly all that does not run on a GPU runs on a thread.
            LaneField::Thread | LaneField::Unknown => Place {
                thread: Some(event.thread()),
                ..Place::default()
            },
            LaneField::Device => Place {
                device: event.lane.try_into().ok().map(DeviceId),
                ..Place::default()
            },
            LaneField::Memory => Place {
                device: Some(event.device),
                ..Place::default()
            },
            LaneField::MetricScope => Place::default(),
        }
    }

    fn payload(&self) -> Payload {
        let event = &self.item.event;
        let mut payload = Payload::default();
        match event.kind.info().value {
            // An importer writes 0 for a size that its file lacks.
            ValueField::Bytes if event.value > 0 => payload.bytes = event.value.try_into().ok(),
            ValueField::Result => payload.status = Some(event.value),
            ValueField::Graph if event.value > 0 => payload.graph = Some(event.value),
            ValueField::Samples | ValueField::Faults => {
                payload.samples = event.value.try_into().ok()
            }
            ValueField::Bytes
            | ValueField::Graph
            | ValueField::Reading
            | ValueField::Nesting
            | ValueField::CudaEvent
            | ValueField::Unused => {}
        }
        payload
    }

    fn stack(&self) -> Option<&Stack> {
        Some(self.names.stack(self.item.stack()?))
    }

    fn shape(&self) -> Option<Shape> {
        let event = &self.item.event;
        match event.kind.info().op {
            OpField::Shape => self
                .view
                .shape(event.op)
                .filter(|shape| shape.grid != [0; 3]),
            OpField::Name | OpField::Label | OpField::Metric | OpField::Counter | OpField::Code => {
                None
            }
        }
    }

    fn thread_name(&self) -> Option<Cow<'_, str>> {
        let thread = ThreadKey {
            process: self.item.process,
            thread: self.place().thread?,
        };
        self.view.facts().threads.get(&thread).map(Cow::from)
    }

    fn domain(&self) -> Option<Cow<'_, str>> {
        let domain = &self.item.label.as_ref()?.domain;
        if domain.is_empty() {
            None
        } else {
            Some(domain.into())
        }
    }
}
