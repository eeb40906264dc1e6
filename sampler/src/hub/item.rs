//! What the hub hands to sinks.

use std::sync::Arc;

use wire::record::End;
use wire::{Batch, Record};

/// One record or one batch of events. All sinks share its memory.
#[derive(Clone)]
pub enum Item {
    Record(Arc<Record>),
    Events(Arc<Batch>),
}

impl Item {
    pub fn record(record: impl Into<Record>) -> Self {
        Item::Record(Arc::new(record.into()))
    }

    /// The memory that the item counts for in a queue.
    pub fn bytes(&self) -> usize {
        match self {
            Item::Record(record) => size_of::<Record>() + content_bytes(record),
            Item::Events(batch) => batch.bytes(),
        }
    }

    /// The end of the recording, if that is what the item is.
    pub fn as_end(&self) -> Option<End> {
        if let Item::Record(record) = self
            && let Record::End(end) = **record
        {
            return Some(end);
        }
        None
    }
}

/// The size of a record's text or list, for the records that can come in great number and at great
/// length.
fn content_bytes(record: &Record) -> usize {
    match record {
        Record::Name(name) => name.text.len(),
        Record::Output(output) => output.text.len(),
        Record::Holdings(holdings) => size_of_val(&holdings.holders[..]),
        Record::Header(_)
        | Record::Checkpoint(_)
        | Record::Shape(_)
        | Record::Stack(_)
        | Record::Metric(_)
        | Record::Device(_)
        | Record::Process(_)
        | Record::Thread(_)
        | Record::ProcessEnd(_)
        | Record::Hole(_)
        | Record::Note(_)
        | Record::Exit(_)
        | Record::End(_)
        | Record::Trigger(_)
        | Record::Cut(_)
        | Record::Outline(_)
        | Record::Totals(_)
        | Record::Stalls(_)
        | Record::Counter(_)
        | Record::Counts(_) => 0,
    }
}
