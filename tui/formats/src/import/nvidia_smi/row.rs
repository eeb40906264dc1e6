//! Reads one row by the log's columns.

use wire::{DeviceId, Event};

use super::columns::{self, Column, Sensor};
use super::values::{self, Cell};
use crate::import::log::calendar::Calendar;
use crate::import::log::stamp::{self, Stamp};
use crate::import::timeline::short_name;

/// The readings of one GPU at one time.
#[derive(Default)]
pub struct Row {
    pub stamp: Option<Stamp>,
    pub index: Option<DeviceId>,
    pub identity: Option<String>,
    pub name: Option<String>,
    pub readings: Vec<Reading>,
    /// The cells of readings that hold no number, although they do not say that there is none.
    pub unreadable: Vec<String>,
    pub follows_broken_line: bool,
}

pub struct Reading {
    pub sensor: Sensor,
    /// The value with the unit's decimals, or [`Event::NO_READING`].
    pub value: i64,
}

/// Why a line is no row.
pub enum Fault {
    /// It does not fit the columns, for this reason.
    Misfit(String),
    /// One of its numbers can be read in two ways, as this text says.
    Ambiguous(String),
}

impl Row {
    /// Reads a row whose cells were divided by `separator`.
    pub fn parse(cells: &[String], columns: &[Column], separator: u8) -> Result<Self, Fault> {
        if cells.len() != columns.len() {
            let cells = printable::counted(cells.len() as u64, "cell");
            let reason = format!("it has {cells}, and not {}", columns.len());
            return Err(Fault::Misfit(reason));
        }
        let mut row = Row::default();
        for (cell, column) in cells.iter().zip(columns) {
            match column {
                Column::Time => row.stamp = Some(read_time(cell)?),
                Column::Index => row.index = Some(read_index(cell)?),
                Column::Identity => row.identity = Some(short_name(cell)),
                Column::Name => row.name = Some(short_name(cell)),
                Column::Reading(sensor) => row.add_reading(sensor, cell, separator)?,
                Column::Other(_) => {}
            }
        }
        Ok(row)
    }

    fn add_reading(&mut self, sensor: &Sensor, cell: &str, separator: u8) -> Result<(), Fault> {
        let value = match sensor.unit.read(cell, separator) {
            Cell::Value(value) => value,
            Cell::Missing => Event::NO_READING,
            Cell::Unreadable => {
                self.unreadable.push(quoted(cell));
                Event::NO_READING
            }
            Cell::Ambiguous(question) => {
                let field = quoted(&sensor.field);
                let cell = quoted(cell);
                let text = format!("{field} is {cell}, which does not show {question}");
                return Err(Fault::Ambiguous(text));
            }
        };
        let sensor = sensor.clone();
        self.readings.push(Reading { sensor, value });
        Ok(())
    }

    pub fn wall_ns(&self) -> Option<u64> {
        Calendar::default().wall_ns(self.stamp?)
    }
}

fn read_time(cell: &str) -> Result<Stamp, Fault> {
    let stamps = stamp::alone(cell).ok_or_else(|| {
        Fault::Misfit(format!(
            "{} is not a time with seconds. A spreadsheet keeps the whole time in a column with \
             the format yyyy/mm/dd hh:mm:ss.000",
            quoted(cell)
        ))
    })?;
    Ok(stamps.first)
}

fn read_index(cell: &str) -> Result<DeviceId, Fault> {
    let misfit = |_| Fault::Misfit(format!("{} is not the index of a GPU", quoted(cell)));
    cell.parse().map(DeviceId).map_err(misfit)
}

/// Whether the last cell of a line without an end may be only the start of what was printed.
pub fn may_be_cut(cell: &str, column: &Column) -> bool {
    match column {
        Column::Time => !columns::is_time(cell),
        Column::Index | Column::Reading(_) => values::may_be_cut(cell),
        Column::Identity | Column::Name | Column::Other(_) => false,
    }
}

/// The start of a cell, for a message.
pub fn quoted(cell: &str) -> String {
    const MAX_BYTES: usize = 40;
    format!("`{}`", wire::limits::clip_to(cell, MAX_BYTES))
}
