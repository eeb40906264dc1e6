//! Writes JSON that is safe to print.

use std::io::{self, Write};

use analysis::table::Column;
use serde::{Serialize, Serializer};

use super::Position;

/// Writes one indented value.
pub fn write_document(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut out = Escaping(out);
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

/// Writes an array that has an object for each row, each on a line of its own.
pub struct JsonWriter<W, Row> {
    out: Escaping<W>,
    columns: Vec<Column<Row>>,
    has_rows: bool,
}

impl<W: Write, Row> JsonWriter<W, Row> {
    pub(super) fn new(
        position: Position,
        mut out: W,
        columns: Vec<Column<Row>>,
    ) -> io::Result<Self> {
        if !position.has_begun {
            out.write_all(b"[")?;
        }
        Ok(JsonWriter {
            out: Escaping(out),
            columns,
            has_rows: position.has_rows,
        })
    }

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        let separator = if self.has_rows { ",\n" } else { "\n" };
        self.out.write_all(separator.as_bytes())?;
        self.has_rows = true;

        let fields = self
            .columns
            .iter()
            .map(|column| (column.field, column.cell(row)));
        serde_json::Serializer::new(&mut self.out).collect_map(fields)?;
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        let end = if self.has_rows { "\n]\n" } else { "]\n" };
        self.out.write_all(end.as_bytes())?;
        self.out.flush()
    }
}

/// Escapes the characters that JSON lets through and a terminal acts on.
///
/// These can only stand inside strings, and the serializer never writes part of a character.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Below DEL, the serializer itself escapes all that is active, but for the ends of lines.
        if bytes.iter().all(|&byte| byte < 0x7f) {
            self.0.write_all(bytes)?;
            return Ok(bytes.len());
        }

        for character in String::from_utf8_lossy(bytes).chars() {
            if printable::is_active(character) {
                write!(self.0, "\\u{:04x}", u32::from(character))?;
            } else {
                write!(self.0, "{character}")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
