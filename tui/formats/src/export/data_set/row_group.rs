//! Gathers rows by column, and adds them to a table's file a row group at a time.
//!
//! Rows that differ only in their times and ids are one **variant**. Their other cells are read just
//! once, from the first.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::io;

use analysis::table::Value;
use parquet::basic::Type;
use rustc_hash::FxHashMap;

use super::chunk::Chunk;
use super::dictionary::DictionaryColumn;
use super::numbers::NumberColumn;
use super::table_file::TableFile;

/// A row group ends at this many rows, variants, or bytes of distinct values.
const MAX_ROWS: usize = 1 << 20;
const MAX_VARIANTS: u32 = 1 << 17;
const MAX_VALUE_BYTES: usize = 32 << 20;

/// The cells of a column that does not vary.
struct Dictionary {
    /// The column's position in its table.
    column: usize,
    cells: DictionaryColumn,
}

/// One thread's way into a table's file. `Key` tells the variants of its rows apart.
pub struct RowGroups<'a, Row, Key, const VARYING: usize> {
    file: &'a TableFile<Row, VARYING>,
    variants: FxHashMap<Key, u32>,
    variant_count: u32,
    /// The variant of each row.
    rows: Vec<u32>,
    numbers: Box<[NumberColumn; VARYING]>,
    dictionaries: Vec<Dictionary>,
    is_full: bool,
}

impl<'a, Row, Key: Hash + Eq, const VARYING: usize> RowGroups<'a, Row, Key, VARYING> {
    pub fn new(file: &'a TableFile<Row, VARYING>) -> Self {
        let columns = 0..file.columns.len();
        let listed = columns.filter(|column| !file.varying.contains(column));
        let dictionaries = listed.map(|column| Dictionary {
            column,
            cells: DictionaryColumn::default(),
        });
        RowGroups {
            file,
            variants: FxHashMap::default(),
            variant_count: 0,
            rows: Vec::new(),
            numbers: Box::new(std::array::from_fn(|_| NumberColumn::default())),
            dictionaries: dictionaries.collect(),
            is_full: false,
        }
    }

    /// Adds a row with these `numbers` in the columns that vary, in the order in which the file was
    /// given those. Rows with the same `key` must be equal in all others, so only the first is made.
    #[inline(always)]
    pub fn push_alike<R: Borrow<Row>>(
        &mut self,
        key: Key,
        numbers: [Option<i64>; VARYING],
        make_row: impl FnOnce() -> R,
    ) {
        let variant = match self.variants.get(&key) {
            Some(&known) => known,
            None => {
                let variant = self.add_variant(make_row().borrow());
                self.variants.insert(key, variant);
                variant
            }
        };
        self.add_row(variant, numbers);
    }

    /// Adds a row that may be like no other.
    pub fn push(&mut self, row: &Row) {
        let variant = self.add_variant(row);
        let cell = |column: usize| self.file.columns[column].source.cell(row);
        let numbers = self.file.varying.map(|column| whole_number(&cell(column)));
        self.add_row(variant, numbers);
    }

    #[inline(never)]
    fn add_variant(&mut self, row: &Row) -> u32 {
        let mut value_bytes = 0;
        for Dictionary { column, cells } in &mut self.dictionaries {
            push_cell(cells, &self.file.columns[*column].source.cell(row));
            value_bytes += cells.value_bytes;
        }
        self.variant_count += 1;
        self.is_full = self.variant_count >= MAX_VARIANTS || value_bytes >= MAX_VALUE_BYTES;
        self.variant_count - 1
    }

    #[inline(always)]
    fn add_row(&mut self, variant: u32, numbers: [Option<i64>; VARYING]) {
        self.rows.push(variant);
        for (column, number) in self.numbers.iter_mut().zip(numbers) {
            column.push(number);
        }
        if self.is_full || self.rows.len() >= MAX_ROWS {
            self.end_group();
        }
    }

    #[cold]
    fn end_group(&mut self) {
        std::mem::replace(self, RowGroups::new(self.file)).finish();
    }

    /// Adds the rows that are left to the file.
    pub fn finish(self) {
        if !self.rows.is_empty() {
            self.file.append(self.encode());
        }
    }

    fn encode(self) -> io::Result<Vec<Chunk>> {
        let descriptor = |column: usize| self.file.columns[column].descriptor.clone();
        let mut chunks = BTreeMap::new();
        for &Dictionary { column, ref cells } in &self.dictionaries {
            let is_text = descriptor(column).physical_type() == Type::BYTE_ARRAY;
            let pages = cells.pages(&self.rows, is_text);
            chunks.insert(column, Chunk::new(pages, descriptor(column))?);
        }
        for (&column, cells) in self.file.varying.iter().zip(*self.numbers) {
            let pages = cells.finish(self.rows.len());
            chunks.insert(column, Chunk::new(pages, descriptor(column))?);
        }
        Ok(chunks.into_values().collect())
    }
}

/// A time or a count, as far as Parquet's signed integers reach.
#[inline(always)]
pub fn signed(number: u64) -> Option<i64> {
    Some(number.try_into().unwrap_or(i64::MAX))
}

fn whole_number(cell: &Value<'_>) -> Option<i64> {
    match *cell {
        Value::Id(id) => Some(id),
        Value::Count(number)
        | Value::Duration(number)
        | Value::Time(number)
        | Value::Bytes(number) => signed(number),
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
