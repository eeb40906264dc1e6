//! How a sensor describes a metric.

use std::time::Duration;

use wire::codes::Scope;

/// The unit of a series.
#[derive(Clone, Copy)]
pub struct Unit {
    pub symbol: &'static str,
    /// The number of decimals in an integer reading: with 3, a reading of 1500 means 1.5.
    pub decimals: u8,
}

impl Unit {
    pub const NUMBER: Unit = Unit::new("", 0);
    pub const BYTES: Unit = Unit::new("B", 0);
    pub const PERCENT: Unit = Unit::new("%", 0);
    pub const PER_MILLE: Unit = Unit::new("%", 1);
    pub const MEGAHERTZ: Unit = Unit::new("MHz", 0);
    pub const MILLIWATTS: Unit = Unit::new("W", 3);
    pub const MILLIVOLTS: Unit = Unit::new("V", 3);
    pub const DEGREES: Unit = Unit::new("C", 0);
    pub const MILLIDEGREES: Unit = Unit::new("C", 3);
    pub const RPM: Unit = Unit::new("rpm", 0);

    const fn new(symbol: &'static str, decimals: u8) -> Unit {
        Unit { symbol, decimals }
    }
}

/// A metric as its sensor describes it.
#[derive(Clone)]
pub struct Series {
    /// The metric's name, from which [`wire::metrics`] derives its role and device.
    pub name: String,
    /// Further names under which the same readings are recorded.
    pub aliases: Vec<String>,
    /// The source that the aliases give, if not the same.
    pub alias_source: Option<&'static str>,
    pub unit: Unit,
    /// The file or library that the readings come from.
    pub source: String,
    pub scope: Scope,
    /// How long the sensor may stay silent on purpose, if that is longer than its interval.
    pub max_silence: Duration,
}

impl Series {
    pub fn new(name: impl Into<String>, unit: Unit, source: impl Into<String>) -> Self {
        Series {
            name: name.into(),
            aliases: Vec::new(),
            alias_source: None,
            unit,
            source: source.into(),
            scope: Scope::SINGLE,
            max_silence: Duration::ZERO,
        }
    }

    /// Gives the series a value for each pid.
    pub fn per_pid(self) -> Self {
        Series {
            scope: Scope::PER_PID,
            ..self
        }
    }
}
