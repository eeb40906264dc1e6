//! The Parquet file of one table, to which several threads add row groups.

use std::fs::File;
use std::io;
use std::sync::Arc;

use analysis::table::{Column, ColumnType};
use parking_lot::Mutex;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, Type};

use super::chunk::Chunk;

/// The one column whose numbers are microseconds since 1970. Spark has no finer timestamps.
pub const TIMESTAMP_FIELD: &str = "recorded_at";

/// A report's column, and how it is stored.
pub struct StoredColumn<Row> {
    pub source: Column<Row>,
    pub descriptor: ColumnDescPtr,
}

/// The file of a table, of whose columns `VARYING` vary.
pub struct TableFile<Row, const VARYING: usize> {
    pub columns: Vec<StoredColumn<Row>>,
    /// The positions of the columns whose whole numbers differ between rows which are otherwise alike.
    pub varying: [usize; VARYING],
    /// The file, until a write has failed.
    writer: Mutex<io::Result<SerializedFileWriter<File>>>,
}

impl<Row, const VARYING: usize> TableFile<Row, VARYING> {
    /// Begins a file with those of `columns` that CSV has. `varying` names the columns that vary.
    pub fn new(
        file: File,
        mut columns: Vec<Column<Row>>,
        varying: &[&str; VARYING],
    ) -> io::Result<Self> {
        columns.retain(|column| column.is_for_programs && !column.is_only_for_json);
        let fields = columns.iter().map(field_of).collect::<io::Result<_>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields);
        let position = |field| columns.iter().position(|column| column.field == field);
        let varying = varying.map(|field| position(field).expect("a column of the table"));
        let writer = SerializedFileWriter::new(file, schema.build()?.into(), properties().into())
            .map_err(io_error)?;

        let descriptors = writer.schema_descr().columns().iter().cloned();
        let columns = columns.into_iter().zip(descriptors);
        let columns = columns.map(|(source, descriptor)| StoredColumn { source, descriptor });
        Ok(TableFile {
            columns: columns.collect(),
            varying,
            writer: Mutex::new(Ok(writer)),
        })
    }

    /// Adds a row group, or keeps the reason why it could not be made.
    pub fn append(&self, chunks: io::Result<Vec<Chunk>>) {
        let mut state = self.writer.lock();
        if let Ok(writer) = &mut *state
            && let Err(error) = chunks.and_then(|chunks| append(writer, chunks).map_err(io_error))
        {
            *state = Err(error);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.writer.lock().is_err()
    }

    /// Ends the file, or gives the first error in writing it.
    pub fn close(self) -> io::Result<()> {
        self.writer.into_inner()?.close().map_err(io_error)?;
        Ok(())
    }
}

fn append(writer: &mut SerializedFileWriter<File>, chunks: Vec<Chunk>) -> Result<(), ParquetError> {
    let mut group = writer.next_row_group()?;
    for Chunk { bytes, description } in chunks {
        group.append_column(&bytes, description)?;
    }
    group.close()?;
    Ok(())
}

/// Unwraps a failure of the disk, so that its message is the system's own.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => other.into(),
    }
}

fn properties() -> WriterProperties {
    WriterProperties::builder()
        .set_created_by(concat!("gptui version ", env!("CARGO_PKG_VERSION")).to_owned())
        .set_offset_index_disabled(true)
        .build()
}

fn field_of<Row>(column: &Column<Row>) -> io::Result<Arc<Type>> {
    let (physical, logical) = match column.cell_type {
        _ if column.field == TIMESTAMP_FIELD => {
            let timestamp = LogicalType::timestamp(true, TimeUnit::MICROS);
            (Physical::INT64, Some(timestamp))
        }
        ColumnType::Text | ColumnType::Dimensions | ColumnType::Nested => {
            (Physical::BYTE_ARRAY, Some(LogicalType::String))
        }
        ColumnType::Id
        | ColumnType::Count
        | ColumnType::Duration
        | ColumnType::Time
        | ColumnType::Bytes => (Physical::INT64, None),
        ColumnType::Share | ColumnType::Real => (Physical::DOUBLE, None),
    };
    let field = Type::primitive_type_builder(column.field, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical);
    Ok(field.build()?.into())
}
