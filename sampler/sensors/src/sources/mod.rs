//! The sensors that are files. Each module has a `find` that lists those present now.

mod cpu;
mod emc;
mod engines;
mod fan;
mod gpu_clock;
mod memory;
mod nvgpu;
mod nvmap;
pub mod power_mode;
mod rails;
mod thermal;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use crate::Chip;
use crate::sensor::Sensor;
use crate::sysroot::Sysroot;
use crate::total::Total;

/// Drivers load late in boot and are reloaded, so the search never ends.
const SEARCH_EVERY: Duration = Duration::from_secs(5);

type Find = fn(&Machine) -> Vec<Sensor>;

const SEARCHES: &[(&str, Find)] = &[
    ("CPUs", cpu::find),
    ("memory", memory::find),
    ("Jetson GPUs", nvgpu::find),
    ("power rails", rails::find),
    ("temperatures", thermal::find),
    ("throttles", throttle::find),
    ("memory controllers", emc::find),
    ("fans", fan::find),
    ("engines", engines::find),
    ("power modes", power_mode::find),
    ("GPU memory clients", nvmap::find),
];

pub struct Machine {
    root: Sysroot,
    chip: Option<&'static Chip>,
    total: Arc<Total>,
}

impl Machine {
    /// The hardware monitors with their names. Their numbers change from boot to boot.
    fn monitors(&self) -> impl Iterator<Item = (String, Sysroot)> {
        let with_name = |folder: Sysroot| {
            // Older drivers keep their files with the device.
            [folder.clone(), folder.join("device")].into_iter().find_map(|at| Some((at.join("name").text()?, at)))
        };
        let monitors = self.root.join("sys/class/hwmon").children().into_iter().filter_map(with_name);
        monitors.filter(|(name, _)| !crate::boards::SLEEPERS.contains(&name.as_str()))
    }
}

pub fn all(root: &Sysroot, chip: Option<&'static Chip>) -> Vec<Sensor> {
    let machine = Arc::new(Machine { root: root.clone(), chip, total: Arc::new(rails::total(chip)) });
    let search = |&(what, find): &(&str, Find)| {
        let machine = Arc::clone(&machine);
        Sensor::new(format!("the list of {what}"), move |turn| turn.found = find(&machine))
    };
    SEARCHES.iter().map(|entry| search(entry).at_most_every(SEARCH_EVERY)).collect()
}

/// Makes metric names of what the firmware calls things: safe to print, and numbered where they repeat.
#[derive(Default)]
struct Names(Vec<String>);

impl Names {
    fn next(&mut self, label: &str) -> String {
        let safe = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = label.chars().take(64).map(safe).collect();
        let earlier = self.0.iter().filter(|&known| *known == name).count();
        self.0.push(name.clone());
        if earlier == 0 { name } else { format!("{name}_{}", earlier + 1) }
    }
}
