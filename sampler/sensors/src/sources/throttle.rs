//! What slows the board down: heat, over-current and under-voltage. In each series, zero means that
//! the cause is not active now.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use super::machine::Machine;
use super::names::UniqueNames;
use crate::boards::THROTTLING_COOLERS;
use crate::reading::{ReadError, Reading};
use crate::sensor::{MEDIUM, SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::{Numbered, SysPath};

/// The most messages of the kernel's log that one poll reads.
const MAX_MESSAGES: usize = 1000;

/// The room for one message. The kernel gives one a read, and refuses a buffer that is too small.
const MAX_MESSAGE_BYTES: usize = 8192;

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let mut sensors = cooling_devices(&machine.root);
    for monitor in machine.monitors() {
        if monitor.name == "soctherm_oc" {
            sensors.extend(
                monitor
                    .folder
                    .numbered("oc", "_event_cnt")
                    .iter()
                    .map(counted_alarms),
            );
        } else if monitor.name == "rpi_volt" {
            let file = monitor.folder.join("in0_lcrit_alarm");
            sensors.push(
                Sensor::file("throttle.undervoltage", Unit::NUMBER, &file, Ok).at_most_every(SLOW),
            );
        }
    }
    if machine.chip.is_some_and(|chip| chip.logs_alarms) {
        sensors.push(logged_alarms(machine.root.join("dev/kmsg")));
    }
    sensors
}

/// Makes one sensor for each type of cooling device. A server has a device for each core.
fn cooling_devices(root: &SysPath) -> Vec<Sensor> {
    let mut files_by_kind = BTreeMap::<String, Vec<SysPath>>::new();
    for device in root
        .join("sys/class/thermal")
        .numbered("cooling_device", "")
    {
        let kind = device
            .path
            .join("type")
            .text()
            .unwrap_or_default()
            .to_lowercase();
        if THROTTLING_COOLERS.iter().any(|word| kind.contains(word)) {
            files_by_kind
                .entry(kind)
                .or_default()
                .push(device.path.join("cur_state"));
        }
    }

    let mut names = UniqueNames::default();
    let mut sensors = Vec::new();
    for (kind, files) in files_by_kind {
        sensors.push(highest_state(&names.next(&kind), &files));
    }
    sensors
}

/// Makes the sensor of the highest state among `files`, of which there is at least one.
fn highest_state(name: &str, files: &[SysPath]) -> Sensor {
    let series = Series::new(format!("throttle.{name}"), Unit::NUMBER, files[0].display());
    let period = MEDIUM * (1 + files.len() as u32 / 8);
    let mut files: Vec<_> = files
        .iter()
        .map(|file| file.attribute().reopened())
        .collect();
    let sensor = Sensor::single(series, move || {
        let mut highest = 0;
        for file in &mut files {
            highest = highest.max(file.integer()?);
        }
        Ok(highest)
    });
    sensor.at_most_every(period)
}

/// Makes the sensor of the alarms since the last reading, from a file that counts since boot.
fn counted_alarms(counter: &Numbered) -> Sensor {
    let name = format!("throttle.overcurrent{}", counter.number);
    let series = Series::new(&name, Unit::NUMBER, counter.path.display());
    let mut file = counter.path.attribute();
    let mut previous = None;
    let sensor = Sensor::new(name, move |poll| match file.integer() {
        Ok(count) => {
            if let Some(previous) = previous {
                poll.record(&series, Ok(count.saturating_sub(previous).max(0)));
            }
            previous = Some(count);
        }
        Err(error) => poll.record_or_retire(&series, Err(error)),
    });
    sensor.at_most_every(MEDIUM)
}

/// Makes the sensor of the alarms that the kernel has logged since the last reading.
fn logged_alarms(log: SysPath) -> Sensor {
    let series = Series::new("throttle.overcurrent", Unit::NUMBER, log.display());
    let mut open = None;
    let sensor = Sensor::single(series, move || {
        let file = match &mut open {
            Some(file) => file,
            None => open.insert(open_kernel_log(&log)?),
        };
        count_alarms(file)
    });
    sensor.at_most_every(MEDIUM)
}

fn open_kernel_log(log: &SysPath) -> Result<File, ReadError> {
    let file = open_at_end(log).map_err(ReadError::from);
    match &file {
        // The kernel's messages stay out of a report.
        Ok(_) => log.log_reading(Ok("")),
        Err(error) => log.log_reading(Err(*error)),
    }
    file
}

fn open_at_end(log: &SysPath) -> io::Result<File> {
    let mut file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(log.path())?;
    file.seek(SeekFrom::End(0))?;
    Ok(file)
}

fn count_alarms(log: &mut File) -> Reading {
    let mut message = [0; MAX_MESSAGE_BYTES];
    let mut alarms = 0;
    for _ in 0..MAX_MESSAGES {
        match log.read(&mut message) {
            Ok(0) => break,
            Ok(length) => {
                alarms += String::from_utf8_lossy(&message[..length])
                    .matches("soctherm: OC ALARM")
                    .count()
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            // Messages were overwritten before they were read.
            Err(_) => return Err(ReadError::Failed),
        }
    }
    Ok(alarms as i64)
}
