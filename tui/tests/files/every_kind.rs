//! An event of every kind, known or not, passes through a cut and the Perfetto export.
//!
//! The events are made from the table of kinds, so a new row is tested with no change here.

use harness::have;
use wire::kinds::{CorrelationField, LaneField, OpField};
use wire::record::{Counter, Metric, Name, Shape};
use wire::{
    Batch, CounterId, DefinitionId, DeviceId, Event, Kind, Label, MetricId, ProcessId, Record,
};

use crate::folder::Folder;
use crate::frames::{Contents, PROCESS, decode, encode};
use crate::perfetto::query;

const STREAM: u32 = 7;
const DEVICE: DeviceId = DeviceId(2);

fn every_kind() -> impl Iterator<Item = Kind> {
    (0..=u8::MAX).map(Kind::from_code)
}

/// Whether events of this kind are the node's readings, and not a process's doing.
fn is_reading(kind: Kind) -> bool {
    matches!(kind.info().op, OpField::Metric | OpField::Counter)
}

/// The start of the one event of this kind. No two events overlap.
fn start_of(kind: Kind) -> u64 {
    2000 + 10 * u64::from(kind.code())
}

/// A trace with one event of every kind, each with a name or label of its own if it can have one.
fn trace_of_every_kind() -> Vec<u8> {
    let mut records: Vec<Record> = vec![
        Metric {
            id: MetricId(1),
            name: "ram.used".to_owned(),
            ..Metric::default()
        }
        .into(),
        Counter {
            id: CounterId(1),
            ..Counter::default()
        }
        .into(),
    ];
    let batches: Vec<Batch> = every_kind()
        .map(|kind| batch_of(kind, &mut records))
        .collect();
    encode(&records, &batches)
}

/// A batch with one event of this kind. What the event refers to is added to `records`.
fn batch_of(kind: Kind, records: &mut Vec<Record>) -> Batch {
    let info = kind.info();
    let start = start_of(kind);
    let mut event = Event {
        kind,
        start,
        end: start + 5,
        lane: STREAM,
        value: 3,
        ..Event::default()
    };
    if is_reading(kind) || kind == Kind::Mark {
        event.end = start;
    }
    if info.lane.has_device() {
        event.device = DEVICE;
    }
    if info.correlation != CorrelationField::Unused {
        event.correlation = 1000 + u32::from(kind.code());
    }

    // A cut numbers its definitions from the start, so it cannot keep these ids by chance.
    let name_id = DefinitionId(5000 + u32::from(kind.code()));
    let shape_id = DefinitionId(name_id.0 + 1000);
    let text = format!("text of kind {}", kind.code());
    let mut batch = Batch::new(if is_reading(kind) {
        ProcessId::NODE
    } else {
        PROCESS
    });
    match info.op {
        OpField::Shape => {
            records.push(Name { id: name_id, text }.into());
            records.push(
                Shape {
                    id: shape_id,
                    name: name_id,
                    ..Shape::default()
                }
                .into(),
            );
            event.op = shape_id.0;
        }
        OpField::Name => {
            records.push(Name { id: name_id, text }.into());
            event.op = name_id.0;
        }
        OpField::Label => batch.labels.push(Label {
            domain: String::new(),
            text,
        }),
        OpField::Metric | OpField::Counter | OpField::Code => event.op = 1,
    }
    batch.events.push(event);
    batch
}

/// An event with the text that its `op` refers to in place of the `op`, if it refers to one.
#[derive(Debug, PartialEq)]
struct Resolved {
    process: ProcessId,
    event: Event,
    text: Option<String>,
}

/// The events of a trace, in order of start.
fn resolved_events(trace: &[u8]) -> Vec<Resolved> {
    let contents = decode(trace);
    let mut resolved = Vec::new();
    for batch in &contents.batches {
        for &event in &batch.events {
            let text = match event.kind.info().op {
                OpField::Shape | OpField::Name => Some(name_of(&contents, event.definition())),
                OpField::Label => Some(batch.label(&event).unwrap().text.clone()),
                OpField::Metric | OpField::Counter | OpField::Code => None,
            };
            let op = if text.is_some() { 0 } else { event.op };
            resolved.push(Resolved {
                process: batch.process,
                event: Event { op, ..event },
                text,
            });
        }
    }
    resolved.sort_by_key(|resolved| resolved.event.start);
    resolved
}

/// The text of a name, or the name of a shape.
fn name_of(contents: &Contents, id: DefinitionId) -> String {
    for record in &contents.records {
        if let Record::Name(name) = record
            && name.id == id
        {
            return name.text.clone();
        }
        if let Record::Shape(shape) = record
            && shape.id == id
        {
            return name_of(contents, shape.name);
        }
    }
    panic!("{id} is not defined");
}

#[test]
fn a_cut_keeps_every_kind_with_its_definitions() {
    let whole = trace_of_every_kind();
    let folder = Folder::with("whole.bin", &whole);
    folder.run("gptui save whole.bin cut.bin --from 1us");

    let expected = resolved_events(&whole);
    let found = resolved_events(&folder.read("cut.bin"));
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
    assert_eq!(found.len(), every_kind().count());
}

#[test]
fn perfetto_has_every_kind_on_the_row_that_its_lane_names() {
    if !have("perfetto-query") {
        return;
    }
    let folder = Folder::with("trace", trace_of_every_kind());
    let slices = "SELECT ts || ' ' || ifnull(track.name LIKE 'GPU % stream %', 0) FROM slice \
        JOIN track ON track.id = track_id WHERE category != 'loss'";
    let [slices] = query(&folder, [slices]);

    let mut expected = Vec::new();
    for kind in every_kind().filter(|&kind| !is_reading(kind)) {
        let is_on_a_stream = kind.info().lane == LaneField::Stream;
        expected.push(format!("{} {}", start_of(kind), u8::from(is_on_a_stream)));
    }
    assert_eq!(slices, expected);
}
