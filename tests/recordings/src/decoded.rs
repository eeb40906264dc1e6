//! A whole stream in memory, for tests that look at exactly what was written.

use std::collections::HashMap;

use wire::block::Unpacker;
use wire::codes::HoleCause;
use wire::kinds::OpField;
use wire::record::Shape;
use wire::stack::Entry;
use wire::{
    Batch, Content, DefinitionId, Event, Kind, Label, MetricId, Overrides, ProcessId, Record,
    Splitter,
};

/// An event with its numbers looked up, so that events of different streams can be compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub process: ProcessId,
    pub event: Event,
    /// The name of a kernel, a call, a metric, a range or a mark.
    pub name: String,
    pub domain: String,
    /// A kernel's launch shape, without its ids.
    pub shape: Option<Shape>,
    /// The entries of the event's own stack, outermost first.
    pub stack: Vec<Entry<String>>,
}

impl Resolved {
    fn full_name(&self) -> String {
        if self.domain.is_empty() {
            self.name.clone()
        } else {
            format!("{}:{}", self.domain, self.name)
        }
    }
}

/// The records and the events of a stream.
#[derive(Default)]
pub struct Decoded {
    pub records: Vec<Record>,
    pub events: Vec<Resolved>,
    /// Pieces that were not frames, the cut end of a growing file included.
    pub skipped: usize,
    definitions: HashMap<DefinitionId, Record>,
    metrics: HashMap<MetricId, String>,
}

impl Decoded {
    pub fn read(path: impl AsRef<std::path::Path>) -> Self {
        Self::of(&std::fs::read(path).unwrap_or_default())
    }

    pub fn of(mut bytes: &[u8]) -> Self {
        let mut splitter = Splitter::default();
        let mut unpacker = Unpacker::default();
        let mut batch = Batch::default();
        let mut decoded = Decoded::default();
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            match piece
                .frame
                .map(|frame| Content::parse(&frame).expect("a well-formed frame"))
            {
                Ok(Content::Block(block)) => {
                    unpacker
                        .unpack(&block, &mut batch)
                        .expect("a well-formed block");
                    decoded.add_batch(&batch);
                }
                Ok(Content::Record(record)) => decoded.add_record(record),
                Ok(Content::Unknown) | Err(_) => decoded.skipped += 1,
            }
        }
        decoded.skipped += usize::from(splitter.finish().is_some());
        decoded
    }

    pub fn add_record(&mut self, record: Record) {
        match &record {
            Record::Name(wire::record::Name { id, .. })
            | Record::Shape(Shape { id, .. })
            | Record::Stack(wire::record::Stack { id, .. }) => {
                self.definitions.insert(*id, record.clone());
            }
            Record::Metric(metric) => {
                self.metrics.insert(metric.id, metric.name.clone());
            }
            _ => {}
        }
        self.records.push(record);
    }

    pub fn add_batch(&mut self, batch: &Batch) {
        for &event in &batch.events {
            let shape = match self.definitions.get(&event.definition()) {
                Some(&Record::Shape(shape)) if event.kind == Kind::Kernel => Some(shape),
                _ => None,
            };
            let Label { domain, text } = batch.label(&event).cloned().unwrap_or_default();
            let name = match event.kind.info().op {
                OpField::Shape => shape.map_or(String::new(), |shape| self.name(shape.name)),
                OpField::Name => self.name(event.definition()),
                OpField::Metric => self
                    .metrics
                    .get(&event.metric())
                    .cloned()
                    .unwrap_or_default(),
                OpField::Label => text,
                OpField::Counter | OpField::Code => String::new(),
            };
            let overrides = batch.overrides_of(&event).unwrap_or(&Overrides::NONE);
            let stack = self.stack(event.stack);
            let op = if name.is_empty() { event.op } else { 0 };
            let event = Event {
                op,
                overrides: 0,
                stack: DefinitionId::NONE,
                ..event
            };
            let shape = shape.map(|shape| Shape {
                id: DefinitionId(0),
                name: DefinitionId(0),
                ..overrides.apply(&shape)
            });
            self.events.push(Resolved {
                process: batch.process,
                event,
                name,
                domain,
                shape,
                stack,
            });
        }
    }

    /// The entries of a stack, of which one that has not been defined has none.
    fn stack(&self, id: DefinitionId) -> Vec<Entry<String>> {
        let Some(Record::Stack(stack)) = self.definitions.get(&id) else {
            return Vec::new();
        };
        let entries = stack.entries.iter();
        entries
            .map(|entry| entry.map(|&id| self.name(id)))
            .collect()
    }

    /// The text of a name, which is empty if it has not been defined.
    fn name(&self, id: DefinitionId) -> String {
        match self.definitions.get(&id) {
            Some(Record::Name(name)) => name.text.clone(),
            _ => String::new(),
        }
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<&Resolved> {
        self.events
            .iter()
            .filter(|resolved| resolved.event.kind == kind)
            .collect()
    }

    /// How many events are of this kind.
    pub fn count(&self, kind: Kind) -> usize {
        self.of_kind(kind).len()
    }

    /// The names of the events of this kind, in the order in which they began. A name in an NVTX
    /// domain reads `DOMAIN:NAME`.
    pub fn names(&self, kind: Kind) -> Vec<String> {
        let mut events = self.of_kind(kind);
        events.sort_by_key(|resolved| (resolved.event.start, resolved.event.correlation));
        events.into_iter().map(Resolved::full_name).collect()
    }

    pub fn has_hole(&self, cause: HoleCause) -> bool {
        crate::records_of!(self, Hole)
            .iter()
            .any(|hole| hole.cause == cause)
    }

    /// The text of every note, a line each.
    pub fn notes(&self) -> String {
        crate::records_of!(self, Note)
            .iter()
            .map(|note| note.text.clone() + "\n")
            .collect()
    }
}

/// `records_of!(decoded, Hole)` lists the records of one kind.
#[macro_export]
macro_rules! records_of {
    ($decoded:expr, $kind:ident) => {
        $decoded
            .records
            .iter()
            .filter_map(|record| {
                if let wire::Record::$kind(inner) = record {
                    Some(inner.clone())
                } else {
                    None
                }
            })
            .collect::<Vec<_>>()
    };
}
