//! Writes a log's rows as samples, with notes on what had to be assumed.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use wire::codes::Level;
use wire::record::{Device, End, Header, Metric};
use wire::{Batch, DeviceId, Event, ProcessId};

use super::gpus::Gpus;
use super::{Reading, Row};
use crate::Error;
use crate::import::log::clock::Clock;
use crate::import::metric_table::MetricTable;
use crate::writer::TraceWriter;

#[derive(Clone, Copy)]
enum NoteId {
    Header = 1,
    Gpus,
    Interval,
    Jumps,
    SummerTime,
    UnreadFields,
    BrokenLines,
}

/// What the lines around the rows have shown.
#[derive(Default)]
pub struct Remarks {
    pub lacks_header: bool,
    pub unread_fields: Vec<String>,
    pub broken_lines: u64,
}

pub struct LogWriter<'a> {
    writer: TraceWriter<'a>,
    gpus: Gpus,
    clock: Clock,
    metrics: MetricTable,
    /// The GPUs that have had a row in the latest poll. All its rows get the time of the first.
    polled: BTreeSet<DeviceId>,
    /// The samples since the last flush.
    batch: Batch,
}

impl<'a> LogWriter<'a> {
    pub fn new(
        first: &Row,
        gpus: Gpus,
        interval: Option<Duration>,
        out: &'a mut dyn Write,
    ) -> Self {
        let header = Header {
            producer: "nvidia-smi".into(),
            wall_ns: first.wall_ns().unwrap_or(0),
            ..Header::new()
        };
        let values: Vec<i64> = first.readings.iter().map(|reading| reading.value).collect();
        LogWriter {
            writer: TraceWriter::new(header, values, out),
            gpus,
            clock: Clock::new(interval),
            metrics: MetricTable::default(),
            polled: BTreeSet::new(),
            batch: Batch::new(ProcessId::NODE),
        }
    }

    pub fn add(&mut self, row: &Row) -> Result<(), Error> {
        let Some(gpu) = self.gpus.of(row)? else {
            return Ok(());
        };
        if self.polled.is_empty() || self.polled.contains(&gpu) {
            self.polled.clear();
            if self.clock.is_repeat(row.stamp) {
                self.clock.next_repeat(1);
            } else {
                self.clock.next(row.stamp);
            }
        }
        self.polled.insert(gpu);
        let time = self.clock.last_ns();
        if time >= wire::limits::TIME_NS {
            return Err(Error::limit(
                "the time from the first row to the last",
                "146 years",
            ));
        }

        if let Some(name) = &row.name {
            self.writer.record(Device {
                id: gpu,
                name: name.clone(),
                ..Device::default()
            });
        }
        for Reading { sensor, value } in &row.readings {
            let name = format!("gpu{gpu}.{}", sensor.metric);
            let metric = self.metrics.id(&name, || Metric {
                unit: sensor.unit.symbol.into(),
                decimals: sensor.unit.decimals,
                source: wire::limits::clip(&sensor.field).to_owned(),
                ..Metric::default()
            })?;
            self.batch.events.push(Event::sample(metric, time, *value));
        }
        Ok(())
    }

    /// Writes the new samples, and all records again. The encoder passes on only those that
    /// changed.
    pub fn flush(&mut self, remarks: &Remarks) -> Result<(), Error> {
        let interval_ns = self.clock.interval_ns();
        for metric in self.metrics.all() {
            self.writer.record(Metric {
                interval_ns,
                ..metric.clone()
            });
        }
        self.writer.batch(&self.batch);
        self.batch.events.clear();
        self.note_lines(remarks);
        self.note_gpus();
        self.note_times();
        self.writer.flush()
    }

    pub fn finish(mut self, remarks: &Remarks) -> Result<(), Error> {
        self.flush(remarks)?;
        self.writer.record(End::at(self.clock.last_ns()));
        self.writer.flush()
    }

    fn note(&mut self, id: NoteId, level: Level, text: &str) {
        self.writer.note(id as u32, level, text);
    }

    fn note_lines(&mut self, remarks: &Remarks) {
        if remarks.lacks_header {
            let text = "The log has no header, so its readings are named after their columns. \
                To name them, put the query's fields first: \
                (echo timestamp,utilization.gpu,...; cat FILE) | gptui -";
            self.note(NoteId::Header, Level::WARNING, text);
        }
        if !remarks.unread_fields.is_empty() {
            let text = format!("Not imported: {}.", remarks.unread_fields.join(", "));
            self.note(NoteId::UnreadFields, Level::INFO, &text);
        }
        if remarks.broken_lines > 0 {
            let text = format!(
                "Lines that do not fit the columns, and were left out: {}.",
                remarks.broken_lines
            );
            self.note(NoteId::BrokenLines, Level::WARNING, &text);
        }
    }

    fn note_gpus(&mut self) {
        let Gpus::InTurn(turns) = &self.gpus else {
            return;
        };
        let assumption = match turns.count {
            1 => "all are taken to be of one".to_owned(),
            count => format!("by their times they are taken to be of {count} in turn"),
        };
        let text = format!(
            "The rows do not name their GPU, so {assumption}. The field `index` leaves no doubt."
        );
        // Times would have shown several GPUs. Without them the rows may well be mixed.
        let level = if self.clock.has_unstamped_lines {
            Level::WARNING
        } else {
            Level::INFO
        };
        self.note(NoteId::Gpus, level, &text);
    }

    fn note_times(&mut self) {
        if self.clock.is_interval_assumed() {
            let text = "The log has no field `timestamp`, so its polls are taken to be 1 s apart. \
                If they were not, give their interval, as in `--interval 100ms`.";
            self.note(NoteId::Interval, Level::WARNING, text);
        }
        if self.clock.has_jumped {
            let text = "The log's clock jumps back, or ahead by over a year. \
                Rows after a jump follow on directly.";
            self.note(NoteId::Jumps, Level::WARNING, text);
        }
        if self.clock.calendar.summer_time_began || self.clock.calendar.summer_time_ended {
            let text = "The log's times skip or repeat one hour of the night. \
                That is taken as the start or the end of summer time.";
            self.note(NoteId::SummerTime, Level::WARNING, text);
        }
    }
}
