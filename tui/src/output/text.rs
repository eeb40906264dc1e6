//! Writes rows as aligned columns for people.

use std::io::{self, Write};

use analysis::table::{Column, Value};
use analysis::text;

use super::Position;

/// The columns are as wide as this many first rows need. Later rows are written as they come.
const ROWS_MEASURED: usize = 1000;

/// The widest that a cell of the last column gets.
const MAX_LAST_WIDTH: usize = 180;

/// The widest that any other cell gets.
const MAX_WIDTH: usize = 60;

/// How one column is laid out.
struct Layout {
    width: usize,
    /// Whether the column has numbers, which are aligned to the right.
    has_numbers: bool,
}

/// Writes a line of headings, and then a line for each row. A table without rows is left out.
pub struct TextWriter<W, Row> {
    out: W,
    columns: Vec<Column<Row>>,
    layouts: Vec<Layout>,
    /// The headings and the rows that wait for the layouts to be final.
    pending_lines: Vec<Vec<String>>,
    row_count: usize,
}

impl<W: Write, Row> TextWriter<W, Row> {
    pub(super) fn new(position: Position, out: W, columns: Vec<Column<Row>>) -> Self {
        let headings: Vec<String> = columns
            .iter()
            .map(|column| column.heading.to_owned())
            .collect();
        let layouts = headings
            .iter()
            .map(|text| Layout {
                width: text::width(text),
                has_numbers: false,
            })
            .collect();
        let blank_line = position.has_rows.then(Vec::new);
        TextWriter {
            out,
            columns,
            layouts,
            pending_lines: blank_line.into_iter().chain([headings]).collect(),
            row_count: 0,
        }
    }

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        self.row_count += 1;
        let mut cells = Vec::with_capacity(self.columns.len());
        for (index, column) in self.columns.iter().enumerate() {
            let value = column.cell(row);
            let max_width = if index + 1 == self.columns.len() {
                MAX_LAST_WIDTH
            } else {
                MAX_WIDTH
            };
            let cell = text::squeeze(&value.for_people(), max_width);
            if self.row_count <= ROWS_MEASURED {
                let layout = &mut self.layouts[index];
                layout.width = layout.width.max(text::width(&cell));
                layout.has_numbers |= !matches!(value, Value::Text(_) | Value::Missing);
            }
            cells.push(cell);
        }

        self.pending_lines.push(cells);
        if self.row_count >= ROWS_MEASURED {
            self.write_pending_lines()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.row_count > 0 {
            self.write_pending_lines()?;
        }
        self.out.flush()
    }

    fn write_pending_lines(&mut self) -> io::Result<()> {
        for cells in self.pending_lines.drain(..) {
            let mut line = String::new();
            for (cell, layout) in cells.iter().zip(&self.layouts) {
                line += &text::pad(cell, layout.width, layout.has_numbers);
                line += "  ";
            }
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
