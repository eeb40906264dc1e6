//! What every search is given.

use std::sync::Arc;

use crate::boards::{Chip, SLEEPING_MONITORS};
use crate::power_total::PowerTotal;
use crate::sys_path::SysPath;

/// The machine on which sensors are searched for.
pub struct Machine {
    pub root: SysPath,
    /// The chip, if the machine is a Jetson.
    pub chip: Option<&'static Chip>,
    /// The total to which the power rails report.
    pub power_total: Arc<PowerTotal>,
}

/// A hardware monitor. Only its name identifies it, since its number changes from boot to boot.
pub struct Monitor {
    pub name: String,
    pub folder: SysPath,
}

impl Machine {
    /// The hardware monitors that can be read without waking a device.
    pub fn monitors(&self) -> Vec<Monitor> {
        let mut monitors = Vec::new();
        for folder in self.root.join("sys/class/hwmon").children() {
            // Older drivers keep their files with the device.
            let device = folder.join("device");
            let monitor = Monitor::at(folder).or_else(|| Monitor::at(device));
            if let Some(monitor) = monitor
                && !SLEEPING_MONITORS.contains(&monitor.name.as_str())
            {
                monitors.push(monitor);
            }
        }
        monitors
    }
}

impl Monitor {
    fn at(folder: SysPath) -> Option<Monitor> {
        let name = folder.join("name").text()?;
        Some(Monitor { name, folder })
    }
}
