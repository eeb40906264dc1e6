//! Puts the rows of a table in the order in which they are shown, and keeps those shown lately.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use analysis::Analysis;
use analysis::table::Value;

use super::listing::{Row, Rows};

/// This is enough for the tallest screen, and for the first rows, which set the columns' widths.
const MAX_CACHED_ROWS: usize = 4096;

/// The order of a table's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Order {
    /// The index of the column that the rows are sorted by.
    pub column: usize,
    pub is_reversed: bool,
}

impl Order {
    /// Sorts by a column, with large amounts first, and moments, ids and text in their own order.
    pub fn by(column: usize) -> Self {
        Order {
            column,
            is_reversed: false,
        }
    }

    /// Gives the opposite order.
    pub fn reversed(self) -> Self {
        Order {
            is_reversed: !self.is_reversed,
            ..self
        }
    }
}

/// What a cell is sorted by. The smallest key comes first.
enum SortKey {
    Number(f64),
    Text(Box<str>),
}

impl SortKey {
    fn of(value: Value<'_>) -> Self {
        match value {
            Value::Text(text) => SortKey::Text(text.into()),
            Value::Count(number) | Value::Duration(number) | Value::Bytes(number) => {
                SortKey::Number(-(number as f64))
            }
            Value::Share(number) | Value::Real(number, _) => SortKey::Number(-number),
            Value::Time(number) => SortKey::Number(number as f64),
            Value::Id(number) => SortKey::Number(number as f64),
            Value::Missing | Value::Dimensions(_) => SortKey::Number(f64::INFINITY),
            Value::Nested(_, structure) => SortKey::Number(-structure.as_f64().unwrap_or(0.0)),
        }
    }

    fn compare(&self, other: &SortKey) -> Ordering {
        match (self, other) {
            (SortKey::Text(a), SortKey::Text(b)) => a.cmp(b),
            (SortKey::Number(a), SortKey::Number(b)) => a.total_cmp(b),
            // The only numbers in a column of text stand for missing cells.
            (SortKey::Text(_), SortKey::Number(_)) => Ordering::Less,
            (SortKey::Number(_), SortKey::Text(_)) => Ordering::Greater,
        }
    }
}

/// The lines that describe the row at one place.
struct Description {
    place: usize,
    lines: Vec<String>,
}

/// The rows of a table in some order. A row's place is its position in that order.
pub struct SortedRows {
    rows: Box<dyn Rows>,
    /// For each place, the index of its row in the table.
    indexes: Vec<u32>,
    /// The rows that were made lately, by their place.
    cache: RefCell<HashMap<usize, Rc<Row>>>,
    last_description: Option<Description>,
}

impl SortedRows {
    /// Sorts the rows, if an order is given. Rows that are equal in it keep the table's order.
    pub fn new(rows: Box<dyn Rows>, order: Option<Order>) -> Self {
        let mut indexes: Vec<u32> = (0..rows.len() as u32).collect();
        if let Some(order) = order {
            let keys: Vec<SortKey> = (0..rows.len())
                .map(|index| SortKey::of(rows.cell(index, order.column)))
                .collect();
            indexes.sort_by(|&a, &b| {
                let ordering = keys[a as usize].compare(&keys[b as usize]);
                if order.is_reversed {
                    ordering.reverse()
                } else {
                    ordering
                }
            });
        }
        SortedRows {
            rows,
            indexes,
            cache: RefCell::default(),
            last_description: None,
        }
    }

    /// Counts the rows.
    pub fn len(&self) -> usize {
        self.indexes.len()
    }

    /// Gives the row at a place, if there is one.
    pub fn get(&self, place: usize) -> Option<Rc<Row>> {
        let index = *self.indexes.get(place)?;
        let mut cache = self.cache.borrow_mut();
        if cache.len() >= MAX_CACHED_ROWS {
            cache.clear();
        }
        Some(
            cache
                .entry(place)
                .or_insert_with(|| Rc::new(self.rows.row(index as usize)))
                .clone(),
        )
    }

    /// Gives the rows at those of `places` that exist.
    pub fn range(&self, places: Range<usize>) -> impl Iterator<Item = Rc<Row>> {
        places.map_while(|place| self.get(place))
    }

    /// Describes a row. That can be slow, so it is done once while the cursor stays on the row.
    pub fn describe(&mut self, place: usize, analysis: &Analysis) -> &[String] {
        if self
            .last_description
            .as_ref()
            .is_none_or(|description| description.place != place)
        {
            self.last_description = self.get(place).map(|row| Description {
                place,
                lines: row.subject.describe(analysis),
            });
        }
        self.last_description
            .as_ref()
            .map_or(&[], |description| &description.lines)
    }
}
