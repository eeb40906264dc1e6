//! The sensors that are files. Each kind has a module with a `find`, which lists the sensors that
//! are present now, and a row in [`SEARCHES`].

mod cpu;
mod emc;
mod engines;
mod fan;
mod gpu_clock;
mod machine;
mod memory;
mod names;
mod nvgpu;
mod nvmap;
pub mod power_mode;
mod rails;
mod thermal;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use self::machine::Machine;
use crate::boards::Chip;
use crate::sensor::Sensor;
use crate::sys_path::SysPath;

/// The time between searches. Drivers load late in boot and are reloaded, so searching never ends.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);

/// The search for one kind of sensor.
struct Search {
    /// What is searched for, as a note names it if the search hangs.
    what: &'static str,
    find: fn(&Machine) -> Vec<Sensor>,
}

const SEARCHES: &[Search] = &[
    Search {
        what: "CPUs",
        find: cpu::find,
    },
    Search {
        what: "memory",
        find: memory::find,
    },
    Search {
        what: "Jetson GPUs",
        find: nvgpu::find,
    },
    Search {
        what: "power rails",
        find: rails::find,
    },
    Search {
        what: "temperatures",
        find: thermal::find,
    },
    Search {
        what: "throttles",
        find: throttle::find,
    },
    Search {
        what: "memory controllers",
        find: emc::find,
    },
    Search {
        what: "fans",
        find: fan::find,
    },
    Search {
        what: "engines",
        find: engines::find,
    },
    Search {
        what: "power modes",
        find: power_mode::find,
    },
    Search {
        what: "GPU memory clients",
        find: nvmap::find,
    },
];

/// Makes a sensor of each search, which starts the sensors that it finds.
pub fn searches(root: &SysPath, chip: Option<&'static Chip>) -> Vec<Sensor> {
    let power_total = Arc::new(rails::power_total(chip));
    let machine = Arc::new(Machine {
        root: root.clone(),
        chip,
        power_total,
    });

    let mut sensors = Vec::new();
    for search in SEARCHES {
        let machine = Arc::clone(&machine);
        let name = format!("the list of {}", search.what);
        let sensor = Sensor::new(name, move |poll| poll.found = (search.find)(&machine));
        sensors.push(sensor.at_most_every(SEARCH_INTERVAL));
    }
    sensors
}
