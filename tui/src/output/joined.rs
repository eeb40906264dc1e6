//! Writes the tables of several recordings as one.

use std::fs::File;
use std::io::{self, Seek, Write};

use analysis::table::Column;

use super::{Format, Position, RowWriter, csv, stdout};

/// One table on standard output, which is given part by part. People get each part under headings
/// of its own.
pub struct JoinedTable {
    format: Format,
    position: Position,
    /// The parts that wait until all their fields are known, one after another, each in CSV.
    waiting: Option<File>,
    /// Where each of those ends.
    waiting_ends: Vec<u64>,
}

/// The writer of one part.
pub type PartWriter<'a, Row> = RowWriter<Box<dyn Write + 'a>, Row>;

impl JoinedTable {
    pub fn new(format: Format) -> Self {
        JoinedTable {
            format,
            position: Position::default(),
            waiting: None,
            waiting_ends: Vec::new(),
        }
    }

    /// Writes the rows that `write` pushes as they come, and returns how many. Programs must get the
    /// same `columns` in every part.
    pub fn stream<Row>(
        &mut self,
        columns: Vec<Column<Row>>,
        write: impl FnOnce(&mut PartWriter<'_, Row>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let out: Box<dyn Write> = Box::new(stdout());
        let mut writer = RowWriter::at(self.position, out, self.format, columns)?;
        write(&mut writer)?;
        let row_count = writer.finish_part()?;
        self.position = Position {
            has_begun: true,
            has_rows: self.position.has_rows || row_count > 0,
        };
        Ok(row_count)
    }

    /// Like [`stream`](Self::stream), for columns that may differ between the parts, as counters do.
    /// CSV has one line of fields for all, so there the rows wait in a temporary file.
    pub fn add<Row>(
        &mut self,
        columns: Vec<Column<Row>>,
        write: impl FnOnce(&mut PartWriter<'_, Row>) -> io::Result<()>,
    ) -> io::Result<u64> {
        if self.format != Format::Csv {
            return self.stream(columns, write);
        }
        let mut file: &File = match &mut self.waiting {
            Some(file) => file,
            empty => empty.insert(tempfile::tempfile()?),
        };
        let out: Box<dyn Write> = Box::new(file);
        let mut writer = RowWriter::new(out, self.format, columns)?;
        write(&mut writer)?;
        let row_count = writer.finish()?;
        self.waiting_ends.push(file.stream_position()?);
        Ok(row_count)
    }

    /// Ends the table.
    pub fn finish(self) -> io::Result<()> {
        if let Some(file) = &self.waiting {
            return csv::join(file, &self.waiting_ends, stdout());
        }
        if self.position.has_begun {
            RowWriter::<_, ()>::at(self.position, stdout(), self.format, Vec::new())?.finish()?;
        }
        Ok(())
    }
}
