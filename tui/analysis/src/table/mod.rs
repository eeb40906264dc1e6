//! What a typed table is. [`tables`](crate::tables) has the tables themselves.
//!
//! A row is a plain struct, and each [`Column`] knows how to read its cell from one. So nothing
//! depends on a cell's position, and whoever shows a table pays only for the rows and the columns
//! that it asks for.

mod column;
mod value;

pub use column::{Column, ColumnType, Nested, Reader};
pub use value::Value;

/// A table whose rows are made when they are asked for, since there can be a million.
pub trait Table {
    /// The struct that the columns read their cells from.
    type Row;

    /// Lists the columns, in the order that programs get them. Which ones programs get must not
    /// depend on the trace, so that the tables of several can be joined.
    fn columns(&self) -> Vec<Column<Self::Row>>;

    /// Counts the rows.
    fn len(&self) -> usize;

    /// Makes the row at `index`, which must be less than [`len`](Self::len).
    fn row(&self, index: usize) -> Self::Row;

    /// Says why the table has no rows, in lower case and without a full stop.
    fn why_empty(&self) -> String;

    /// Whether the table has no rows.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes each row in turn.
    fn rows(&self) -> impl Iterator<Item = Self::Row> {
        (0..self.len()).map(|index| self.row(index))
    }

    /// Finds the column with this field name, if the table has it.
    fn column(&self, field: &str) -> Option<Column<Self::Row>> {
        self.columns()
            .into_iter()
            .find(|column| column.field == field)
    }
}
