//! Power rails: Jetson's INA3221 through either of its drivers, and any monitor that reports power.

use std::sync::Arc;
use std::time::Duration;

use super::machine::{Machine, Monitor};
use super::names::UniqueNames;
use crate::boards::{Chip, GPU_RAILS, INPUT_RAILS};
use crate::power_total::{PowerTotal, Sum};
use crate::reading::{ReadError, Reading};
use crate::sensor::{MEDIUM, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::{Numbered, SysPath};

/// The shortest interval for a rail. Each reading is a transfer on a slow bus that others share.
const MIN_PERIOD: Duration = Duration::from_millis(20);

/// The label of a channel that is not connected.
const NOT_CONNECTED: &str = "NC";

struct Rail {
    /// The rail's name. On some releases only root may read it.
    label: Result<String, ReadError>,
    source: String,
    read_milliwatts: Box<dyn FnMut() -> Reading + Send>,
    /// The file with the rail's voltage in mV.
    voltage: Option<SysPath>,
}

impl Rail {
    /// Makes a rail of a file that holds its power.
    fn from_file(
        label: Result<String, ReadError>,
        file: &SysPath,
        units_per_milliwatt: i64,
    ) -> Self {
        let mut power = file.attribute();
        let read_milliwatts = Box::new(move || Ok(power.integer()? / units_per_milliwatt));
        Rail {
            label,
            source: file.display(),
            read_milliwatts,
            voltage: None,
        }
    }
}

/// Makes the total of a Jetson's rails. The rails of other machines have none.
pub fn power_total(chip: Option<&Chip>) -> PowerTotal {
    let mut sums = Vec::new();
    if let Some(chip) = chip {
        for rails in chip.totals {
            let parts = rails.iter().map(|&rail| rail.to_owned()).collect();
            sums.push(Sum::new(parts, rails.join(" + ")));
        }
    }
    PowerTotal::new(sums)
}

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let rails = all_rails(machine);
    if let Some(first) = rails.first()
        && rails
            .iter()
            .all(|rail| rail.label == Err(ReadError::Denied))
    {
        let series = PowerTotal::series(first.source.clone());
        return vec![Sensor::single(series, || Err(ReadError::Denied))];
    }

    let voltage = machine.chip.and_then(|_| input_voltage(&rails));
    let mut names = UniqueNames::default();
    let mut sensors = Vec::new();
    for rail in rails {
        if let Ok(label) = &rail.label
            && label != NOT_CONNECTED
        {
            let name = names.next(label);
            sensors.push(power_sensor(name, rail, machine));
        }
    }
    sensors.extend(voltage);
    sensors
}

fn all_rails(machine: &Machine) -> Vec<Rail> {
    let mut rails = iio_rails(&machine.root);
    for monitor in machine.monitors() {
        if monitor.name == "ina3221" {
            // The channels after the third are shunts and sums, not rails.
            for channel in 1..=3 {
                rails.push(ina3221_rail(&monitor.folder, channel));
            }
        } else {
            rails.extend(reported_rails(&monitor, machine.chip));
        }
    }
    rails
}

/// Makes the sensor of a Jetson's supply voltage, which sags if the supply or its cable is too
/// weak.
fn input_voltage(rails: &[Rail]) -> Option<Sensor> {
    for &name in INPUT_RAILS {
        let rail = rails.iter().find(|rail| rail.label.as_deref() == Ok(name));
        if let Some(file) = rail.and_then(|rail| rail.voltage.as_ref()) {
            let series = Series::new(
                "voltage.input",
                Unit::MILLIVOLTS,
                format!("{name}: {}", file.display()),
            );
            let mut file = file.attribute();
            return Some(Sensor::single(series, move || file.integer()).at_most_every(MEDIUM));
        }
    }
    None
}

fn power_sensor(name: String, mut rail: Rail, machine: &Machine) -> Sensor {
    let mut series = Series::new(format!("power.{name}"), Unit::MILLIWATTS, rail.source);
    if machine.chip.is_some() && GPU_RAILS.contains(&name.as_str()) {
        series.aliases.push("gpu0.power".to_owned());
    }
    let total = Arc::clone(&machine.power_total);
    total.add_part(&name);

    let sensor = Sensor::new(series.name.clone(), move |poll| {
        let reading = (rail.read_milliwatts)();
        poll.record_or_retire(&series, reading);
        total.record(poll, &name, reading);
    });
    sensor.at_most_every(MIN_PERIOD)
}

fn read_label(file: SysPath) -> Result<String, ReadError> {
    file.attribute().text().map(str::to_owned)
}

/// The rails of JetPack 4's driver. Its `*_trigger_input` files can read 0, and are left alone.
fn iio_rails(root: &SysPath) -> Vec<Rail> {
    let chips = root.join("sys/bus/i2c/drivers/ina3221x").children();
    let mut rails = Vec::new();
    for device in chips
        .iter()
        .flat_map(|chip| chip.numbered("iio:device", ""))
    {
        for channel in 0..3 {
            let label = read_label(device.path.join(format!("rail_name_{channel}")));
            let power = device.path.join(format!("in_power{channel}_input"));
            let voltage = device.path.join(format!("in_voltage{channel}_input"));
            rails.push(Rail {
                voltage: Some(voltage),
                ..Rail::from_file(label, &power, 1)
            });
        }
    }
    rails
}

/// One rail of the mainline driver, which has files for voltage and current but none for power.
fn ina3221_rail(folder: &SysPath, channel: u32) -> Rail {
    let voltage = folder.join(format!("in{channel}_input"));
    let current = folder.join(format!("curr{channel}_input"));

    let mut source = format!("{} x {}", voltage.display(), current.name());
    let samples = folder.join("samples").text();
    let interval = folder.join("update_interval").text();
    if let Some(samples) = samples
        && let Some(interval) = interval
    {
        source += &format!(", a running average of {samples} samples over {interval} ms");
    }

    let mut millivolts = voltage.attribute();
    let mut milliamperes = current.attribute();
    let read_milliwatts = Box::new(move || {
        let microwatts = millivolts
            .integer()?
            .saturating_mul(milliamperes.integer()?);
        Ok(microwatts / 1000)
    });
    let label = read_label(folder.join(format!("in{channel}_label")));
    Rail {
        label,
        source,
        read_milliwatts,
        voltage: Some(voltage),
    }
}

/// The rails of a monitor with power files in µW, such as Thor's INA238 or a Grace's ACPI meters.
fn reported_rails(monitor: &Monitor, chip: Option<&Chip>) -> Vec<Rail> {
    let known_rail = chip.and_then(|chip| chip.unlabelled_rail(&monitor.name));
    let default_label = known_rail.unwrap_or(&monitor.name);

    let mut rails = Vec::new();
    for file in power_files(&monitor.folder) {
        let label =
            power_label(&monitor.folder, file.number).unwrap_or_else(|| default_label.to_owned());
        let mut rail = Rail::from_file(Ok(label), &file.path, 1000);
        if known_rail.is_some() {
            // On an INA238, `in0` is the shunt.
            rail.voltage = Some(monitor.folder.join("in1_input"));
        }
        rails.push(rail);
    }
    rails
}

fn power_files(folder: &SysPath) -> Vec<Numbered> {
    let mut files = folder.numbered("power", "_input");
    if files.is_empty() {
        files = folder.numbered("power", "_average");
    }
    if files.is_empty() {
        files = folder.join("device").numbered("power", "_average");
    }
    files
}

/// The name that the firmware gives a power channel, if it gives one.
fn power_label(folder: &SysPath, channel: u32) -> Option<String> {
    let files = [
        format!("power{channel}_label"),
        format!("power{channel}_oem_info"),
    ];
    let label = files.iter().find_map(|file| {
        folder
            .join(file)
            .text()
            .or(folder.join("device").join(file).text())
    });
    label.filter(|label| !label.is_empty())
}
