//! What slows the board down: heat, over-current and under-voltage. In each series, zero means not now.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use super::{Machine, Names};
use crate::boards::THROTTLES;
use crate::sensor::{MEDIUM, Missing, Reading, SLOW, Sensor, Series, Turn, Unit};
use crate::sysroot::Sysroot;

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let mut sensors = cooling(&machine.root);
    for (name, monitor) in machine.monitors() {
        if name == "soctherm_oc" {
            sensors.extend(monitor.numbered("oc", "_event_cnt").iter().map(|(alarm, file)| events(*alarm, file)));
        } else if name == "rpi_volt" {
            let alarm = Sensor::file("throttle.undervoltage", Unit::NUMBER, &monitor.join("in0_lcrit_alarm"), Ok);
            sensors.push(alarm.at_most_every(SLOW));
        }
    }
    if machine.chip.is_some_and(|chip| chip.logs_alarms) {
        sensors.push(logged_alarms(machine.root.join("dev/kmsg")));
    }
    sensors
}

/// The highest step of the cooling devices of each type. A server has one per core.
fn cooling(root: &Sysroot) -> Vec<Sensor> {
    let mut states = BTreeMap::<String, Vec<Sysroot>>::new();
    for (_, device) in root.join("sys/class/thermal").numbered("cooling_device", "") {
        let kind = device.join("type").text().unwrap_or_default().to_lowercase();
        if THROTTLES.iter().any(|word| kind.contains(word)) {
            states.entry(kind).or_default().push(device.join("cur_state"));
        }
    }
    let mut names = Names::default();
    let sensor = |(kind, files): (String, Vec<Sysroot>)| {
        let series = Series::new(format!("throttle.{}", names.next(&kind)), Unit::NUMBER, files[0].shown());
        let period = MEDIUM * (1 + files.len() as u32 / 8);
        let mut files: Vec<_> = files.iter().map(|file| file.attribute().reopened()).collect();
        let highest = move || files.iter_mut().try_fold(0, |highest, file| Ok(file.integer()?.max(highest)));
        Sensor::single(series, highest).at_most_every(period)
    };
    states.into_iter().map(sensor).collect()
}

/// The file counts since boot. What matters is how many came since the last reading.
fn events(alarm: u32, file: &Sysroot) -> Sensor {
    let series = Series::new(format!("throttle.overcurrent{alarm}"), Unit::NUMBER, file.shown());
    let (mut file, mut before) = (file.attribute(), None);
    let name = series.name.clone();
    let read = move |turn: &mut Turn| match file.integer() {
        Ok(count) => {
            if let Some(before) = before.replace(count) {
                turn.put(&series, Ok(count.saturating_sub(before).max(0)));
            }
        }
        missing => turn.put_or_retire(&series, missing),
    };
    Sensor::new(name, read).at_most_every(MEDIUM)
}

fn logged_alarms(log: Sysroot) -> Sensor {
    let series = Series::new("throttle.overcurrent", Unit::NUMBER, log.shown());
    let mut open = None;
    let read = move || {
        let file = match &mut open {
            Some(file) => file,
            None => {
                let file = open_at_end(&log).map_err(Missing::from);
                // The kernel's messages stay out of a report.
                log.log_reading(file.as_ref().map(|_| "").map_err(|missing| *missing));
                open.insert(file?)
            }
        };
        count_alarms(file)
    };
    Sensor::single(series, read).at_most_every(MEDIUM)
}

fn open_at_end(log: &Sysroot) -> io::Result<File> {
    let mut file =
        File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(log.path())?;
    file.seek(SeekFrom::End(0))?;
    Ok(file)
}

fn count_alarms(log: &mut File) -> Reading {
    // The kernel gives one message a read, and refuses a buffer that cannot hold it.
    let (mut message, mut alarms) = ([0; 8192], 0);
    const MAX_MESSAGES: usize = 1000;
    for _ in 0..MAX_MESSAGES {
        match log.read(&mut message) {
            Ok(0) => break,
            Ok(length) => alarms += String::from_utf8_lossy(&message[..length]).matches("soctherm: OC ALARM").count(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            // Messages were overwritten before we came to them.
            Err(_) => return Err(Missing::Failed),
        }
    }
    Ok(alarms as i64)
}
