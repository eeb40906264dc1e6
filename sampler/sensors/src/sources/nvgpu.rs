//! The GPU of a Jetson from Nano to Orin. Files are read by name only, because reading
//! `counters_reset` clears the counters.

use super::gpu_clock;
use super::machine::Machine;
use crate::boards::{GPU_LINKS, GPU_NODES};
use crate::power_gate::{PowerGate, PowerState};
use crate::sensor::Sensor;
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let mut sensors = Vec::new();
    if machine.chip.is_none() {
        return sensors;
    }

    let devices = machine.root.join("sys/class/devfreq").children();
    if let Some(devfreq) = devices.into_iter().find(is_gpu) {
        sensors.push(load(&devfreq.join("device")));
        sensors.extend(gpu_clock::sensors(&devfreq));
    } else if let Some(gpu) = machine.root.first_of(GPU_LINKS) {
        sensors.push(load(&gpu));
    }
    sensors
}

/// Whether a frequency scaling device is that of the GPU, if the machine is a Jetson.
pub fn is_gpu(devfreq: &SysPath) -> bool {
    devfreq
        .join("device/of_node/name")
        .text()
        .is_some_and(|name| GPU_NODES.contains(&name.as_str()))
}

fn load(gpu: &SysPath) -> Sensor {
    let mut gate = PowerGate::nvgpu(gpu);
    let load_file = gpu.join("load");
    let mut load = Series::new("gpu0.load", Unit::PER_MILLE, load_file.display());
    load.max_silence = gate.backoff();
    let mut load_file = load_file.attribute();

    let gated_file = gpu.join("is_railgated");
    let gated = Series::new("gpu0.gated", Unit::NUMBER, gated_file.display());
    let reports_gating = gated_file.may_exist();

    Sensor::new("gpu0.load", move |poll| {
        let state = gate.state();
        if reports_gating {
            poll.record(&gated, Ok(i64::from(state == PowerState::Off)));
        }
        match state {
            PowerState::On => {
                let reading = load_file.integer();
                gate.observe_load(reading.is_ok_and(|load| load > 0));
                poll.record_or_retire(&load, reading);
            }
            PowerState::BackingOff => {}
            PowerState::Off => poll.record(&load, Ok(0)),
        }
    })
}
