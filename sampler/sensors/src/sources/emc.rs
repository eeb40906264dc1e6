//! A Jetson's memory controller, which the CPU and the GPU share.

use super::machine::Machine;
use crate::boards::EMC_RAW_ACTIVITY;
use crate::reading::{ReadError, megahertz};
use crate::sensor::Sensor;
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let Some(chip) = machine.chip else {
        return Vec::new();
    };
    let Some(clock) = machine.root.first_of(chip.emc_clock) else {
        return Vec::new();
    };

    let activity = match machine.root.first_of(chip.emc_busy) {
        Some(busy) => load(&busy, &clock),
        None => Sensor::file(
            "emc.activity",
            Unit::NUMBER,
            &machine.root.join(EMC_RAW_ACTIVITY),
            Ok,
        ),
    };
    vec![
        Sensor::file("emc.clock", Unit::MEGAHERTZ, &clock, megahertz),
        activity,
    ]
}

fn load(busy: &SysPath, clock: &SysPath) -> Sensor {
    let series = Series::new("emc.load", Unit::PER_MILLE, busy.display());
    let mut busy = busy.attribute();
    let mut clock = clock.attribute();
    Sensor::single(series, move || {
        let kilohertz = clock.integer()? / 1000;
        let busy_kilohertz = busy.integer()?;
        let load = busy_kilohertz
            .saturating_mul(1000)
            .checked_div(kilohertz)
            .ok_or(ReadError::Failed)?;
        // The average lags behind a clock that has just dropped.
        Ok(load.min(1000))
    })
}
