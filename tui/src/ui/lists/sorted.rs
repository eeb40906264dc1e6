//! The rows of a table in the order in which they are shown. Only those that were shown lately are kept.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::{Row, Source};
use crate::analysis::Analysis;
use crate::analysis::table::Value;

/// Enough for the tallest screen, and for the first rows, which set the widths of the columns.
const MAX_KEPT_ROWS: usize = 4096;

/// What a cell is sorted by: large numbers come first, but moments and text are in their own order.
enum SortKey {
    Number(f64),
    Text(Box<str>),
}

impl SortKey {
    fn of(value: &Value<'_>) -> Self {
        SortKey::Number(match *value {
            Value::Text(ref text) => return SortKey::Text(text.as_ref().into()),
            Value::Count(number) | Value::Duration(number) | Value::Bytes(number) => -(number as f64),
            Value::Share(number) | Value::Real(number, _) => -number,
            Value::Time(number) => number as f64,
            Value::Id(number) => number as f64,
            Value::Missing | Value::Dimensions(_) => f64::INFINITY,
            Value::Nested(_, ref structure) => -structure.as_f64().unwrap_or(0.0),
        })
    }

    fn compare(&self, other: &SortKey) -> Ordering {
        match (self, other) {
            (SortKey::Text(a), SortKey::Text(b)) => a.cmp(b),
            (SortKey::Number(a), SortKey::Number(b)) => a.total_cmp(b),
            (SortKey::Text(_), SortKey::Number(b)) => 0.0f64.total_cmp(b),
            (SortKey::Number(a), SortKey::Text(_)) => a.total_cmp(&0.0),
        }
    }
}

/// A source of rows, and an order for them. A row's place is its position in that order.
#[derive(Default)]
pub(super) struct SortedRows {
    source: Option<Box<dyn Source>>,
    /// For each place, the row's index in the source.
    indexes: Vec<u32>,
    /// By place.
    kept: RefCell<HashMap<usize, Rc<Row>>>,
    /// The place that was last asked about, and its lines.
    about: Option<(usize, Vec<String>)>,
}

impl SortedRows {
    /// The rows in the source's own order.
    pub fn new(source: Box<dyn Source>) -> Self {
        SortedRows { indexes: (0..source.len() as u32).collect(), source: Some(source), ..Self::default() }
    }

    /// Sorts by a column. Rows that are equal in it keep their order.
    pub fn sort(&mut self, column: usize, reversed: bool) {
        let Some(source) = &self.source else { return };
        let key = |index| SortKey::of(source.row(index).cells.get(column).unwrap_or(&Value::Missing));
        let keys: Vec<SortKey> = (0..source.len()).map(key).collect();
        self.indexes.sort_by(|&a, &b| {
            let order = keys[a as usize].compare(&keys[b as usize]);
            if reversed { order.reverse() } else { order }
        });
        self.kept.get_mut().clear();
        self.about = None;
    }

    pub fn len(&self) -> usize {
        self.indexes.len()
    }

    pub fn get(&self, place: usize) -> Option<Rc<Row>> {
        let index = *self.indexes.get(place)?;
        let source = self.source.as_ref()?;
        let mut kept = self.kept.borrow_mut();
        if kept.len() >= MAX_KEPT_ROWS {
            kept.clear();
        }
        Some(kept.entry(place).or_insert_with(|| Rc::new(source.row(index as usize))).clone())
    }

    pub fn range(&self, places: Range<usize>) -> impl Iterator<Item = Rc<Row>> {
        places.filter_map(|place| self.get(place))
    }

    /// The lines that describe a row. They are worked out once while the cursor stays on it.
    pub fn about(&mut self, place: usize, analysis: &Analysis) -> &[String] {
        if self.about.as_ref().is_none_or(|(known, _)| *known != place) {
            self.about = self.get(place).map(|row| (place, (row.about)(analysis)));
        }
        self.about.as_ref().map_or(&[], |(_, lines)| lines)
    }
}
