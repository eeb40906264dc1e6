//! The columns of nvidia-smi's CSV.

use super::values::{
    Cell, DEGREES, MASK, MEBIBYTES, MEGAHERTZ, NUMBER, PERCENT, PRINTED_UNITS, Unit, WATTS,
};

/// The name that nvidia-smi gives a time, with `0` for each digit.
const TIME_PATTERN: &str = "0000/00/00 00:00:00.000";

/// What one column holds.
#[derive(Clone, PartialEq)]
pub enum Column {
    Time,
    Index,
    /// Any other text that only one GPU has.
    Identity,
    Name,
    Reading(Sensor),
    /// A field that is not read, with its name.
    Other(String),
}

#[derive(Clone, PartialEq)]
pub struct Sensor {
    /// The name of its metric after `gpuN.`.
    pub metric: String,
    /// The name of its field.
    pub field: String,
    pub unit: Unit,
}

/// A metric that the sampler has too, or that needs its unit to be known.
struct KnownSensor {
    metric: &'static str,
    unit: Unit,
    /// The fields that give it, in a header or in a query, the best first.
    fields: &'static [&'static str],
}

const fn known(metric: &'static str, unit: Unit, fields: &'static [&'static str]) -> KnownSensor {
    KnownSensor {
        metric,
        unit,
        fields,
    }
}

#[rustfmt::skip]
const KNOWN_SENSORS: [KnownSensor; 17] = [
    known("load", PERCENT, &["utilization.gpu"]),
    known("memory.load", PERCENT, &["utilization.memory"]),
    known("encoder.load", PERCENT, &["utilization.encoder"]),
    known("decoder.load", PERCENT, &["utilization.decoder"]),
    known("fan", PERCENT, &["fan.speed"]),
    known("memory.used", MEBIBYTES, &["memory.used"]),
    known("memory.free", MEBIBYTES, &["memory.free"]),
    known("memory.total", MEBIBYTES, &["memory.total"]),
    known("power", WATTS, &["power.draw", "power.draw.instant", "power.draw.average"]),
    known("power.limit", WATTS, &["enforced.power.limit", "power.limit"]),
    known("temp", DEGREES, &["temperature.gpu"]),
    known("memory.temp", DEGREES, &["temperature.memory"]),
    known("clock", MEGAHERTZ, &[
        "clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr",
    ]),
    known("clock.max", MEGAHERTZ, &["clocks.max.sm", "clocks.max.graphics", "clocks.max.gr"]),
    known("memory.clock", MEGAHERTZ, &["clocks.current.memory", "clocks.mem"]),
    known("video.clock", MEGAHERTZ, &["clocks.current.video", "clocks.video"]),
    known("throttle", MASK, &["clocks_event_reasons.active", "clocks_throttle_reasons.active"]),
];

/// The columns that a header names, if the line is one. A query's own list of fields serves too.
pub fn from_header(cells: &[String]) -> Option<Vec<Column>> {
    let cells: Vec<String> = cells.iter().map(|cell| cell.to_lowercase()).collect();
    let fields: Vec<&str> = cells.iter().map(|cell| field_name(cell)).collect();
    let mut known_fields = KNOWN_SENSORS.iter().flat_map(|sensor| sensor.fields);
    let has_sensor = known_fields.any(|field| fields.contains(field));
    // A header that was split at another separator than its own has several fields in one cell.
    let is_split = !cells.iter().any(|cell| cell.contains([',', ';', '\t']));
    if !has_sensor || !is_split || fields.iter().any(|field| field.contains([' ', '='])) {
        return None;
    }
    Some(cells.iter().map(|cell| named(cell, &fields)).collect())
}

/// The `power.draw` of `power.draw [W]`.
fn field_name(cell: &str) -> &str {
    cell.split_once('[')
        .map_or(cell, |(name, _)| name.trim_end())
}

/// The column with this heading, in a header that has all these `fields`.
fn named(heading: &str, fields: &[&str]) -> Column {
    let field = field_name(heading);
    match field {
        "timestamp" => return Column::Time,
        "index" => return Column::Index,
        "uuid" | "gpu_uuid" | "pci.bus_id" | "gpu_bus_id" => return Column::Identity,
        "name" | "gpu_name" => return Column::Name,
        _ => {}
    }
    let mut sensors = KNOWN_SENSORS.iter();
    let Some(sensor) = sensors.find(|sensor| sensor.fields.contains(&field)) else {
        let is_named =
            |unit: &Unit| heading.ends_with(&format!("[{}]", unit.printed.to_lowercase()));
        return match PRINTED_UNITS.into_iter().find(is_named) {
            Some(unit) => reading(field, field, unit),
            None => Column::Other(field.to_owned()),
        };
    };
    let best = sensor.fields.iter().find(|known| fields.contains(known));
    if best == Some(&field) {
        reading(sensor.metric, field, sensor.unit)
    } else {
        reading(&field.replace('.', "_"), field, sensor.unit)
    }
}

fn reading(metric: &str, field: &str, unit: Unit) -> Column {
    Column::Reading(Sensor {
        metric: metric.to_owned(),
        field: field.to_owned(),
        unit,
    })
}

/// The columns of a log without a header, if the line looks like one of its rows.
///
/// Many fields share each unit, so readings are named after their columns and never guessed.
pub fn from_row(cells: &[String]) -> Option<Vec<Column>> {
    let columns: Vec<Column> = (1..).zip(cells).map(by_form).collect();
    let has_readings = columns
        .iter()
        .any(|column| matches!(column, Column::Reading(_)));
    let unit_count = cells.iter().filter_map(|cell| unit_of(cell)).count();
    let has_time = columns.contains(&Column::Time);
    (has_readings && (has_time || unit_count >= 2)).then_some(columns)
}

fn by_form((number, cell): (usize, &String)) -> Column {
    let name = format!("column{number}");
    let is_bus_id = cell.starts_with("0000") && cell.matches(':').count() == 2;
    if is_time(cell) {
        Column::Time
    } else if cell.starts_with("GPU-") || is_bus_id {
        Column::Identity
    } else if let Some(unit) = unit_of(cell) {
        reading(&name, &name, unit)
    } else if is_value(NUMBER, cell) && !cell.starts_with("0x") {
        reading(&name, &name, NUMBER)
    } else {
        Column::Other(name)
    }
}

fn is_value(unit: Unit, cell: &str) -> bool {
    matches!(unit.read(cell, b','), Cell::Value(_))
}

pub fn is_time(cell: &str) -> bool {
    cell.replace(|character: char| character.is_ascii_digit(), "0") == TIME_PATTERN
}

fn unit_of(cell: &str) -> Option<Unit> {
    let (_, printed) = cell.split_once(' ')?;
    let mut units = PRINTED_UNITS.into_iter();
    units.find(|unit| unit.printed == printed && is_value(*unit, cell))
}
