//! The clock of a Jetson's GPU, and what limits it.

use crate::reading::{ReadError, megahertz};
use crate::sensor::{SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

/// Makes the sensors of the GPU's frequency scaling device.
pub fn sensors(devfreq: &SysPath) -> Vec<Sensor> {
    vec![
        Sensor::file(
            "gpu0.clock",
            Unit::MEGAHERTZ,
            &devfreq.join("cur_freq"),
            megahertz,
        ),
        Sensor::file(
            "gpu0.clock.limit",
            Unit::MEGAHERTZ,
            &devfreq.join("max_freq"),
            megahertz,
        )
        .at_most_every(SLOW),
        highest(&devfreq.join("available_frequencies")).at_most_every(SLOW),
    ]
}

/// Makes the sensor of the highest clock that the GPU has, whatever the power mode.
fn highest(list: &SysPath) -> Sensor {
    let series = Series::new("gpu0.clock.max", Unit::MEGAHERTZ, list.display());
    let mut list = list.attribute();
    Sensor::single(series, move || {
        let clocks = list
            .text()?
            .split_whitespace()
            .filter_map(|hertz| hertz.parse().ok());
        megahertz(clocks.max().ok_or(ReadError::Failed)?)
    })
}
