//! The GPU of a Jetson from Nano to Orin. Files are read by name only: reading `counters_reset` clears the counters.

use super::{Machine, gpu_clock};
use crate::boards::{GPU_LINKS, GPU_NODES};
use crate::gate::{Gate, Power};
use crate::sensor::{Sensor, Series, Unit};
use crate::sysroot::Sysroot;

pub fn find(Machine { root, chip, .. }: &Machine) -> Vec<Sensor> {
    if chip.is_none() {
        return Vec::new();
    }
    let Some(devfreq) = root.join("sys/class/devfreq").children().into_iter().find(is_gpu) else {
        return root.first_of(GPU_LINKS).iter().map(load).collect();
    };
    let mut sensors = vec![load(&devfreq.join("device"))];
    sensors.extend(gpu_clock::sensors(&devfreq));
    sensors
}

pub fn is_gpu(devfreq: &Sysroot) -> bool {
    devfreq.join("device/of_node/name").text().is_some_and(|name| GPU_NODES.contains(&name.as_str()))
}

fn load(gpu: &Sysroot) -> Sensor {
    let (mut gate, file) = (Gate::nvgpu(gpu), gpu.join("load"));
    let load = Series { pause: gate.rest(), ..Series::new("gpu0.load", Unit::PER_MILLE, file.shown()) };
    let gated = Series::new("gpu0.gated", Unit::NUMBER, gpu.join("is_railgated").shown());
    let (mut file, can_tell) = (file.attribute(), gpu.join("is_railgated").may_exist());
    Sensor::new("gpu0.load", move |turn| {
        let power = gate.power();
        if can_tell {
            turn.put(&gated, Ok((power == Power::Off).into()));
        }
        match power {
            Power::Resting => {}
            Power::Off => turn.put(&load, Ok(0)),
            Power::On => {
                let reading = file.integer();
                gate.saw(reading.is_ok_and(|load| load > 0));
                turn.put_or_retire(&load, reading);
            }
        }
    })
}
