//! The CSV of `nvidia-smi --query-gpu`, saved, piped live, or saved again by a spreadsheet. Metrics
//! get the names that the sampler gives them.

mod cells;
mod columns;
mod gpus;
mod log_writer;
mod row;
mod values;

use std::io::{Read, Write};
use std::time::Duration;

use self::cells::{Splitter, without_padding};
use self::columns::Column;
use self::gpus::Gpus;
use self::log_writer::{LogWriter, Remarks};
use self::row::{Fault, Row};
use super::log::handover::Handover;
use super::log::line_reader::{LineEnd, LineReader, plain_text};
use crate::{Error, limits};

/// A log without a header has a row among this many of its first lines. The first may be a header
/// that someone has reworded.
const LINES_BEFORE_A_ROW: usize = 2;

/// Whether `text` has a header among its whole lines, or begins with a row.
pub fn is_log(text: &str) -> bool {
    let lines = text.split_inclusive(['\n', '\r']);
    let whole_lines = lines.filter(|line| line.ends_with(['\n', '\r']) && !line.trim().is_empty());
    let mut splitters = Splitter::all();
    whole_lines
        .map(plain_text)
        .enumerate()
        .any(|(index, line)| {
            find_layout(&mut splitters, &line, columns::from_header).is_some()
                || (index < LINES_BEFORE_A_ROW
                    && find_layout(&mut splitters, &line, columns::from_row).is_some())
        })
}

/// How a log's lines are divided.
struct Layout {
    /// The position of the splitter that fits.
    splitter: usize,
    columns: Vec<Column>,
}

/// Finds a separator at which `columns_of` finds columns in a line.
fn find_layout(
    splitters: &mut [Splitter],
    line: &str,
    columns_of: fn(&[String]) -> Option<Vec<Column>>,
) -> Option<Layout> {
    let mut layouts = Vec::new();
    for (position, splitter) in splitters.iter_mut().enumerate() {
        // A line of one field has no separator, and gets nvidia-smi's own.
        if (position == 0 || line.as_bytes().contains(&splitter.separator))
            && let Some(columns) = columns_of(without_padding(&splitter.cells(line), 0))
        {
            layouts.push(Layout {
                splitter: position,
                columns,
            });
        }
    }
    // Among cells that another separator divides, a comma is part of a number.
    layouts.pop()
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
        rows: Handover::new(out),
        splitters: Splitter::all(),
        layout: None,
        line_number: 0,
        was_last_line_broken: false,
        remarks: Remarks::default(),
    };
    while lines.read(|line, end| importer.add_line(line, end == LineEnd::LineBreak))? {
        if let Some(writer) = &mut importer.rows.writer {
            writer.flush(&importer.remarks)?;
        }
    }
    importer.add_line(&lines.partial_line(), false)?;
    importer.try_begin(true)?;
    if let Some(writer) = importer.rows.writer {
        return writer.finish(&importer.remarks);
    }

    let mut text = "it has a header of nvidia-smi's CSV, but no whole row".to_owned();
    if let Some(cause) = importer.remarks.broken_lines.first {
        text += &format!(". The first does not fit: {cause}");
    }
    Err(Error::Malformed(text))
}

/// Tells rows from other lines, and holds the first back until it is clear which GPUs they are of.
struct Importer<'a> {
    interval: Option<Duration>,
    rows: Handover<'a, LogWriter<'a>>,
    splitters: [Splitter; 3],
    layout: Option<Layout>,
    /// The number of the latest line, from 1.
    line_number: u64,
    was_last_line_broken: bool,
    remarks: Remarks,
}

impl Importer<'_> {
    /// Takes a line. `is_whole` says that it had its end.
    fn add_line(&mut self, line: &str, is_whole: bool) -> Result<(), Error> {
        self.line_number += 1;
        if line.trim().is_empty() {
            return Ok(());
        }
        // A loop in a shell prints the header again and again.
        if let Some(layout) = find_layout(&mut self.splitters, line, columns::from_header) {
            return self.set_layout(layout);
        }
        if self.layout.is_none()
            && let Some(layout) = find_layout(&mut self.splitters, line, columns::from_row)
        {
            self.remarks.lacks_header = true;
            self.set_layout(layout)?;
        }

        let Some(mut row) = self.read_row(line, is_whole)? else {
            return Ok(());
        };
        row.follows_broken_line = std::mem::take(&mut self.was_last_line_broken);
        for cell in row.unreadable.drain(..) {
            self.remarks.unreadable_cells.add(cell);
        }
        self.rows.add(row)?;
        self.try_begin(false)
    }

    /// Reads a line that should be a row, and notes it if it is not.
    fn read_row(&mut self, line: &str, is_whole: bool) -> Result<Option<Row>, Error> {
        let Some(Layout { splitter, columns }) = &self.layout else {
            return Ok(None);
        };
        let splitter = &mut self.splitters[*splitter];
        let all_cells = splitter.cells(line);
        if all_cells.iter().all(String::is_empty) {
            return Ok(None);
        }
        let mut cells = without_padding(&all_cells, columns.len());
        let mut columns = &columns[..];

        // A number that the end of the log has cut would read too low.
        if !is_whole
            && !line.ends_with('"')
            && all_cells.len() == columns.len()
            && let [other_cells @ .., cell] = cells
            && let [other_columns @ .., column] = columns
            && row::may_be_cut(cell, column)
        {
            self.remarks.cut_cells.add(row::quoted(cell));
            if !matches!(column, Column::Reading(_)) {
                return Ok(None);
            }
            cells = other_cells;
            columns = other_columns;
        }

        match Row::parse(cells, columns, splitter.separator) {
            Ok(row) => Ok(Some(row)),
            Err(Fault::Misfit(reason)) => {
                self.remarks.broken_lines.add(reason);
                self.was_last_line_broken = true;
                Ok(None)
            }
            Err(Fault::Ambiguous(text)) => Err(Error::Malformed(format!(
                "in line {}, {text}. Open the log that nvidia-smi wrote, or save that column with \
                 its unit and without groups of digits",
                self.line_number
            ))),
        }
    }

    fn set_layout(&mut self, layout: Layout) -> Result<(), Error> {
        if layout.columns.len() > limits::METRICS {
            return Err(Error::limit("the number of columns", limits::METRICS));
        }
        self.remarks.unread_fields.clear();
        for column in &layout.columns {
            if let Column::Other(field) = column
                && !field.is_empty()
            {
                self.remarks.unread_fields.push(field.clone());
            }
        }
        self.layout = Some(layout);
        Ok(())
    }

    /// Begins to write if the held rows show their GPUs. `is_all` says that no more will come.
    fn try_begin(&mut self, is_all: bool) -> Result<(), Error> {
        self.rows.try_begin(
            |held| Gpus::choose(held, is_all),
            |gpus, first, out| LogWriter::new(first, gpus, self.interval, out),
        )
    }
}
