//! How hard fans are driven, and how fast they turn.

use super::machine::Machine;
use super::names::UniqueNames;
use crate::reading::Reading;
use crate::sensor::{SLOW, Sensor};
use crate::series::Unit;

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let jetpack_4 = machine.root.join("sys/devices/pwm-fan");
    let mut pwm_files = vec![jetpack_4.join("target_pwm")];
    let mut speed_files = vec![jetpack_4.join("rpm_measured")];
    for monitor in machine.monitors() {
        if monitor.name == "pwmfan" {
            pwm_files.push(monitor.folder.join("pwm1"));
        }
        if monitor.name == "pwm_tach" {
            speed_files.push(monitor.folder.join("rpm"));
        }
        for input in monitor.folder.numbered("fan", "_input") {
            speed_files.push(input.path);
        }
    }

    let mut names = UniqueNames::default();
    let mut sensors = Vec::new();
    for file in pwm_files.iter().filter(|file| file.may_exist()) {
        let name = format!("fan.{}", names.next("pwm"));
        sensors.push(Sensor::file(name, Unit::PER_MILLE, file, duty_cycle).at_most_every(SLOW));
    }
    for file in speed_files.iter().filter(|file| file.may_exist()) {
        let name = format!("fan.{}", names.next("speed"));
        sensors.push(Sensor::file(name, Unit::RPM, file, Ok).at_most_every(SLOW));
    }
    sensors
}

/// Converts a PWM setting from 0 to 255 into thousandths.
fn duty_cycle(pwm: i64) -> Reading {
    Ok(pwm.saturating_mul(1000) / 255)
}
