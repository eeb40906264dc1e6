//! Writes the tables of several recordings as one.

use std::io;

use analysis::table::Column;

use super::{Format, Position, RowWriter, Stdout, stdout};

/// One table on standard output, which is given part by part. People get each part under headings
/// of its own.
pub struct JoinedTable {
    format: Format,
    position: Position,
}

/// The writer of one part.
pub type PartWriter<Row> = RowWriter<Stdout, Row>;

impl JoinedTable {
    pub fn new(format: Format) -> Self {
        JoinedTable {
            format,
            position: Position::default(),
        }
    }

    /// Writes the rows that `write` pushes, and returns how many. Programs must get the same
    /// `columns` in every part, since CSV has one line of fields for all.
    pub fn add<Row>(
        &mut self,
        columns: Vec<Column<Row>>,
        write: impl FnOnce(&mut PartWriter<Row>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let mut writer = RowWriter::at(self.position, stdout(), self.format, columns)?;
        write(&mut writer)?;
        let row_count = writer.finish_part()?;
        self.position = Position {
            has_begun: true,
            has_rows: self.position.has_rows || row_count > 0,
        };
        Ok(row_count)
    }

    /// Ends the table.
    pub fn finish(self) -> io::Result<()> {
        if self.position.has_begun {
            PartWriter::<()>::at(self.position, stdout(), self.format, Vec::new())?.finish()?;
        }
        Ok(())
    }
}
