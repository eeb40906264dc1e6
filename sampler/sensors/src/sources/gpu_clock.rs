//! The clock of a Jetson's GPU, and what limits it.

use crate::sensor::{Missing, SLOW, Sensor, Series, Unit, megahertz};
use crate::sysroot::Sysroot;

/// The sensors of the GPU's frequency scaling device.
pub fn sensors(devfreq: &Sysroot) -> Vec<Sensor> {
    vec![
        Sensor::file("gpu0.clock", Unit::MEGAHERTZ, &devfreq.join("cur_freq"), megahertz),
        Sensor::file("gpu0.clock.limit", Unit::MEGAHERTZ, &devfreq.join("max_freq"), megahertz).at_most_every(SLOW),
        highest(&devfreq.join("available_frequencies")).at_most_every(SLOW),
    ]
}

/// The highest clock that the GPU has, whatever the power mode.
fn highest(list: &Sysroot) -> Sensor {
    let series = Series::new("gpu0.clock.max", Unit::MEGAHERTZ, list.shown());
    let mut list = list.attribute();
    Sensor::single(series, move || {
        let clocks = list.text()?.split_whitespace().filter_map(|hertz| hertz.parse().ok());
        megahertz(clocks.max().ok_or(Missing::Failed)?)
    })
}
