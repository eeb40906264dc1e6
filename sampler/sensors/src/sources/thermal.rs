//! Temperatures: thermal zones by their type, never their number, and the monitors that are not
//! copies of a zone.

use super::machine::{Machine, Monitor};
use super::names::UniqueNames;
use crate::boards::FALSE_ZONES;
use crate::reading::ReadError;
use crate::sensor::{MEDIUM, SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

/// The lowest reading that can be real. A block that is powered down reads -256 C.
const MIN_MILLIDEGREES: i64 = -100_000;

/// The endings of zone types that are left out of a metric's name.
const TYPE_SUFFIXES: [&str; 4] = ["-thermal", "_thermal", "-therm", "_tegra"];

struct Zone {
    /// The zone's type, in lower case.
    kind: String,
    folder: SysPath,
}

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let is_jetson = machine.chip.is_some();
    let zones = zones(&machine.root);
    let mut names = UniqueNames::default();
    let mut sensors = Vec::new();

    for zone in &zones {
        if is_jetson && FALSE_ZONES.contains(&zone.kind.as_str()) {
            continue;
        }
        let short_kind = TYPE_SUFFIXES
            .iter()
            .find_map(|suffix| zone.kind.strip_suffix(suffix));
        let name = names.next(short_kind.unwrap_or(&zone.kind));
        let is_gpu = is_jetson && name == "gpu";
        sensors.push(temperature(&name, &zone.folder.join("temp"), is_gpu).at_most_every(MEDIUM));
    }

    for monitor in machine.monitors() {
        let is_copy = zones
            .iter()
            .any(|zone| zone.kind.replace('-', "_") == monitor.name.to_lowercase());
        if !is_copy {
            sensors.extend(monitor_temperatures(&monitor, &mut names));
        }
    }
    sensors
}

fn zones(root: &SysPath) -> Vec<Zone> {
    let mut zones = Vec::new();
    for folder in root.join("sys/class/thermal").numbered("thermal_zone", "") {
        if let Some(kind) = folder.path.join("type").text() {
            zones.push(Zone {
                kind: kind.to_lowercase(),
                folder: folder.path,
            });
        }
    }
    zones
}

fn monitor_temperatures(monitor: &Monitor, names: &mut UniqueNames) -> Vec<Sensor> {
    let mut sensors = Vec::new();
    for input in monitor.folder.numbered("temp", "_input") {
        let label = match monitor
            .folder
            .join(format!("temp{}_label", input.number))
            .text()
        {
            // Reading a core's own sensor interrupts that core, and the package's says as much.
            Some(label) if label.starts_with("Core ") => continue,
            Some(label) => format!("{}_{label}", monitor.name),
            None => monitor.name.clone(),
        };
        let name = names.next(&label.to_lowercase());
        sensors.push(temperature(&name, &input.path, false).at_most_every(SLOW));
    }
    sensors
}

fn temperature(name: &str, file: &SysPath, is_gpu: bool) -> Sensor {
    let mut series = Series::new(format!("temp.{name}"), Unit::MILLIDEGREES, file.display());
    if is_gpu {
        series.aliases.push("gpu0.temp".to_owned());
    }
    let mut file = file.attribute();
    Sensor::single(series, move || {
        let millidegrees = file.integer()?;
        if millidegrees < MIN_MILLIDEGREES {
            Err(ReadError::Failed)
        } else {
            Ok(millidegrees)
        }
    })
}
