//! One type for a record of any kind.

use serde::{Serialize, Serializer};

use crate::Error;
use crate::frame::{Body, Frame};
use crate::record::{self, with_records};

macro_rules! record_enum {
    ($($kind:literal => $type:ident $(<$text:ident>)?,)*) => {
        /// Any record.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record<S = String> {
            $($type(record::$type $(<$text>)?),)*
        }

        $(impl<S> From<record::$type $(<$text>)?> for Record<S> {
            fn from(record: record::$type $(<$text>)?) -> Self {
                Record::$type(record)
            }
        })*

        impl Serialize for Record {
            fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
                match self {
                    $(Record::$type(record) => record.serialize(serializer),)*
                }
            }
        }

        impl Body for Record {
            fn kind(&self) -> u32 {
                match self {
                    $(Record::$type(_) => $kind,)*
                }
            }
        }

        /// Reads a frame's body, without checking its limits. Returns `None` for an unknown kind.
        pub(crate) fn parse_record(frame: &Frame<'_>) -> Result<Option<Record>, Error> {
            Ok(match frame.kind {
                $($kind => Some(Record::$type(frame.read(concat!(stringify!($type), " record"))?)),)*
                _ => None,
            })
        }
    };
}

with_records!(record_enum);

impl Record {
    /// The latest moment of the recording that the record mentions, or 0.
    pub fn latest_time(&self) -> u64 {
        match self {
            Record::Header(header) => header.begin_ns,
            Record::Checkpoint(checkpoint) => checkpoint.complete_ns.max(checkpoint.newest_ns),
            Record::Process(process) => process.start_ns.max(process.cuda_since_ns.unwrap_or(0)),
            Record::ProcessEnd(end) => end.time_ns,
            Record::Hole(hole) => hole.end_ns,
            Record::Note(note) => note.time_ns,
            Record::Trigger(trigger) => trigger.start_ns.max(trigger.end_ns),
            Record::Exit(exit) => exit.time_ns,
            Record::End(end) => end.time_ns,
            Record::Cut(cut) => cut.from_ns.unwrap_or(0),
            Record::Totals(totals) => totals.since_ns.max(totals.until_ns),
            Record::Outline(outline) => outline.start_ns.max(outline.end_ns),
            Record::Output(output) => output.time_ns,
            Record::Counter(_) | Record::Counts(_) | Record::Stalls(_) => 0,
            Record::Holdings(holdings) => holdings.time_ns,
            Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Thread(_) => 0,
        }
    }
}
