//! Runs an import and reads its frames back.

use std::collections::HashMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use formats::{Error, ImportOptions, Input};
use wire::block::Unpacker;
use wire::record::Shape;
use wire::{Batch, Content, Event, Kind, Record, Splitter};

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn frames(bytes: impl Into<Vec<u8>>, options: &ImportOptions) -> Result<Vec<u8>, Error> {
    let mut frames = Vec::new();
    Input::open(Cursor::new(bytes.into()), None)?.import(options, &mut frames)?;
    Ok(frames)
}

pub fn import(bytes: impl Into<Vec<u8>>) -> Imported {
    Imported::read(&frames(bytes, &ImportOptions::default()).unwrap())
}

pub fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    frames(bytes, &ImportOptions::default()).expect_err("a refusal").to_string()
}

/// An event with the name of its kernel, call, metric or range (`domain:text`).
#[derive(Clone, Debug, PartialEq)]
pub struct Named {
    pub pid: u32,
    pub name: String,
    pub shape: Shape,
    pub event: Event,
}

#[derive(Default)]
pub struct Imported {
    pub records: Vec<Record>,
    pub events: Vec<Named>,
}

/// The records of one kind in an [`Imported`].
macro_rules! records {
    ($imported:expr, $kind:ident) => {
        Vec::from_iter($imported.records.iter().filter_map(|record| match record {
            wire::Record::$kind(record) => Some(record),
            _ => None,
        }))
    };
}
pub(crate) use records;

impl Imported {
    /// Fails unless everything is defined before its use.
    pub fn read(mut bytes: &[u8]) -> Self {
        let (mut splitter, mut unpacker, mut imported) = (Splitter::default(), Unpacker::default(), Self::default());
        let (mut names, mut shapes, mut metrics) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut pids = HashMap::from([(wire::ProcessId::NODE, 0)]);
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            let mut batch = Batch::default();
            match Content::parse(&piece.frame.unwrap()).unwrap() {
                Content::Block(block) => unpacker.unpack(&block, &mut batch).unwrap(),
                Content::Record(Record::Name(name)) => _ = names.insert(name.id, name.text),
                Content::Record(Record::Shape(shape)) => _ = shapes.insert(shape.id, shape),
                Content::Record(record) if imported.records.contains(&record) => {}
                Content::Record(record) => {
                    match &record {
                        Record::Metric(metric) => _ = metrics.insert(metric.id, metric.name.clone()),
                        Record::Process(process) => _ = pids.insert(process.id, process.pid),
                        _ => {}
                    }
                    imported.records.push(record);
                }
                Content::Unknown => panic!("an unknown frame"),
            }
            for &event in &batch.events {
                let shape = if event.kind == Kind::Kernel { shapes[&event.definition()] } else { Shape::default() };
                let shape = batch.overrides_of(&event).map_or(shape, |overrides| overrides.apply(&shape));
                let name = match event.kind {
                    Kind::Kernel => names[&shape.name].clone(),
                    Kind::Call => names[&event.definition()].clone(),
                    Kind::Sample => metrics[&event.metric()].clone(),
                    _ => batch.label(&event).map_or(String::new(), |label| format!("{}:{}", label.domain, label.text)),
                };
                imported.events.push(Named { pid: pids[&batch.process], name, shape, event });
            }
        }
        imported.events.sort_by_key(|named| named.event.start);
        imported
    }

    pub fn of(&self, kind: Kind) -> Vec<&Named> {
        self.events.iter().filter(|named| named.event.kind == kind).collect()
    }

    pub fn spans(&self, kind: Kind) -> Vec<(&str, u64, u64)> {
        self.of(kind).into_iter().map(|named| (&*named.name, named.event.start, named.event.end)).collect()
    }

    pub fn says(&self, words: &str) -> bool {
        records!(self, Note).iter().any(|note| note.text.contains(words))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.records.last(), Some(Record::End(_)))
    }
}
