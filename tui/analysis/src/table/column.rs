//! A column of a table: its names, its type, who gets it, and how its cell is read from a row.

use std::borrow::Cow;

use super::value::Value;

/// The type of a column's cells. Each stands for the [`Value`] of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Id,
    Count,
    Duration,
    Time,
    Bytes,
    Share,
    Real,
    Dimensions,
    Nested,
}

type ReadCell<Row> = Box<dyn Fn(&Row) -> Option<Value<'_>> + Send + Sync>;

/// A column of a table whose rows are `Row`s.
///
/// There is a constructor for each type, so the cells always have the type that the column states.
/// A function that reads a number may return it as it is, or in an `Option` if it can be missing.
pub struct Column<Row> {
    /// The column's name for programs, which no other column of its table has. Released ones never
    /// change.
    pub field: &'static str,
    /// The column's name for people.
    pub heading: &'static str,
    pub cell_type: ColumnType,
    /// Whether the formats for programs, such as CSV and JSON, have the column.
    pub is_for_programs: bool,
    /// Whether CSV lacks the column even so, because no text can stand for its structure.
    pub is_only_for_json: bool,
    /// Whether the report in text has the column. A screen may show any.
    pub is_for_people: bool,
    /// Whether people get the column after all others, because its text can be long.
    pub is_last_for_people: bool,
    read: ReadCell<Row>,
}

/// A function that reads a `T` from a row.
pub trait Reader<Row, T>: Fn(&Row) -> T + Send + Sync + 'static {}

impl<Row, T, F: Fn(&Row) -> T + Send + Sync + 'static> Reader<Row, T> for F {}

impl<Row> Column<Row> {
    fn new(
        field: &'static str,
        heading: &'static str,
        cell_type: ColumnType,
        read: impl Fn(&Row) -> Option<Value<'_>> + Send + Sync + 'static,
    ) -> Self {
        Column {
            field,
            heading,
            cell_type,
            is_for_programs: true,
            is_only_for_json: false,
            is_for_people: true,
            is_last_for_people: false,
            read: Box::new(read),
        }
    }

    /// Reads the column's cell from a row.
    pub fn cell<'a>(&self, row: &'a Row) -> Value<'a> {
        (self.read)(row).unwrap_or(Value::Missing)
    }

    /// Makes a column of text that every row holds.
    pub fn text(
        field: &'static str,
        heading: &'static str,
        read: impl Fn(&Row) -> &str + Send + Sync + 'static,
    ) -> Self {
        Self::new(field, heading, ColumnType::Text, move |row| {
            Some(Value::text(read(row)))
        })
    }

    /// Makes a column of text that can be missing, or has to be put together.
    pub fn optional_text(
        field: &'static str,
        heading: &'static str,
        read: impl Fn(&Row) -> Option<Cow<'_, str>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(field, heading, ColumnType::Text, move |row| {
            read(row).map(Value::Text)
        })
    }

    /// Makes a column of numbers that name something.
    pub fn id<T: Into<i64>>(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, Option<T>>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Id, move |row| {
            Some(Value::Id(read(row)?.into()))
        })
    }

    /// Makes a column of counts.
    pub fn count<T: Into<Option<u64>>>(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, T>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Count, move |row| {
            read(row).into().map(Value::Count)
        })
    }

    /// Makes a column of lengths of time in ns.
    pub fn duration<T: Into<Option<u64>>>(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, T>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Duration, move |row| {
            read(row).into().map(Value::Duration)
        })
    }

    /// Makes a column of moments, in ns since the recording's start.
    pub fn time<T: Into<Option<u64>>>(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, T>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Time, move |row| {
            read(row).into().map(Value::Time)
        })
    }

    /// Makes a column of sizes in bytes.
    pub fn bytes<T: Into<Option<u64>>>(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, T>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Bytes, move |row| {
            read(row).into().map(Value::Bytes)
        })
    }

    /// Makes a column of shares from 0 to 1.
    pub fn share<T: Into<Option<f64>>>(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, T>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Share, move |row| {
            read(row).into().map(Value::Share)
        })
    }

    /// Makes a column of any other numbers, which `write` writes for people.
    pub fn real(
        field: &'static str,
        heading: &'static str,
        write: fn(f64) -> String,
        read: impl Reader<Row, Option<f64>>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Real, move |row| {
            Some(Value::Real(read(row)?, write))
        })
    }

    /// Makes a column of the sizes of grids or blocks.
    pub fn dimensions(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, Option<[u32; 3]>>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Dimensions, move |row| {
            read(row).map(Value::Dimensions)
        })
    }

    /// Makes a column of cells that are each a text and a structure.
    pub fn nested(
        field: &'static str,
        heading: &'static str,
        read: impl Reader<Row, Option<Nested>>,
    ) -> Self {
        Self::new(field, heading, ColumnType::Nested, move |row| {
            let Nested { text, structure } = read(row)?;
            Some(Value::Nested(text, structure))
        })
    }

    /// Leaves the column out of the report in text.
    pub fn only_for_programs(self) -> Self {
        self.for_people_if(false)
    }

    /// Leaves the column out of the report in text, and out of CSV.
    pub fn only_for_json(self) -> Self {
        Column {
            is_only_for_json: true,
            ..self.only_for_programs()
        }
    }

    /// Leaves the column out of the report in text unless `is_wanted`.
    pub fn for_people_if(self, is_wanted: bool) -> Self {
        Column {
            is_for_people: is_wanted,
            ..self
        }
    }

    /// Leaves the column out of the formats for programs.
    pub fn only_for_people(self) -> Self {
        Column {
            is_for_programs: false,
            ..self
        }
    }

    /// Leaves the column out of every report.
    pub fn only_for_screens(self) -> Self {
        Column {
            is_for_programs: false,
            is_for_people: false,
            ..self
        }
    }

    /// Moves the column to the end for people.
    pub fn last_for_people(self) -> Self {
        Column {
            is_last_for_people: true,
            ..self
        }
    }
}

/// What a cell of type [`ColumnType::Nested`] holds.
pub struct Nested {
    /// What people and CSV get.
    pub text: String,
    /// What JSON gets.
    pub structure: serde_json::Value,
}
