//! Power rails: Jetson's INA3221 through either of its drivers, and any monitor that reports power.

use std::sync::Arc;
use std::time::Duration;

use super::{Machine, Names};
use crate::Chip;
use crate::boards::{GPU_RAILS, INPUT_RAILS};
use crate::sensor::{MEDIUM, Missing, Reading, Sensor, Series, Unit};
use crate::sysroot::Sysroot;
use crate::total::Total;

/// Each reading is a transfer on a slow bus that other devices share.
const MIN_PERIOD: Duration = Duration::from_millis(20);

struct Rail {
    /// Only root may read labels on some releases.
    label: Result<String, Missing>,
    source: String,
    milliwatts: Box<dyn FnMut() -> Reading + Send>,
    /// The file with its voltage in mV.
    voltage: Option<Sysroot>,
}

impl Rail {
    fn file(label: Result<String, Missing>, file: &Sysroot, per_milliwatt: i64) -> Self {
        let mut power = file.attribute();
        let milliwatts = Box::new(move || Ok(power.integer()? / per_milliwatt));
        Rail { label, source: file.shown(), milliwatts, voltage: None }
    }
}

pub fn total(chip: Option<&Chip>) -> Total {
    let recipe = |rails: &&[&str]| (rails.iter().map(|&rail| rail.to_owned()).collect(), rails.join(" + "));
    Total::new(chip.map_or(&[][..], |chip| chip.totals).iter().map(recipe))
}

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let mut rails = through_iio(&machine.root);
    for (name, folder) in machine.monitors() {
        if name == "ina3221" {
            rails.extend((1..=3).map(|channel| volts_times_amperes(&folder, channel)));
        } else {
            rails.extend(reported(&name, &folder, machine.chip));
        }
    }
    if !rails.is_empty() && rails.iter().all(|rail| rail.label == Err(Missing::Denied)) {
        return vec![Sensor::single(Total::series(rails.swap_remove(0).source), || Err(Missing::Denied))];
    }
    let voltage = machine.chip.and_then(|_| input_voltage(&rails));
    let mut names = Names::default();
    let connected = |rail: Rail| {
        let name = names.next(rail.label.as_deref().ok().filter(|&label| label != "NC")?);
        Some(sensor(name, rail, machine))
    };
    rails.into_iter().filter_map(connected).chain(voltage).collect()
}

/// The voltage of a Jetson's supply, which sags when the supply or its cable is too weak.
fn input_voltage(rails: &[Rail]) -> Option<Sensor> {
    for &name in INPUT_RAILS {
        let rail = rails.iter().find(|rail| rail.label.as_deref() == Ok(name));
        if let Some(file) = rail.and_then(|rail| rail.voltage.as_ref()) {
            let series = Series::new("voltage.input", Unit::MILLIVOLTS, format!("{name}: {}", file.shown()));
            let mut file = file.attribute();
            return Some(Sensor::single(series, move || file.integer()).at_most_every(MEDIUM));
        }
    }
    None
}

fn sensor(name: String, mut rail: Rail, machine: &Machine) -> Sensor {
    let series = Series::new(format!("power.{name}"), Unit::MILLIWATTS, rail.source);
    let is_gpu = machine.chip.is_some() && GPU_RAILS.contains(&name.as_str());
    let gpu = is_gpu.then(|| Series { name: "gpu0.power".to_owned(), ..series.clone() });
    let total = Arc::clone(&machine.total);
    total.announce(&name);
    let sensor = Sensor::new(series.name.clone(), move |turn| {
        let reading = (rail.milliwatts)();
        turn.put_or_retire(&series, reading);
        gpu.iter().for_each(|gpu| turn.put(gpu, reading));
        total.put(turn, &name, reading);
    });
    sensor.at_most_every(MIN_PERIOD)
}

fn label(file: Sysroot) -> Result<String, Missing> {
    file.attribute().text().map(str::to_owned)
}

/// JetPack 4's driver. Its `*_trigger_input` files can read 0, and are left alone.
fn through_iio(root: &Sysroot) -> Vec<Rail> {
    let chips = root.join("sys/bus/i2c/drivers/ina3221x").children();
    let devices = chips.iter().flat_map(|chip| chip.numbered("iio:device", ""));
    let channels = devices.flat_map(|(_, device)| (0..3).map(move |channel| (device.clone(), channel)));
    let rail = |(device, channel): (Sysroot, u32)| {
        let power = device.join(format!("in_power{channel}_input"));
        let voltage = Some(device.join(format!("in_voltage{channel}_input")));
        Rail { voltage, ..Rail::file(label(device.join(format!("rail_name_{channel}"))), &power, 1) }
    };
    channels.map(rail).collect()
}

/// The mainline driver has no power file. Its channels after the third are shunts and sums, not rails.
fn volts_times_amperes(monitor: &Sysroot, channel: u32) -> Rail {
    let [voltage, current] = ["in", "curr"].map(|what| monitor.join(format!("{what}{channel}_input")));
    let mut source = format!("{} x {}", voltage.shown(), current.name());
    if let [Some(samples), Some(interval)] = ["samples", "update_interval"].map(|file| monitor.join(file).text()) {
        source += &format!(", a running average of {samples} samples over {interval} ms");
    }
    let (mut millivolts, mut milliamperes) = (voltage.attribute(), current.attribute());
    let milliwatts = move || Ok(millivolts.integer()?.saturating_mul(milliamperes.integer()?) / 1000);
    let label = label(monitor.join(format!("in{channel}_label")));
    Rail { label, source, milliwatts: Box::new(milliwatts), voltage: Some(voltage) }
}

/// Power files in µW, such as Thor's INA238 or the ACPI meters of a Grace server.
fn reported(name: &str, monitor: &Sysroot, chip: Option<&Chip>) -> Vec<Rail> {
    let known = chip.and_then(|chip| chip.unlabelled_rails.iter().find(|known| known.0 == name));
    let mut files = monitor.numbered("power", "_input");
    if files.is_empty() {
        files = monitor.numbered("power", "_average");
    }
    if files.is_empty() {
        files = monitor.join("device").numbered("power", "_average");
    }
    let rail = |(channel, file): (u32, Sysroot)| {
        let labels = [format!("power{channel}_label"), format!("power{channel}_oem_info")];
        let given =
            labels.iter().find_map(|label| monitor.join(label).text().or(monitor.join("device").join(label).text()));
        let label = given.filter(|label| !label.is_empty()).unwrap_or(known.map_or(name, |known| known.1).to_owned());
        // On an INA238, `in0` is the shunt.
        let voltage = known.map(|_| monitor.join("in1_input"));
        Rail { voltage, ..Rail::file(Ok(label), &file, 1000) }
    };
    files.into_iter().map(rail).collect()
}
