//! One cell of a table, which people and programs each get in their own form.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::Number;

use crate::units;

/// A cell. It is [`Missing`](Value::Missing), or of its column's [type](super::ColumnType).
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Missing,
    Text(Cow<'a, str>),
    /// A number that names something, and so is never grouped or scaled.
    Id(i64),
    Count(u64),
    /// A length of time in ns.
    Duration(u64),
    /// A moment, in ns since the recording's start.
    Time(u64),
    Bytes(u64),
    /// A share from 0 to 1. Programs get it in percent.
    Share(f64),
    /// Any other number, with the function that writes it for people.
    Real(f64, fn(f64) -> String),
    /// The sizes of a grid or a block.
    Dimensions([u32; 3]),
    /// Something that people and CSV get as the text, and JSON as the structure.
    Nested(String, serde_json::Value),
}

impl<'a> Value<'a> {
    /// Makes a cell of borrowed or owned text.
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Value::Text(text.into())
    }

    /// Copies any text that the cell borrows from its row, so that it can outlive the row.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Missing => Value::Missing,
            Value::Text(text) => Value::text(text.into_owned()),
            Value::Id(id) => Value::Id(id),
            Value::Count(count) => Value::Count(count),
            Value::Duration(ns) => Value::Duration(ns),
            Value::Time(ns) => Value::Time(ns),
            Value::Bytes(bytes) => Value::Bytes(bytes),
            Value::Share(share) => Value::Share(share),
            Value::Real(value, write) => Value::Real(value, write),
            Value::Dimensions(sizes) => Value::Dimensions(sizes),
            Value::Nested(text, structure) => Value::Nested(text, structure),
        }
    }

    /// Writes the cell for people. The text is not inert yet.
    pub fn for_people(&self) -> Cow<'_, str> {
        match self {
            Value::Missing => "-".into(),
            Value::Text(text) => Cow::Borrowed(text),
            Value::Id(id) => id.to_string().into(),
            Value::Count(count) => units::count(*count).into(),
            Value::Duration(ns) => units::duration(*ns).into(),
            Value::Time(ns) => units::time(*ns).into(),
            Value::Bytes(bytes) => units::bytes(*bytes).into(),
            Value::Share(share) => units::percent(*share).into(),
            Value::Real(value, write) => write(*value).into(),
            Value::Dimensions(sizes) => units::dimensions(*sizes).into(),
            Value::Nested(text, _) => text.into(),
        }
    }

    /// Gives the number that programs get. Returns `None` if the cell is not a finite number.
    pub fn number(&self) -> Option<Number> {
        match *self {
            Value::Id(id) => Some(id.into()),
            Value::Count(number)
            | Value::Duration(number)
            | Value::Time(number)
            | Value::Bytes(number) => Some(number.into()),
            Value::Share(share) => Number::from_f64((share * 1e5).round() / 1e3),
            Value::Real(value, _) if value.fract() == 0.0 && value.abs() < 9e15 => {
                Some((value as i64).into())
            }
            Value::Real(value, _) => Number::from_f64(value),
            Value::Missing | Value::Text(_) | Value::Dimensions(_) | Value::Nested(..) => None,
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Text(text) => text.serialize(serializer),
            Value::Dimensions(sizes) => sizes.serialize(serializer),
            Value::Nested(_, structure) => structure.serialize(serializer),
            _ => self.number().serialize(serializer),
        }
    }
}
