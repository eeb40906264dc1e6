//! Video, vision and deep learning engines, and whatever else scales its clock. A clock alone proves no activity.

use super::{Machine, Names, gpu_clock, nvgpu};
use crate::boards::{DEVFREQ_CLOCKS, ENGINE_CLOCKS, GPU_DEVFREQ, HOST1X};
use crate::sensor::{MEDIUM, Missing, SLOW, Sensor, Series, Unit, megahertz};
use crate::sysroot::Sysroot;

pub fn find(Machine { root, chip, .. }: &Machine) -> Vec<Sensor> {
    let mut sensors = Vec::new();
    if chip.is_some() {
        let clocks = root.join("sys/kernel/debug/clk");
        sensors.extend(clocks.is_closed().then(|| Sensor::denied("the engines' clocks and loads")));
        sensors.extend(clocks.children().iter().filter_map(clock));
        sensors.extend(root.join("sys/kernel/debug/tegra-host1x/actmon").children().iter().filter_map(load));
        sensors.extend(HOST1X.iter().flat_map(|host| root.join(host).children()).filter_map(|device| dla(&device)));
    }
    // These come last, because the first sensor of a name wins, and these also show a clock while the engine is off.
    for devfreq in root.join("sys/class/devfreq").children() {
        if chip.is_none() || !nvgpu::is_gpu(&devfreq) {
            sensors.extend(scaled(&devfreq));
        }
    }
    sensors
}

/// `engine.nvdec.clock` for the folder `15480000.nvdec`.
fn metric(folder: &Sysroot, what: &str) -> String {
    format!("engine.{}.{what}", Names::default().next(folder.name().rsplit('.').next().unwrap_or_default()))
}

fn clock(folder: &Sysroot) -> Option<Sensor> {
    ENGINE_CLOCKS.iter().find(|&engine| folder.name().starts_with(engine))?;
    let rate = folder.join("clk_rate");
    let series = Series::new(metric(folder, "clock"), Unit::MEGAHERTZ, rate.shown());
    let (mut users, mut rate) = (folder.join("clk_enable_count").attribute().reopened(), rate.attribute().reopened());
    let read = move || if users.integer()? == 0 { Ok(0) } else { megahertz(rate.integer()?) };
    Some(Sensor::single(series, read).at_most_every(SLOW))
}

fn load(engine: &Sysroot) -> Option<Sensor> {
    let (_, module) = engine.numbered("module", "").into_iter().next()?;
    Some(Sensor::file(metric(engine, "load"), Unit::PER_MILLE, &module.join("usage"), Ok).at_most_every(MEDIUM))
}

fn dla(device: &Sysroot) -> Option<Sensor> {
    device.name().contains(".nvdla").then_some(())?;
    let status = device.join("power/runtime_status");
    let (series, mut status) =
        (Series::new(metric(device, "active"), Unit::NUMBER, status.shown()), status.attribute());
    Some(Sensor::single(series, move || Ok((status.text()? == "active").into())).at_most_every(MEDIUM))
}

fn scaled(devfreq: &Sysroot) -> Vec<Sensor> {
    if devfreq.name() == GPU_DEVFREQ {
        return gpu_clock::sensors(devfreq);
    }
    let frequency = devfreq.join("cur_freq");
    if let Some((_, name)) = DEVFREQ_CLOCKS.iter().find(|known| known.0 == devfreq.name()) {
        return vec![Sensor::file(*name, Unit::MEGAHERTZ, &frequency, megahertz)];
    }
    let clock = Sensor::file(metric(devfreq, "clock"), Unit::MEGAHERTZ, &frequency, megahertz).at_most_every(SLOW);
    // Rockchip's kernel adds a load such as `37@300000000Hz`, which is known to be real only for the GPU.
    let load = devfreq.name().ends_with(".gpu").then(|| {
        let percent = |load| if (0..=100).contains(&load) { Ok(load) } else { Err(Missing::Failed) };
        Sensor::file(metric(devfreq, "load"), Unit::PERCENT, &devfreq.join("load"), percent)
    });
    [clock].into_iter().chain(load).collect()
}
