//! Gathers rows by column, and adds them to a table's file a row group at a time.
//!
//! Rows that differ only in their times and ids are one **variant**. Their other cells are read just
//! once, from the first.

use std::hash::Hash;
use std::io;

use analysis::table::Value;
use parquet::column::writer::{get_column_writer, get_typed_column_writer};
use parquet::data_type::Int64Type;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use rustc_hash::FxHashMap;

use super::dictionary::{Chunk, DictionaryColumn};
use super::table_file::TableFile;

/// A row group ends at this many rows, variants, or bytes of distinct values.
const MAX_ROWS: usize = 1 << 20;
const MAX_VARIANTS: u32 = 1 << 17;
const MAX_VALUE_BYTES: usize = 32 << 20;

/// A column of whole numbers that differ from row to row.
#[derive(Default)]
struct NumberColumn {
    values: Vec<i64>,
    /// For each row, 1 if it has a value and otherwise 0.
    levels: Vec<i16>,
}

impl NumberColumn {
    fn encode(&self, column: ColumnDescPtr, properties: WriterPropertiesPtr) -> io::Result<Chunk> {
        let mut sink = TrackedWrite::new(Vec::new());
        let pages = Box::new(SerializedPageWriter::new(&mut sink));
        let writer = get_column_writer(column, properties, pages);
        let mut writer = get_typed_column_writer::<Int64Type>(writer);
        writer.write_batch(&self.values, Some(&self.levels), None)?;
        let description = writer.close()?;
        Ok(Chunk {
            bytes: sink.into_inner()?.into(),
            description,
        })
    }
}

/// The cells of one column so far.
struct Cells<C> {
    /// The column's position in its table.
    column: usize,
    cells: C,
}

/// One thread's way into a table's file. `Key` tells the variants of its rows apart.
pub struct RowGroups<'a, Row, Key> {
    file: &'a TableFile<Row>,
    variants: FxHashMap<Key, u32>,
    variant_count: u32,
    /// The variant of each row.
    rows: Vec<u32>,
    numbers: Vec<Cells<NumberColumn>>,
    dictionaries: Vec<Cells<DictionaryColumn>>,
    is_full: bool,
}

impl<'a, Row, Key: Hash + Eq> RowGroups<'a, Row, Key> {
    pub fn new(file: &'a TableFile<Row>) -> Self {
        let mut numbers = Vec::new();
        let mut dictionaries = Vec::new();
        for (column, stored) in file.columns.iter().enumerate() {
            if stored.varies {
                let cells = NumberColumn::default();
                numbers.push(Cells { column, cells });
            } else {
                let cells = DictionaryColumn::default();
                dictionaries.push(Cells { column, cells });
            }
        }
        RowGroups {
            file,
            variants: FxHashMap::default(),
            variant_count: 0,
            rows: Vec::new(),
            numbers,
            dictionaries,
            is_full: false,
        }
    }

    /// Adds a row. Rows with the same `key` must be equal in every column that does not vary.
    #[inline]
    pub fn push_alike(&mut self, key: Key, row: &Row) {
        let known = self.variants.get(&key).copied();
        let variant = known.unwrap_or_else(|| {
            let variant = self.add_variant(row);
            self.variants.insert(key, variant);
            variant
        });
        self.add_row(variant, row);
    }

    /// Adds a row that may be like no other.
    pub fn push(&mut self, row: &Row) {
        let variant = self.add_variant(row);
        self.add_row(variant, row);
    }

    #[inline(never)]
    fn add_variant(&mut self, row: &Row) -> u32 {
        let mut value_bytes = 0;
        for Cells { column, cells } in &mut self.dictionaries {
            push_cell(cells, &self.file.columns[*column].source.cell(row));
            value_bytes += cells.value_bytes;
        }
        self.variant_count += 1;
        self.is_full = self.variant_count >= MAX_VARIANTS || value_bytes >= MAX_VALUE_BYTES;
        self.variant_count - 1
    }

    #[inline]
    fn add_row(&mut self, variant: u32, row: &Row) {
        self.rows.push(variant);
        for Cells { column, cells } in &mut self.numbers {
            let number = whole_number(&self.file.columns[*column].source.cell(row));
            cells.levels.push(number.is_some().into());
            cells.values.extend(number);
        }
        if self.is_full || self.rows.len() >= MAX_ROWS {
            std::mem::replace(self, RowGroups::new(self.file)).finish();
        }
    }

    /// Adds the rows that are left to the file.
    pub fn finish(self) {
        if !self.rows.is_empty() {
            self.file.append(self.encode());
        }
    }

    fn encode(&self) -> io::Result<Vec<Chunk>> {
        let descriptor = |column: usize| self.file.columns[column].descriptor.clone();
        let mut chunks = Vec::new();
        for &Cells { column, ref cells } in &self.dictionaries {
            chunks.push(cells.encode(&self.rows, descriptor(column))?);
        }
        // Both lists are in order, so each of these comes to its place.
        for &Cells { column, ref cells } in &self.numbers {
            let properties = self.file.properties.clone();
            chunks.insert(column, cells.encode(descriptor(column), properties)?);
        }
        Ok(chunks)
    }
}

/// A cell's number, as far as Parquet's signed integers reach.
#[inline]
fn whole_number(cell: &Value<'_>) -> Option<i64> {
    match *cell {
        Value::Id(id) => Some(id),
        Value::Count(number)
        | Value::Duration(number)
        | Value::Time(number)
        | Value::Bytes(number) => Some(number.try_into().unwrap_or(i64::MAX)),
        _ => None,
    }
}

/// Adds a cell with the value that CSV gives it. Text is kept as it is, as in JSON.
fn push_cell(column: &mut DictionaryColumn, cell: &Value<'_>) {
    let number = match cell {
        Value::Text(_) | Value::Dimensions(_) | Value::Nested(..) => {
            return column.push_variant(Some(cell.for_people().as_bytes()));
        }
        Value::Share(_) | Value::Real(..) => {
            let real = cell.number().and_then(|number| number.as_f64());
            real.map(f64::to_le_bytes)
        }
        _ => whole_number(cell).map(i64::to_le_bytes),
    };
    column.push_variant(number.as_ref().map(<[u8; 8]>::as_slice));
}
