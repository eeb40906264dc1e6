//! What a sensor is, and what it can do when its turn comes.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use wire::codes::Scope;

use crate::Output;
use crate::hub::Hub;
use crate::sysroot::Sysroot;

/// The pace of what changes slowly or costs much.
pub const SLOW: Duration = Duration::from_secs(1);

/// The pace of temperatures and alarms, many of which are a message to another chip.
pub const MEDIUM: Duration = Duration::from_millis(500);

/// A value in the series' [`Unit`].
pub type Reading = Result<i64, Missing>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// No answer this time. It is asked again at its next turn, and no sooner.
    Failed,
    Denied,
    /// The machine has no such sensor, or no longer. It is dropped until a search finds it again.
    Absent,
}

impl From<io::Error> for Missing {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::ACCESS | Errno::PERM) => Missing::Denied,
            Some(Errno::NOENT | Errno::NODEV) => Missing::Absent,
            _ => Missing::Failed,
        }
    }
}

/// A unit's symbol, and how many decimals the integer readings have.
#[derive(Clone, Copy)]
pub struct Unit(pub &'static str, pub u8);

impl Unit {
    pub const NUMBER: Unit = Unit("", 0);
    pub const BYTES: Unit = Unit("B", 0);
    pub const PERCENT: Unit = Unit("%", 0);
    pub const PER_MILLE: Unit = Unit("%", 1);
    pub const MEGAHERTZ: Unit = Unit("MHz", 0);
    pub const MILLIWATTS: Unit = Unit("W", 3);
    pub const MILLIVOLTS: Unit = Unit("V", 3);
    pub const MILLIDEGREES: Unit = Unit("C", 3);
    pub const RPM: Unit = Unit("rpm", 0);
}

pub fn megahertz(hertz: i64) -> Reading {
    Ok(hertz / 1_000_000)
}

/// A metric as its sensor describes it.
#[derive(Clone)]
pub struct Series {
    pub name: String,
    /// Further names under which the same readings are recorded.
    pub aliases: Vec<String>,
    pub unit: Unit,
    pub source: String,
    pub scope: Scope,
    /// How long the sensor may stay silent on purpose, if that is longer than its pace.
    pub pause: Duration,
}

impl Series {
    pub fn new(name: impl Into<String>, unit: Unit, source: impl Into<String>) -> Self {
        Series {
            name: name.into(),
            aliases: Vec::new(),
            unit,
            source: source.into(),
            scope: Scope::SINGLE,
            pause: Duration::ZERO,
        }
    }

    pub fn per_pid(self) -> Self {
        Series { scope: Scope::PER_PID, ..self }
    }
}

pub struct Sensor {
    /// Only one sensor of a name runs, so a search may offer the same ones again and again.
    pub name: String,
    /// It is not read more often than this.
    pub least_period: Duration,
    /// If a reading takes longer than this, it skips ticks in proportion.
    pub allowance: Duration,
    pub read: Box<dyn FnMut(&mut Turn) + Send>,
}

impl Sensor {
    pub fn new(name: impl Into<String>, read: impl FnMut(&mut Turn) + Send + 'static) -> Self {
        Sensor { name: name.into(), least_period: Duration::ZERO, allowance: Duration::MAX, read: Box::new(read) }
    }

    /// A sensor with one series.
    pub fn single(series: Series, mut read: impl FnMut() -> Reading + Send + 'static) -> Self {
        Sensor::new(series.name.clone(), move |turn| turn.put_or_retire(&series, read()))
    }

    /// A file that starts with an integer, which `convert` turns into the unit or refuses.
    pub fn file(name: impl Into<String>, unit: Unit, file: &Sysroot, convert: fn(i64) -> Reading) -> Self {
        let mut attribute = file.attribute();
        Sensor::single(Series::new(name, unit, file.shown()), move || attribute.integer().and_then(convert))
    }

    /// Stands for sensors that cannot even be listed without root.
    pub fn denied(what: &'static str) -> Self {
        Sensor::new(what, move |turn| {
            turn.hub.deny(what);
            turn.retire = true;
        })
    }

    pub fn at_most_every(self, least_period: Duration) -> Self {
        Sensor { least_period, ..self }
    }
}

/// One turn of one sensor.
pub struct Turn<'a> {
    pub hub: &'a Hub,
    /// The time until its next turn.
    pub period: Duration,
    /// Sensors to start.
    pub found: Vec<Sensor>,
    /// Whether this turn is its last.
    pub retire: bool,
}

impl Turn<'_> {
    pub fn put(&mut self, series: &Series, reading: Reading) {
        let lanes = reading.map(|value| [(0, value)]);
        self.hub.record(series, self.period, lanes);
        for alias in &series.aliases {
            self.hub.record(&Series { name: alias.clone(), ..series.clone() }, self.period, lanes);
        }
    }

    /// For the series that the sensor exists for.
    pub fn put_or_retire(&mut self, series: &Series, reading: Reading) {
        self.retire |= reading == Err(Missing::Absent);
        self.put(series, reading);
    }

    /// The whole of a series with a value per pid. Pids that are no longer listed end.
    pub fn put_per_pid(&mut self, series: &Series, readings: Result<impl IntoIterator<Item = (u32, i64)>, Missing>) {
        self.retire |= matches!(readings, Err(Missing::Absent));
        self.hub.record(series, self.period, readings);
    }

    pub fn emit(&self, output: Output) {
        self.hub.emit(output);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_of_sleeping_hardware_leave_the_sensor_running() {
        // A powered-down thermal zone, a disabled power channel, the clock of an offline core.
        for errno in [Errno::AGAIN, Errno::NODATA, Errno::BUSY] {
            assert_eq!(Missing::from(io::Error::from(errno)), Missing::Failed);
        }
        assert_eq!(Missing::from(io::Error::from(Errno::NODEV)), Missing::Absent);
    }
}
