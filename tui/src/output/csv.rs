//! Writes rows as CSV that is safe to open in a spreadsheet or to print.

use std::borrow::Cow;
use std::io::{self, Write};

use analysis::table::{Column, Value};
use printable::inert;

use super::Position;

/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Writes a line of field names, and then a line for each row.
pub struct CsvWriter<W: Write, Row> {
    writer: csv::Writer<W>,
    columns: Vec<Column<Row>>,
}

impl<W: Write, Row> CsvWriter<W, Row> {
    pub(super) fn new(position: Position, out: W, columns: Vec<Column<Row>>) -> io::Result<Self> {
        // In many locales a spreadsheet splits at semicolons, and a formula could follow one. The
        // writer quotes each field that holds the comment character.
        let mut writer = csv::WriterBuilder::new()
            .comment(Some(b';'))
            .from_writer(out);
        if !position.has_begun {
            writer
                .write_record(columns.iter().map(|column| column.field))
                .map_err(io_error)?;
        }
        Ok(CsvWriter { writer, columns })
    }

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        for column in &self.columns {
            let cell = column.cell(row);
            self.writer
                .write_field(field(&cell).as_bytes())
                .map_err(io_error)?;
        }
        self.writer.write_record(None::<&[u8]>).map_err(io_error)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

fn field<'a>(cell: &'a Value) -> Cow<'a, str> {
    match cell {
        Value::Text(text) => guarded(text),
        Value::Nested(text, _) => guarded(text),
        Value::Dimensions(_) => cell.for_people(),
        _ => cell
            .number()
            .map_or("".into(), |number| number.to_string().into()),
    }
}

/// Makes a text inert, and puts an apostrophe before it if a spreadsheet would run it as a formula.
fn guarded(text: &str) -> Cow<'_, str> {
    let text = inert(text);
    if text.trim_start().starts_with(FORMULA_STARTS) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Unwraps a failure to write. The crate's own conversion hides its kind, by which a closed pipe is
/// known.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("cannot write CSV: {other:?}")),
    }
}
