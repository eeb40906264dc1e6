//! Writes one sequence of packets, in which each repeated text stands once.

use std::io::Write;

use prost::Message;
use rustc_hash::FxHashMap;

use super::proto::{
    self, DebugAnnotation, InternedData, InternedString, TracePacket, TrackDescriptor, TrackEvent,
};
use crate::Error;

const SEQUENCE_ID: u32 = 1;
const BUFFER_BYTES: usize = 256 << 10;

/// The text of a range or note is interned if it is at least this long. Shorter ones are too many
/// to remember.
const LONG_TEXT_BYTES: usize = 1 << 10;

/// No more long texts are interned once they take this much memory together.
const MAX_INTERNED_TEXT_BYTES: usize = 64 << 20;

/// One of Perfetto's tables of interned texts.
#[derive(Clone, Copy)]
enum Table {
    Categories,
    Names,
    ArgumentNames,
    ArgumentValues,
}

pub struct Packets<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    /// For each [`Table`], the id of each text in it.
    tables: [FxHashMap<String, u64>; 4],
    /// The texts that were interned since the last event, which go out with the next.
    unsent_texts: Option<InternedData>,
    /// The size of the long texts that are interned.
    interned_text_bytes: usize,
    last_track_uuid: u64,
}

impl<'a> Packets<'a> {
    /// Begins the sequence. `wall_ns` is the wall clock at time 0, or 0 if that is not known.
    pub fn new(out: &'a mut dyn Write, wall_ns: u64) -> Result<Self, Error> {
        let mut packets = Packets {
            out,
            buffer: Vec::new(),
            tables: Default::default(),
            unsent_texts: None,
            interned_text_bytes: 0,
            last_track_uuid: 0,
        };
        let mut first = TracePacket {
            sequence_flags: proto::SEQ_INCREMENTAL_STATE_CLEARED,
            ..TracePacket::default()
        };
        if wall_ns > 0 {
            let clocks = vec![
                proto::Clock {
                    clock_id: proto::CLOCK_BOOTTIME,
                    timestamp: Some(0),
                },
                proto::Clock {
                    clock_id: proto::CLOCK_REALTIME,
                    timestamp: Some(wall_ns),
                },
            ];
            first.clock_snapshot = Some(proto::ClockSnapshot { clocks });
        }
        packets.write(first)?;
        Ok(packets)
    }

    /// Gives the track a uuid, writes it, and returns the uuid.
    pub fn write_track(&mut self, track: TrackDescriptor) -> Result<u64, Error> {
        self.last_track_uuid += 1;
        let uuid = self.last_track_uuid;
        self.write(TracePacket {
            track_descriptor: Some(TrackDescriptor { uuid, ..track }),
            ..Default::default()
        })?;
        Ok(uuid)
    }

    /// Writes an event of one of the types `proto::TYPE_*`.
    pub fn write_event(
        &mut self,
        time: u64,
        track_uuid: u64,
        r#type: u32,
        event: TrackEvent,
    ) -> Result<(), Error> {
        let interned_data = self.unsent_texts.take();
        self.write(TracePacket {
            timestamp: Some(time),
            track_event: Some(TrackEvent {
                track_uuid,
                r#type,
                ..event
            }),
            interned_data,
            sequence_flags: proto::SEQ_NEEDS_INCREMENTAL_STATE,
            ..TracePacket::default()
        })
    }

    /// Makes an event whose name recurs, such as a kernel's.
    pub fn event_with_name(&mut self, category: &str, name: &str) -> TrackEvent {
        let name_iid = self.intern(Table::Names, name);
        TrackEvent {
            name_iid,
            ..self.event_in(category)
        }
    }

    /// Makes an event whose text may be unique to it, such as a range's.
    pub fn event_with_text(&mut self, category: &str, text: &str) -> TrackEvent {
        if text.len() < LONG_TEXT_BYTES || self.interned_text_bytes >= MAX_INTERNED_TEXT_BYTES {
            return TrackEvent {
                name: Some(text.to_owned()),
                ..self.event_in(category)
            };
        }
        if !self.tables[Table::Names as usize].contains_key(text) {
            self.interned_text_bytes += text.len();
        }
        self.event_with_name(category, text)
    }

    fn event_in(&mut self, category: &str) -> TrackEvent {
        TrackEvent {
            category_iids: vec![self.intern(Table::Categories, category)],
            ..TrackEvent::default()
        }
    }

    /// Adds an argument with a number to the event.
    pub fn add_number(&mut self, event: &mut TrackEvent, name: &str, value: impl Into<i64>) {
        event.debug_annotations.push(DebugAnnotation {
            name_iid: self.intern(Table::ArgumentNames, name),
            int_value: Some(value.into()),
            string_value_iid: None,
        });
    }

    /// Adds an argument with a text to the event.
    pub fn add_text(&mut self, event: &mut TrackEvent, name: &str, value: &str) {
        event.debug_annotations.push(DebugAnnotation {
            name_iid: self.intern(Table::ArgumentNames, name),
            int_value: None,
            string_value_iid: Some(self.intern(Table::ArgumentValues, value)),
        });
    }

    fn intern(&mut self, table: Table, text: &str) -> u64 {
        let known = &mut self.tables[table as usize];
        if let Some(&iid) = known.get(text) {
            return iid;
        }
        let iid = known.len() as u64 + 1;
        known.insert(text.to_owned(), iid);
        let unsent = self.unsent_texts.get_or_insert_default();
        let list = match table {
            Table::Categories => &mut unsent.event_categories,
            Table::Names => &mut unsent.event_names,
            Table::ArgumentNames => &mut unsent.debug_annotation_names,
            Table::ArgumentValues => &mut unsent.debug_annotation_string_values,
        };
        list.push(InternedString {
            iid,
            text: text.to_owned(),
        });
        iid
    }

    fn write(&mut self, packet: TracePacket) -> Result<(), Error> {
        let packet = Some(TracePacket {
            trusted_packet_sequence_id: SEQUENCE_ID,
            ..packet
        });
        proto::Trace { packet }
            .encode(&mut self.buffer)
            .expect("a vector grows");
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.out.write_all(&self.buffer).map_err(Error::Write)?;
        self.buffer.clear();
        Ok(())
    }
}
