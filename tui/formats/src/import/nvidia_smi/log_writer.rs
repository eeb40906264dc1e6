//! Writes a log's rows as samples, with notes on what had to be assumed.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use wire::DeviceId;
use wire::codes::Level;
use wire::record::{Device, Header, Metric};

use super::gpus::Gpus;
use super::row::{Reading, Row};
use crate::Error;
use crate::import::log::clock::Clock;
use crate::import::log::handover::LineWriter;
use crate::import::log::sample_writer::SampleWriter;
use crate::import::log::stamp::{Day, SECOND, Stamp};

const LOST_MILLISECONDS: &str = "its times have lost their milliseconds, so the polls within a \
    second cannot be told apart. Open the log that nvidia-smi wrote, or have the spreadsheet save \
    that column with the format yyyy/mm/dd hh:mm:ss.000";

#[derive(Clone, Copy)]
enum NoteId {
    Header = 1,
    Gpus,
    Interval,
    Date,
    UnreadFields,
    BrokenLines,
    UnreadableCells,
    CutCells,
}

/// How often something went wrong, and what the first case was.
#[derive(Default)]
pub struct Cases {
    count: u64,
    pub first: Option<String>,
}

impl Cases {
    pub fn add(&mut self, case: String) {
        self.count += 1;
        self.first.get_or_insert(case);
    }
}

/// What the lines around the rows have shown.
#[derive(Default)]
pub struct Remarks {
    pub lacks_header: bool,
    pub unread_fields: Vec<String>,
    pub broken_lines: Cases,
    pub unreadable_cells: Cases,
    /// The last cells of lines without an end, which may have gone on.
    pub cut_cells: Cases,
}

pub struct LogWriter<'a> {
    writer: SampleWriter<'a>,
    gpus: Gpus,
    /// The first row's time, which dates the recording.
    first_stamp: Option<Stamp>,
    /// The GPUs that have had a row in the latest poll. All its rows get the time of the first.
    polled: BTreeSet<DeviceId>,
}

impl LineWriter for LogWriter<'_> {
    type Line = Row;

    fn add(&mut self, row: &Row) -> Result<(), Error> {
        let Some(gpu) = self.gpus.of(row)? else {
            return Ok(());
        };
        self.place(row.stamp, gpu)?;
        if let Some(name) = &row.name {
            self.writer.trace.record(Device {
                id: gpu,
                name: name.clone(),
                ..Device::default()
            });
        }
        for Reading { sensor, value } in &row.readings {
            let name = format!("gpu{gpu}.{}", sensor.metric);
            let metric = self.writer.metrics.id(&name, || Metric {
                unit: sensor.unit.symbol.into(),
                decimals: sensor.unit.decimals,
                source: wire::limits::clip(&sensor.field).to_owned(),
                ..Metric::default()
            })?;
            self.writer.add(metric, *value)?;
        }
        Ok(())
    }
}

fn header(first: Option<Stamp>, clock: &Clock) -> Header<String> {
    let wall_ns = first.and_then(|stamp| clock.calendar.wall_ns(stamp));
    Header {
        producer: "nvidia-smi".into(),
        wall_ns: wall_ns.unwrap_or(0),
        ..Header::new()
    }
}

impl<'a> LogWriter<'a> {
    pub fn new(
        first: &Row,
        gpus: Gpus,
        interval: Option<Duration>,
        out: &'a mut dyn Write,
    ) -> Self {
        let clock = Clock::new(interval);
        let values: Vec<i64> = first.readings.iter().map(|reading| reading.value).collect();
        LogWriter {
            writer: SampleWriter::new(header(first.stamp, &clock), values, clock, out),
            gpus,
            first_stamp: first.stamp,
            polled: BTreeSet::new(),
        }
    }

    /// Moves the clock on if a row begins a poll.
    fn place(&mut self, stamp: Option<Stamp>, gpu: DeviceId) -> Result<(), Error> {
        let clock = &mut self.writer.clock;
        let begins_poll = self.polled.is_empty() || self.polled.contains(&gpu);
        let is_repeat = clock.is_repeat(stamp);
        // nvidia-smi always prints milliseconds, and rows without a name need them to show their GPU.
        let has_whole_seconds = stamp.is_some_and(|stamp| stamp.resolution_ns == SECOND);
        if is_repeat && has_whole_seconds && (begins_poll || matches!(self.gpus, Gpus::InTurn(_))) {
            return Err(Error::Malformed(LOST_MILLISECONDS.to_owned()));
        }

        if begins_poll {
            self.polled.clear();
            if is_repeat {
                clock.next_repeat(1);
            } else {
                clock.next(stamp);
            }
        }
        self.polled.insert(gpu);
        self.writer.time().map(drop)
    }

    /// Writes the new samples, and all records again. The encoder passes on only those that
    /// changed.
    pub fn flush(&mut self, remarks: &Remarks) -> Result<(), Error> {
        // Later dates can show that the first one had its day first.
        let header = header(self.first_stamp, &self.writer.clock);
        self.writer.trace.record(header);
        self.note_lines(remarks);
        self.note_cells(remarks);
        self.note_gpus();
        self.note_times();
        self.writer.flush()
    }

    pub fn finish(mut self, remarks: &Remarks) -> Result<(), Error> {
        self.flush(remarks)?;
        self.writer.close()
    }

    fn note(&mut self, id: NoteId, level: Level, text: &str) {
        self.writer.trace.note(id as u32, level, text);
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
        if let Some(cause) = &remarks.broken_lines.first {
            let text = format!(
                "Lines that do not fit the columns, and were left out: {}. Of the first, {cause}.",
                remarks.broken_lines.count
            );
            self.note(NoteId::BrokenLines, Level::WARNING, &text);
        }
    }

    fn note_cells(&mut self, remarks: &Remarks) {
        if let Some(cell) = &remarks.unreadable_cells.first {
            let text = format!(
                "Readings that are no numbers, and count as missing: {}. The first is {cell}.",
                remarks.unreadable_cells.count
            );
            self.note(NoteId::UnreadableCells, Level::WARNING, &text);
        }
        if let Some(cell) = &remarks.cut_cells.first {
            let text = format!(
                "A line has no end, so its last value {cell} may have been cut short, and is left \
                 out. If the line is whole, add a line break after it."
            );
            self.note(NoteId::CutCells, Level::WARNING, &text);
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
        let level = if self.writer.clock.has_unstamped_lines {
            Level::WARNING
        } else {
            Level::INFO
        };
        self.note(NoteId::Gpus, level, &text);
    }

    fn note_times(&mut self) {
        if self.writer.clock.is_interval_assumed() {
            let text = "The log has no field `timestamp`, so its polls are taken to be 1 s apart. \
                If they were not, give their interval, as in `--interval 100ms`.";
            self.note(NoteId::Interval, Level::WARNING, text);
        }
        if let Some(Day::Numeric {
            month_first: Some(month_first),
            day_first: Some(day_first),
            ..
        }) = self.first_stamp.map(|stamp| stamp.day)
            && month_first != day_first
        {
            let wall_ns = header(self.first_stamp, &self.writer.clock).wall_ns;
            let start =
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(wall_ns));
            let text = format!(
                "The log's first date can be {month_first} or {day_first}. It is taken to begin at \
                 {start}. Dates such as 2026/03/04 leave no doubt."
            );
            self.note(NoteId::Date, Level::WARNING, &text);
        }
    }
}
