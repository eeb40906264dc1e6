//! The CSV of `nvidia-smi --query-gpu`, saved or piped live. Metrics get the names that the sampler
//! gives them.

mod columns;
mod gpus;
mod log_writer;

use std::io::{Read, Write};
use std::time::Duration;

use wire::{DeviceId, Event};

use self::columns::{Column, Sensor};
use self::gpus::Gpus;
use self::log_writer::{LogWriter, Remarks};
use super::log::calendar::Calendar;
use super::log::line_reader::{LineEnd, LineReader, plain_text};
use super::log::stamp::{self, Stamp};
use super::timeline::short_name;
use crate::{Error, limits};

/// Whether `text` has a header among its whole lines, or begins with a row.
pub fn is_log(text: &str) -> bool {
    let lines = text.split_inclusive(['\n', '\r']);
    let mut whole_lines = lines
        .filter(|line| line.ends_with(['\n', '\r']) && !line.trim().is_empty())
        .map(plain_text)
        .peekable();
    let begins_with_row = whole_lines
        .peek()
        .is_some_and(|line| columns::from_row(&columns::cells(line)).is_some());
    begins_with_row
        || whole_lines.any(|line| columns::from_header(&columns::cells(&line)).is_some())
}

/// Writes a log as frames, row by row. `interval` is the time between polls that have no times.
pub fn import(
    reader: &mut dyn Read,
    interval: Option<Duration>,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut lines = LineReader::new(reader);
    let mut importer = Importer {
        interval,
        out: Some(out),
        writer: None,
        columns: Vec::new(),
        held_rows: Vec::new(),
        was_last_line_broken: false,
        remarks: Remarks::default(),
    };
    while lines.read(|line, end| importer.add_line(line, end == LineEnd::LineBreak))? {
        if let Some(writer) = &mut importer.writer {
            writer.flush(&importer.remarks)?;
        }
    }
    importer.add_line(&lines.partial_line(), false)?;
    importer.try_begin(true)?;
    match importer.writer {
        Some(writer) => writer.finish(&importer.remarks),
        None => Err(Error::Malformed(
            "it has a header of nvidia-smi's CSV, but no whole row".to_owned(),
        )),
    }
}

/// The readings of one GPU at one time.
#[derive(Default)]
struct Row {
    stamp: Option<Stamp>,
    index: Option<DeviceId>,
    identity: Option<String>,
    name: Option<String>,
    readings: Vec<Reading>,
    follows_broken_line: bool,
}

struct Reading {
    sensor: Sensor,
    /// The value with the unit's decimals, or [`Event::NO_READING`].
    value: i64,
}

impl Row {
    /// Returns `None` if the cells do not fit the columns. `is_whole` says that the line ended.
    fn parse(cells: &[&str], columns: &[Column], is_whole: bool) -> Option<Self> {
        if cells.len() != columns.len() {
            return None;
        }
        let mut row = Row::default();
        for (&cell, column) in cells.iter().zip(columns) {
            match column {
                Column::Time => row.stamp = Some(stamp::alone(cell)?.first),
                Column::Index => row.index = Some(DeviceId(cell.parse().ok()?)),
                Column::Identity => row.identity = Some(short_name(cell)),
                Column::Name => row.name = Some(short_name(cell)),
                Column::Reading(sensor) => row.readings.push(Reading {
                    sensor: sensor.clone(),
                    value: sensor.unit.read(cell).unwrap_or(Event::NO_READING),
                }),
                Column::Other(_) => {}
            }
        }
        // A number that the end of the log may have cut would read too low.
        let ends_in_digit = cells.last()?.ends_with(|last: char| last.is_ascii_digit());
        if !is_whole && ends_in_digit && matches!(columns.last(), Some(Column::Reading(_))) {
            row.readings.pop();
        }
        Some(row)
    }

    fn wall_ns(&self) -> Option<u64> {
        Calendar::default().wall_ns(self.stamp?)
    }
}

/// Tells rows from other lines, and holds the first back until it is clear which GPUs they are of.
struct Importer<'a> {
    interval: Option<Duration>,
    /// Where the frames go, until `writer` takes it over.
    out: Option<&'a mut dyn Write>,
    writer: Option<LogWriter<'a>>,
    columns: Vec<Column>,
    held_rows: Vec<Row>,
    was_last_line_broken: bool,
    remarks: Remarks,
}

impl Importer<'_> {
    fn add_line(&mut self, line: &str, is_whole: bool) -> Result<(), Error> {
        if line.trim().is_empty() {
            return Ok(());
        }
        let cells = columns::cells(line);
        if cells.len() > limits::METRICS {
            return Err(Error::limit("the number of columns", limits::METRICS));
        }
        // A loop in a shell prints the header again and again.
        if let Some(columns) = columns::from_header(&cells) {
            self.set_columns(columns);
            return Ok(());
        }
        if self.columns.is_empty() {
            let Some(columns) = columns::from_row(&cells) else {
                return Ok(());
            };
            self.remarks.lacks_header = true;
            self.set_columns(columns);
        }
        let Some(mut row) = Row::parse(&cells, &self.columns, is_whole) else {
            self.remarks.broken_lines += 1;
            self.was_last_line_broken = true;
            return Ok(());
        };
        row.follows_broken_line = std::mem::take(&mut self.was_last_line_broken);
        if let Some(writer) = &mut self.writer {
            return writer.add(&row);
        }
        self.held_rows.push(row);
        self.try_begin(false)
    }

    fn set_columns(&mut self, columns: Vec<Column>) {
        self.remarks.unread_fields.clear();
        for column in &columns {
            if let Column::Other(field) = column {
                self.remarks.unread_fields.push(field.clone());
            }
        }
        self.columns = columns;
    }

    /// Begins to write if the held rows show their GPUs. `is_all` says that no more will come.
    fn try_begin(&mut self, is_all: bool) -> Result<(), Error> {
        if let Some(gpus) = Gpus::choose(&self.held_rows, is_all)
            && let Some(out) = self.out.take()
        {
            let writer = LogWriter::new(&self.held_rows[0], gpus, self.interval, out);
            let writer = self.writer.insert(writer);
            for row in self.held_rows.drain(..) {
                writer.add(&row)?;
            }
        }
        Ok(())
    }
}
