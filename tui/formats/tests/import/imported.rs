//! Runs an import and reads its frames back.

use std::collections::HashMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use formats::{Error, ImportOptions, Input};
use wire::block::Unpacker;
use wire::kinds::OpField;
use wire::record::Shape;
use wire::{Batch, Content, DefinitionId, Event, Kind, MetricId, ProcessId, Record, Splitter};

/// The path of a file in `tests/data`.
pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data")
        .join(name)
}

pub fn frames(bytes: impl Into<Vec<u8>>, options: &ImportOptions) -> Result<Vec<u8>, Error> {
    let mut frames = Vec::new();
    Input::open(Cursor::new(bytes.into()), None)?.import(options, &mut frames)?;
    Ok(frames)
}

pub fn import(bytes: impl Into<Vec<u8>>) -> Imported {
    Imported::read(&frames(bytes, &ImportOptions::default()).unwrap())
}

/// The message with which an import of these bytes fails.
pub fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    frames(bytes, &ImportOptions::default())
        .expect_err("a refusal")
        .to_string()
}

/// An event with the name of its kernel, call, metric or range (`domain:text`).
#[derive(Clone, Debug, PartialEq)]
pub struct Named {
    pub pid: u32,
    pub name: String,
    pub shape: Shape,
    pub event: Event,
    /// The entries of its stack as `file:line function`, outermost first.
    pub stack: Vec<String>,
}

/// What an import wrote.
#[derive(Default)]
pub struct Imported {
    /// Each different record, other than names and shapes.
    pub records: Vec<Record>,
    /// How many shapes were defined.
    pub shape_count: usize,
    /// The events in order of start.
    pub events: Vec<Named>,
}

/// The records of one kind in an [`Imported`].
macro_rules! records {
    ($imported:expr, $kind:ident) => {{
        let mut found = Vec::new();
        for record in &$imported.records {
            if let wire::Record::$kind(record) = record {
                found.push(record);
            }
        }
        found
    }};
}
pub(crate) use records;

/// What the ids in a stream stand for, as far as it has been read.
#[derive(Default)]
struct Definitions {
    names: HashMap<DefinitionId, String>,
    shapes: HashMap<DefinitionId, Shape>,
    stacks: HashMap<DefinitionId, Vec<String>>,
    metrics: HashMap<MetricId, String>,
    pids: HashMap<ProcessId, u32>,
}

impl Definitions {
    fn add(&mut self, record: &Record) {
        if let Record::Name(name) = record {
            self.names.insert(name.id, name.text.clone());
        } else if let Record::Shape(shape) = record {
            self.shapes.insert(shape.id, *shape);
        } else if let Record::Stack(stack) = record {
            let mut lines = Vec::new();
            for entry in stack.entries.iter() {
                let entry = entry.map(|&id| match id {
                    DefinitionId::NONE => "",
                    id => &self.names[&id],
                });
                lines.push(format!("{}:{} {}", entry.file, entry.line, entry.function));
            }
            self.stacks.insert(stack.id, lines);
        } else if let Record::Metric(metric) = record {
            self.metrics.insert(metric.id, metric.name.clone());
        } else if let Record::Process(process) = record {
            self.pids.insert(process.id, process.pid);
        }
    }

    fn resolve(&self, batch: &Batch, event: Event) -> Named {
        let mut shape = Shape::default();
        let name = match event.kind.info().op {
            OpField::Shape => {
                shape = self.shapes[&event.definition()];
                if let Some(overrides) = batch.overrides_of(&event) {
                    shape = overrides.apply(&shape);
                }
                self.names[&shape.name].clone()
            }
            OpField::Name => self.names[&event.definition()].clone(),
            OpField::Metric => self.metrics[&event.metric()].clone(),
            OpField::Label => {
                let label = batch.label(&event).unwrap();
                format!("{}:{}", label.domain, label.text)
            }
            OpField::Counter | OpField::Code => String::new(),
        };
        let pid = if batch.process == ProcessId::NODE {
            0
        } else {
            self.pids[&batch.process]
        };
        Named {
            pid,
            name,
            shape,
            event,
            stack: match event.stack {
                DefinitionId::NONE => Vec::new(),
                id => self.stacks[&id].clone(),
            },
        }
    }
}

impl Imported {
    /// Decodes frames. It panics unless everything is defined before its use.
    pub fn read(mut bytes: &[u8]) -> Self {
        let mut splitter = Splitter::default();
        let mut unpacker = Unpacker::default();
        let mut definitions = Definitions::default();
        let mut imported = Self::default();
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            match Content::parse(&piece.frame.unwrap()).unwrap() {
                Content::Block(block) => {
                    let mut batch = Batch::default();
                    unpacker.unpack(&block, &mut batch).unwrap();
                    imported.events.extend(
                        batch
                            .events
                            .iter()
                            .map(|&event| definitions.resolve(&batch, event)),
                    );
                }
                Content::Record(record) => {
                    definitions.add(&record);
                    let is_definition = matches!(
                        record,
                        Record::Name(_) | Record::Shape(_) | Record::Stack(_)
                    );
                    if is_definition {
                        imported.shape_count += usize::from(matches!(record, Record::Shape(_)));
                    } else if !imported.records.contains(&record) {
                        imported.records.push(record);
                    }
                }
                Content::Unknown => panic!("an unknown frame"),
            }
        }
        imported.events.sort_by_key(|named| named.event.start);
        imported
    }

    pub fn of(&self, kind: Kind) -> Vec<&Named> {
        self.events
            .iter()
            .filter(|named| named.event.kind == kind)
            .collect()
    }

    /// The name, start and end of each event of this kind, to compare with a literal list.
    pub fn spans(&self, kind: Kind) -> Vec<(&str, u64, u64)> {
        self.of(kind)
            .into_iter()
            .map(|named| (&*named.name, named.event.start, named.event.end))
            .collect()
    }

    /// Whether any note has these words.
    pub fn says(&self, words: &str) -> bool {
        records!(self, Note)
            .iter()
            .any(|note| note.text.contains(words))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.records.last(), Some(Record::End(_)))
    }
}
