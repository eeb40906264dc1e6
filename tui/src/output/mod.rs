//! Writes the rows of a typed table as text, CSV or JSON, without holding them all.

mod csv;
mod joined;
mod json;
mod text;

use std::io::{self, BufWriter, StdoutLock, Write};

use analysis::table::Column;

use self::csv::CsvWriter;
pub use self::joined::{JoinedTable, PartWriter};
use self::json::JsonWriter;
pub use self::json::write_document as write_json_document;
use self::text::TextWriter;

/// The form in which a report is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    Csv,
    Json,
}

/// Standard output, locked and buffered.
pub type Stdout = BufWriter<StdoutLock<'static>>;

/// Takes standard output for a report. The caller must flush it to learn of errors.
pub fn stdout() -> Stdout {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// How far a table has come that is written in parts.
#[derive(Clone, Copy, Default)]
struct Position {
    has_begun: bool,
    has_rows: bool,
}

/// Writes rows in one of the formats.
pub struct RowWriter<W: Write, Row> {
    writer: FormatWriter<W, Row>,
    row_count: u64,
}

enum FormatWriter<W: Write, Row> {
    Text(TextWriter<W, Row>),
    Csv(Box<CsvWriter<W, Row>>),
    Json(JsonWriter<W, Row>),
}

impl<W: Write, Row> RowWriter<W, Row> {
    /// Begins a table with those of the `columns` that are meant for this format.
    pub fn new(out: W, format: Format, columns: Vec<Column<Row>>) -> io::Result<Self> {
        RowWriter::at(Position::default(), out, format, columns)
    }

    /// Like [`new`](Self::new), for a table that may have begun.
    fn at(
        position: Position,
        out: W,
        format: Format,
        columns: Vec<Column<Row>>,
    ) -> io::Result<Self> {
        let writer = match format {
            Format::Table => {
                FormatWriter::Text(TextWriter::new(position, out, for_people(columns)))
            }
            Format::Csv => {
                FormatWriter::Csv(Box::new(CsvWriter::new(position, out, for_csv(columns))?))
            }
            Format::Json => {
                FormatWriter::Json(JsonWriter::new(position, out, for_programs(columns))?)
            }
        };
        Ok(RowWriter {
            writer,
            row_count: 0,
        })
    }

    /// Writes one row.
    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        self.row_count += 1;
        match &mut self.writer {
            FormatWriter::Text(writer) => writer.push(row),
            FormatWriter::Csv(writer) => writer.push(row),
            FormatWriter::Json(writer) => writer.push(row),
        }
    }

    /// Flushes rows that others may follow, and returns how many there are.
    fn finish_part(self) -> io::Result<u64> {
        match self.writer {
            FormatWriter::Text(writer) => writer.finish()?,
            FormatWriter::Csv(writer) => writer.finish()?,
            FormatWriter::Json(mut writer) => writer.flush()?,
        }
        Ok(self.row_count)
    }

    /// Ends and flushes the table, and returns how many rows it has.
    pub fn finish(self) -> io::Result<u64> {
        match self.writer {
            FormatWriter::Text(writer) => writer.finish()?,
            FormatWriter::Csv(writer) => writer.finish()?,
            FormatWriter::Json(writer) => writer.finish()?,
        }
        Ok(self.row_count)
    }
}

/// Writes a whole table to standard output, and returns how many rows it has.
pub fn print<Row>(
    format: Format,
    columns: Vec<Column<Row>>,
    rows: impl Iterator<Item = Row>,
) -> io::Result<u64> {
    let mut writer = RowWriter::new(stdout(), format, columns)?;
    for row in rows {
        writer.push(&row)?;
    }
    writer.finish()
}

fn for_people<Row>(mut columns: Vec<Column<Row>>) -> Vec<Column<Row>> {
    columns.retain(|column| column.is_for_people);
    columns.sort_by_key(|column| column.is_last_for_people);
    columns
}

fn for_programs<Row>(mut columns: Vec<Column<Row>>) -> Vec<Column<Row>> {
    columns.retain(|column| column.is_for_programs);
    columns
}

fn for_csv<Row>(mut columns: Vec<Column<Row>>) -> Vec<Column<Row>> {
    columns.retain(|column| !column.is_only_for_json);
    for_programs(columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(format: Format, names: &[&'static str]) -> String {
        let columns = vec![
            Column::text("name", "name", |name: &&str| name).last_for_people(),
            Column::bytes("size_bytes", "size", |name: &&str| name.len() as u64),
        ];
        let mut bytes = Vec::new();
        let mut writer = RowWriter::new(&mut bytes, format, columns).unwrap();
        for name in names {
            writer.push(name).unwrap();
        }
        assert_eq!(writer.finish().unwrap(), names.len() as u64);
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn csv_quotes_what_a_spreadsheet_would_split_and_guards_what_it_would_run() {
        let csv = write(Format::Csv, &["a;b", "a,\"b\"", " =1", "a\nb", ""]);
        assert_eq!(
            csv,
            "name,size_bytes\n\"a;b\",3\n\"a,\"\"b\"\"\",5\n' =1,3\na\\nb,3\n,0\n"
        );
    }

    #[test]
    fn json_has_a_row_on_each_line_and_nothing_that_a_terminal_acts_on() {
        let json = write(Format::Json, &["é\u{9b}", "\x7f\n"]);
        let first = r#"{"name":"é\u009b","size_bytes":4}"#;
        let second = r#"{"name":"\u007f\n","size_bytes":2}"#;
        assert_eq!(json, format!("[\n{first},\n{second}\n]\n"));
    }

    #[test]
    fn text_aligns_numbers_right_and_puts_long_text_last() {
        assert_eq!(
            write(Format::Table, &["a", "a longer name"]),
            "size  name\n 1 B  a\n13 B  a longer name\n"
        );
    }

    #[test]
    fn a_table_without_rows_is_valid_for_programs_and_left_out_for_people() {
        assert_eq!(write(Format::Table, &[]), "");
        assert_eq!(write(Format::Csv, &[]), "name,size_bytes\n");
        assert_eq!(write(Format::Json, &[]), "[]\n");
    }
}
