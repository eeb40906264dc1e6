//! A recording as the records and events that a sampler would have made of it.

use std::collections::HashMap;

use wire::codes::{Direction, Memory, Overhead, Route};
use wire::record::{Checkpoint, Device, End, Header, Process, ProcessEnd, Shape};
use wire::{
    Batch, Catalog, DefinitionId, Encoder, EncoderOptions, Event, Kind, Label, ProcessId, Record,
};

use crate::{Decoded, Row, RowKind};

/// The id in the frames of every recording's trace.
pub(crate) const RECORDING: u32 = 0x5eed_f00d;
const PROCESS: ProcessId = ProcessId(1);

/// A real run, in the form in which it goes to an encoder.
pub struct Recording {
    /// The header, the device, the process and every definition.
    pub records: Vec<Record>,
    /// Every event in order of arrival, a range arriving when it ends.
    pub batch: Batch,
}

/// The recording of this name in `data`.
pub fn load(name: &str) -> Recording {
    Recording::from_rows(name, &crate::rows(name))
}

impl Recording {
    pub fn from_rows(name: &str, rows: &[Row]) -> Self {
        let device = Device {
            uuid: [7; 16],
            name: "NVIDIA H200".into(),
            compute_capability: [9, 0],
            ..Device::default()
        };
        let process = Process {
            id: PROCESS,
            pid: 4121,
            name: name.into(),
            cuda_since_ns: Some(0),
            ..Process::default()
        };
        let header = Header {
            command: name.into(),
            ..Header::new()
        };
        let records = vec![header.into(), device.into(), process.into()];
        let mut recording = Recording {
            records,
            batch: Batch::new(PROCESS),
        };

        let mut catalog = Catalog::default();
        let mut open_ranges = HashMap::new();
        for row in rows {
            recording.add_row(row, &mut catalog, &mut open_ranges);
        }
        recording
    }

    /// Adds a row's event and its new definitions. A range has two rows with one correlation id,
    /// and its first waits in `open_ranges`.
    fn add_row<'a>(
        &mut self,
        row: &'a Row,
        catalog: &mut Catalog,
        open_ranges: &mut HashMap<u32, &'a Row>,
    ) {
        let &Row {
            start,
            end,
            lane,
            correlation,
            ..
        } = row;
        let base = Event {
            start,
            end,
            lane,
            correlation,
            ..Event::default()
        };
        let event = match row.kind {
            RowKind::Kernel => {
                let name = catalog.name(&row.name, |record| self.records.push(record));
                let shape = catalog.shape(shape(row, name), |record| self.records.push(record));
                Event {
                    kind: Kind::Kernel,
                    op: shape.0,
                    value: row.number("graph") as i64,
                    ..base
                }
            }
            RowKind::Memcpy => Event {
                kind: Kind::Copy,
                op: route(row).to_op(),
                value: row.number("bytes") as i64,
                ..base
            },
            RowKind::Memset => Event {
                kind: Kind::Memset,
                value: row.number("bytes") as i64,
                ..base
            },
            RowKind::Driver => {
                let name = catalog.name(&row.name, |record| self.records.push(record));
                Event {
                    kind: Kind::Call,
                    op: name.0,
                    ..base
                }
            }
            RowKind::Overhead => Event {
                kind: Kind::Overhead,
                op: Overhead::from_cupti(row.name_number()).0,
                ..base
            },
            RowKind::Nvtx => {
                if let Some(began) = open_ranges.insert(correlation, row) {
                    let range = Event {
                        kind: Kind::Range,
                        start: began.start,
                        ..base
                    };
                    self.batch.push_labelled(range, Label::new("", &began.name));
                }
                return;
            }
        };
        self.batch.events.push(event);
    }

    /// What reading its trace must give.
    pub fn decoded(&self) -> Decoded {
        let mut decoded = Decoded::default();
        for record in &self.records {
            decoded.add_record(record.clone());
        }
        decoded.add_batch(&self.batch);
        decoded
    }

    pub fn end_ns(&self) -> u64 {
        self.batch
            .events
            .iter()
            .map(|event| event.end)
            .max()
            .unwrap_or(0)
    }

    /// A closed trace, flushed every `flush_ns` of its own time. Events go out once they have
    /// ended.
    pub fn encode(&self, options: EncoderOptions, flush_ns: u64) -> Vec<u8> {
        self.encode_into(Encoder::new(RECORDING, options), flush_ns)
    }

    pub(crate) fn encode_into(&self, mut encoder: Encoder, flush_ns: u64) -> Vec<u8> {
        for record in &self.records {
            encoder.push_record(record);
        }
        let mut events = self.batch.events.clone();
        events.sort_by_key(|event| event.end);
        let mut batch = Batch {
            events: Vec::new(),
            ..self.batch.clone()
        };
        let mut rest = &events[..];
        while let Some(first) = rest.first() {
            let now = (first.end / flush_ns + 1) * flush_ns;
            batch.events = rest
                .split_off(..rest.partition_point(|event| event.end < now))
                .unwrap_or(&[])
                .to_vec();
            encoder.push_batch(&batch);
            let unsent = rest
                .iter()
                .filter(|event| event.kind.is_gpu_work())
                .map(|event| event.start);
            let complete_ns = unsent.fold(now.min(self.end_ns()), u64::min);
            encoder.push_record(
                &Checkpoint {
                    process: PROCESS,
                    complete_ns,
                    ..Checkpoint::default()
                }
                .into(),
            );
            encoder.flush();
        }
        encoder.push_record(&ProcessEnd::flushed(PROCESS, self.end_ns()).into());
        encoder.push_record(&End::at(self.end_ns()).into());
        std::mem::take(encoder.output())
    }

    /// A closed trace with the settings of a sampler that writes a file.
    pub fn to_trace(&self) -> Vec<u8> {
        self.encode(EncoderOptions::default(), 250_000_000)
    }
}

fn shape(row: &Row, name: DefinitionId) -> Shape {
    let [static_shared_bytes, dynamic_shared_bytes] = row.numbers("smem").map(|bytes| bytes as u32);
    Shape {
        name,
        grid: row.numbers("grid").map(|size| size as u32),
        block: row.numbers("block").map(|size| size as u32),
        registers: row.number("regs") as u32,
        static_shared_bytes,
        dynamic_shared_bytes,
        ..Shape::default()
    }
}

fn route(row: &Row) -> Route {
    Route {
        direction: Direction(row.name_number() as u8),
        source: Memory(row.number("src") as u8),
        destination: Memory(row.number("dst") as u8),
    }
}
