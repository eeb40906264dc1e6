//! Video, vision and deep learning engines, and whatever else scales its clock. A clock alone
//! proves no activity.

use super::machine::Machine;
use super::names::sanitize;
use super::{gpu_clock, nvgpu};
use crate::boards::{self, ENGINE_CLOCKS, GPU_DEVFREQ, HOST1X};
use crate::reading::{ReadError, Reading, megahertz};
use crate::sensor::{MEDIUM, SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let is_jetson = machine.chip.is_some();
    let mut sensors = Vec::new();
    if is_jetson {
        sensors = jetson_engines(&machine.root);
    }

    // Scaled clocks come last, because the first sensor of a name wins, and they also show a clock
    // while the engine is off.
    for devfreq in machine.root.join("sys/class/devfreq").children() {
        if !is_jetson || !nvgpu::is_gpu(&devfreq) {
            sensors.extend(scaled(&devfreq));
        }
    }
    sensors
}

fn jetson_engines(root: &SysPath) -> Vec<Sensor> {
    let mut sensors = Vec::new();
    let clocks = root.join("sys/kernel/debug/clk");
    if clocks.is_closed() {
        sensors.push(Sensor::denied("the engines' clocks and loads"));
    }
    for folder in clocks.children() {
        if ENGINE_CLOCKS
            .iter()
            .any(|engine| folder.name().starts_with(engine))
        {
            sensors.push(clock(&folder));
        }
    }

    for engine in root.join("sys/kernel/debug/tegra-host1x/actmon").children() {
        if let Some(module) = engine.numbered("module", "").first() {
            let load = Sensor::file(
                metric_name(&engine, "load"),
                Unit::PER_MILLE,
                &module.path.join("usage"),
                Ok,
            );
            sensors.push(load.at_most_every(MEDIUM));
        }
    }

    for device in HOST1X.iter().flat_map(|host| root.join(host).children()) {
        if device.name().contains(".nvdla") {
            sensors.push(dla_activity(&device));
        }
    }
    sensors
}

/// Makes a name such as `engine.nvdec.clock` for the folder `15480000.nvdec`.
fn metric_name(folder: &SysPath, quantity: &str) -> String {
    let engine = folder.name().rsplit('.').next().unwrap_or_default();
    format!("engine.{}.{quantity}", sanitize(engine))
}

fn clock(folder: &SysPath) -> Sensor {
    let rate = folder.join("clk_rate");
    let series = Series::new(
        metric_name(folder, "clock"),
        Unit::MEGAHERTZ,
        rate.display(),
    );
    let mut users = folder.join("clk_enable_count").attribute().reopened();
    let mut rate = rate.attribute().reopened();
    let sensor = Sensor::single(series, move || {
        if users.integer()? == 0 {
            return Ok(0);
        }
        megahertz(rate.integer()?)
    });
    sensor.at_most_every(SLOW)
}

/// Makes the sensor that says whether a deep learning accelerator is powered.
fn dla_activity(device: &SysPath) -> Sensor {
    let status = device.join("power/runtime_status");
    let series = Series::new(
        metric_name(device, "active"),
        Unit::NUMBER,
        status.display(),
    );
    let mut status = status.attribute();
    Sensor::single(series, move || Ok(i64::from(status.text()? == "active"))).at_most_every(MEDIUM)
}

/// Makes the sensors of a frequency scaling device.
fn scaled(devfreq: &SysPath) -> Vec<Sensor> {
    if devfreq.name() == GPU_DEVFREQ {
        return gpu_clock::sensors(devfreq);
    }
    let frequency = devfreq.join("cur_freq");
    if let Some(name) = boards::devfreq_metric(devfreq.name()) {
        return vec![Sensor::file(name, Unit::MEGAHERTZ, &frequency, megahertz)];
    }

    let clock = Sensor::file(
        metric_name(devfreq, "clock"),
        Unit::MEGAHERTZ,
        &frequency,
        megahertz,
    );
    let mut sensors = vec![clock.at_most_every(SLOW)];
    // Rockchip's kernel adds a load such as `37@300000000Hz`, known to be real only for the GPU.
    if devfreq.name().ends_with(".gpu") {
        sensors.push(Sensor::file(
            metric_name(devfreq, "load"),
            Unit::PERCENT,
            &devfreq.join("load"),
            check_percent,
        ));
    }
    sensors
}

fn check_percent(load: i64) -> Reading {
    if (0..=100).contains(&load) {
        Ok(load)
    } else {
        Err(ReadError::Failed)
    }
}
