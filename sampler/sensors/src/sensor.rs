//! What a sensor is, and what it can do when it is polled.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::output::Output;
use crate::publisher::Publisher;
use crate::reading::{ReadError, Reading};
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

/// The interval for what changes slowly or is expensive to read.
pub const SLOW: Duration = Duration::from_secs(1);

/// The interval for temperatures and alarms, many of which are a message to another chip.
pub const MEDIUM: Duration = Duration::from_millis(500);

/// A closure that the pool polls, with the limits on how often.
pub struct Sensor {
    /// The sensor's identity. Only one sensor of a name runs, so a search may offer the same ones
    /// again and again.
    pub name: String,
    /// The shortest time between two polls.
    pub min_period: Duration,
    /// The time that a poll may take. A sensor that takes longer skips ticks in proportion.
    pub time_budget: Duration,
    pub read: Box<dyn FnMut(&mut Poll) + Send>,
}

impl Sensor {
    pub fn new(name: impl Into<String>, read: impl FnMut(&mut Poll) + Send + 'static) -> Self {
        Sensor {
            name: name.into(),
            min_period: Duration::ZERO,
            time_budget: Duration::MAX,
            read: Box::new(read),
        }
    }

    /// Makes a sensor with one series.
    pub fn single(series: Series, mut read: impl FnMut() -> Reading + Send + 'static) -> Self {
        Sensor::new(series.name.clone(), move |poll| {
            poll.record_or_retire(&series, read())
        })
    }

    /// Makes a sensor of a file that starts with an integer, which `convert` turns into the unit
    /// or refuses.
    pub fn file(
        name: impl Into<String>,
        unit: Unit,
        file: &SysPath,
        convert: fn(i64) -> Reading,
    ) -> Self {
        let series = Series::new(name, unit, file.display());
        let mut attribute = file.attribute();
        Sensor::single(series, move || attribute.integer().and_then(convert))
    }

    /// Makes a placeholder for sensors that cannot even be listed without root.
    pub fn denied(what: &'static str) -> Self {
        Sensor::new(what, move |poll| {
            poll.publisher.deny(what);
            poll.retire = true;
        })
    }

    pub fn at_most_every(self, min_period: Duration) -> Self {
        Sensor { min_period, ..self }
    }
}

/// One poll of one sensor, through which the sensor reports what it found.
pub struct Poll<'a> {
    publisher: &'a Publisher,
    /// The time until the sensor's next poll.
    period: Duration,
    /// New sensors for the pool to start.
    pub found: Vec<Sensor>,
    /// Whether this poll is the sensor's last.
    pub retire: bool,
}

impl<'a> Poll<'a> {
    pub fn new(publisher: &'a Publisher, period: Duration) -> Self {
        Poll {
            publisher,
            period,
            found: Vec::new(),
            retire: false,
        }
    }

    /// Records a reading under the series' name and its aliases.
    pub fn record(&mut self, series: &Series, reading: Reading) {
        let lanes = reading.map(|value| [(0, value)]);
        self.publisher.record(series, self.period, lanes);

        for alias in &series.aliases {
            let aliased = Series {
                name: alias.clone(),
                source: series.alias_source.unwrap_or(&series.source).to_owned(),
                ..series.clone()
            };
            self.publisher.record(&aliased, self.period, lanes);
        }
    }

    /// Records a reading of the sensor's main series, and retires the sensor if that is absent.
    pub fn record_or_retire(&mut self, series: &Series, reading: Reading) {
        self.retire |= reading == Err(ReadError::Absent);
        self.record(series, reading);
    }

    /// Records all values of a series that has one for each pid. Pids that are no longer listed
    /// end.
    pub fn record_per_pid(
        &mut self,
        series: &Series,
        readings: Result<BTreeMap<u32, i64>, ReadError>,
    ) {
        self.retire |= readings == Err(ReadError::Absent);
        self.publisher.record(series, self.period, readings);
    }

    pub fn emit(&self, output: Output) {
        self.publisher.emit(output);
    }
}
