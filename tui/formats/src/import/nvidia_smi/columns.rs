//! The columns of nvidia-smi's CSV, and the values in them.

use crate::import::decimal;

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

#[derive(Clone, Copy, PartialEq)]
pub struct Unit {
    /// What nvidia-smi prints after a value.
    printed: &'static str,
    /// The unit of the metric.
    pub symbol: &'static str,
    pub decimals: u8,
    /// How many of the metric's unit make the printed one.
    factor: i64,
}

impl Unit {
    const fn new(printed: &'static str, symbol: &'static str, decimals: u8) -> Self {
        Unit {
            printed,
            symbol,
            decimals,
            factor: 1,
        }
    }

    /// The sample for a cell, with or without its unit. It is `None` for `[N/A]` and the like.
    pub fn read(self, cell: &str) -> Option<i64> {
        if let Some(digits) = cell.strip_prefix("0x") {
            return u32::from_str_radix(digits, 16).ok().map(i64::from);
        }
        let number = cell.strip_suffix(self.printed).unwrap_or(cell).trim_end();
        decimal::scaled(number.as_bytes(), self.decimals)?.checked_mul(self.factor)
    }
}

const PERCENT: Unit = Unit::new("%", "%", 0);
const WATTS: Unit = Unit::new("W", "W", 3);
const MEGAHERTZ: Unit = Unit::new("MHz", "MHz", 0);
const DEGREES: Unit = Unit::new("", "C", 0);
const MASK: Unit = Unit::new("", "", 0);
const NUMBER: Unit = Unit::new("", "", 2);
const MEBIBYTES: Unit = Unit {
    factor: 1 << 20,
    ..Unit::new("MiB", "B", 0)
};
const PRINTED_UNITS: [Unit; 4] = [PERCENT, WATTS, MEGAHERTZ, MEBIBYTES];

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

pub fn cells(line: &str) -> Vec<&str> {
    line.split(',').map(str::trim).collect()
}

/// The columns that a header names, if the line is one. A query's own list of fields serves too.
pub fn from_header(cells: &[&str]) -> Option<Vec<Column>> {
    let fields: Vec<&str> = cells.iter().map(|cell| field_name(cell)).collect();
    let mut known_fields = KNOWN_SENSORS.iter().flat_map(|sensor| sensor.fields);
    let has_sensor = known_fields.any(|field| fields.contains(field));
    if !has_sensor || fields.iter().any(|field| field.contains([' ', '='])) {
        return None;
    }
    Some(cells.iter().map(|cell| named(cell, &fields)).collect())
}

/// The `power.draw` of `power.draw [W]`.
fn field_name(cell: &str) -> &str {
    cell.split_once(" [").map_or(cell, |(name, _)| name)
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
        let mut units = PRINTED_UNITS.into_iter();
        return match units.find(|unit| heading.ends_with(&format!("[{}]", unit.printed))) {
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
pub fn from_row(cells: &[&str]) -> Option<Vec<Column>> {
    let columns: Vec<Column> = (1..).zip(cells).map(by_form).collect();
    let has_readings = columns
        .iter()
        .any(|column| matches!(column, Column::Reading(_)));
    let unit_count = cells.iter().filter_map(|cell| unit_of(cell)).count();
    let has_time = columns.contains(&Column::Time);
    (has_readings && (has_time || unit_count >= 2)).then_some(columns)
}

fn by_form((number, cell): (usize, &&str)) -> Column {
    let name = format!("column{number}");
    let is_bus_id = cell.starts_with("0000") && cell.matches(':').count() == 2;
    if is_time(cell) {
        Column::Time
    } else if cell.starts_with("GPU-") || is_bus_id {
        Column::Identity
    } else if let Some(unit) = unit_of(cell) {
        reading(&name, &name, unit)
    } else if NUMBER.read(cell).is_some() && !cell.starts_with("0x") {
        reading(&name, &name, NUMBER)
    } else {
        Column::Other(name)
    }
}

fn is_time(cell: &str) -> bool {
    cell.replace(|character: char| character.is_ascii_digit(), "0") == TIME_PATTERN
}

fn unit_of(cell: &str) -> Option<Unit> {
    let (_, printed) = cell.split_once(' ')?;
    let mut units = PRINTED_UNITS.into_iter();
    units.find(|unit| unit.printed == printed && unit.read(cell).is_some())
}
