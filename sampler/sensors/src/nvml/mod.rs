//! Finding GPUs through NVML. That it starts proves nothing: on a Jetson most of its answers are dummies.

mod metrics;
mod mig;
mod start;

use std::sync::Arc;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use wire::codes::Level;
use wire::{DeviceId, record};

use self::metrics::Gpu;
use crate::gate::Gate;
use crate::sensor::{Sensor, Turn};
use crate::sysroot::Sysroot;
use crate::total::Total;
use crate::{Chip, Output};

/// A physical GPU: how the recording describes it, and the reader of its sensors.
struct Card {
    record: record::Device<String>,
    gpu: Gpu,
}

/// A sensor that has one turn, in which it announces the GPUs and starts their sensors.
pub fn search(root: Sysroot, chip: Option<&'static Chip>) -> Sensor {
    Sensor::new("NVML", move |turn| {
        turn.retire = true;
        let mut integrated = chip.map(|chip| record::Device {
            name: chip.name.to_owned(),
            compute_capability: chip.compute_capability,
            ..Default::default()
        });
        match start::nvml() {
            Ok(nvml) => start_gpus(nvml, &root, chip, &mut integrated, turn),
            Err(NvmlError::LibloadingError(_)) => {}
            Err(_) if chip.is_some() => {}
            Err(error) => turn.emit(Output::Note(Level::WARNING, why_not(error))),
        }
        integrated.into_iter().for_each(|device| turn.emit(Output::Gpu(device)));
        turn.emit(Output::Discovered);
    })
}

fn why_not(error: &NvmlError) -> String {
    let remedy = match error {
        NvmlError::LibRmVersionMismatch => "The driver was upgraded while it was loaded: reboot.",
        NvmlError::DriverNotLoaded => "Load it with `sudo modprobe nvidia`.",
        _ => "See whether `nvidia-smi` works.",
    };
    format!("GPU load, power and temperature are not recorded, because NVML did not start: {error}. {remedy}")
}

fn start_gpus(
    nvml: &'static Nvml,
    root: &Sysroot,
    chip: Option<&'static Chip>,
    integrated: &mut Option<record::Device<String>>,
    turn: &mut Turn,
) {
    if let Ok(version) = nvml.sys_driver_version() {
        turn.emit(Output::Driver(version));
    }
    let cards = open_cards(nvml, root, chip, integrated, turn);
    // On a Jetson the board's rails make the total.
    let summed = cards.iter().filter(|_| chip.is_none());
    let parts: Vec<_> = summed.map(|card| format!("gpu{}.power", card.record.id)).collect();
    let source = "NVML: the sum of the GPUs' power, without the rest of the machine".to_owned();
    let total = Arc::new(Total::new([(parts.clone(), source)]));
    parts.iter().for_each(|part| total.announce(part));

    let mut next_id = cards.iter().map(|card| card.record.id.0 + 1).max().unwrap_or(0);
    let mut gpus = Vec::new();
    for mut card in cards {
        let instances = mig::instances(&card);
        if instances.is_empty() {
            turn.emit(Output::Gpu(card.record));
        } else {
            gpus.extend(mig::split(&mut card, instances, &mut next_id, turn));
        }
        gpus.push(card.gpu);
    }
    turn.found = gpus.into_iter().flat_map(|gpu| gpu.sensors(Arc::clone(&total))).collect();
}

/// The cards whose answers are real. If the Jetson's own GPU is among them, it is taken out of `integrated`.
fn open_cards(
    nvml: &'static Nvml,
    root: &Sysroot,
    chip: Option<&'static Chip>,
    integrated: &mut Option<record::Device<String>>,
    turn: &Turn,
) -> Vec<Card> {
    let mut cards = Vec::new();
    for index in 0..nvml.device_count().unwrap_or(0) {
        let device = match nvml.device_by_index(index) {
            Ok(device) => device,
            Err(error) => {
                turn.emit(Output::Note(Level::WARNING, format!("NVML cannot open GPU {index}: {error}.")));
                continue;
            }
        };
        let mut record = describe(&device);
        if record.name.contains("nvgpu") {
            // Nothing it says can be trusted, so it is known by its chip alone.
            integrated.get_or_insert(record::Device { name: record.name, ..Default::default() });
            continue;
        }
        let mut gpu = Gpu::new(device, DeviceId(0));
        if let Some(chip) = chip.filter(|chip| record.name.contains(chip.name))
            && integrated.take().is_some()
        {
            gpu.keep_only(chip.from_nvml);
            let address = root.join("proc/driver/nvidia/gpus").children().into_iter().next();
            gpu.gate = address.map(|at| Gate::runtime(&root.join("sys/bus/pci/devices").join(at.name())).into());
        } else {
            // A Jetson's own GPU is always number 0, since its files are read before NVML has answered.
            gpu.id = DeviceId(index as u16 + u16::from(integrated.is_some()));
        }
        record.id = gpu.id;
        cards.push(Card { record, gpu });
    }
    cards
}

fn describe(device: &Device) -> record::Device<String> {
    let capability = device.cuda_compute_capability();
    record::Device {
        uuid: device.uuid().ok().and_then(|text| parse_uuid(&text)).unwrap_or_default(),
        name: device.name().unwrap_or_default(),
        compute_capability: capability.map_or([0, 0], |capability| [capability.major as u32, capability.minor as u32]),
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
        ..Default::default()
    }
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let digits = text.strip_prefix("GPU-").or(text.strip_prefix("MIG-")).unwrap_or(text).replace('-', "");
    u128::from_str_radix(&digits, 16).ok().map(u128::to_be_bytes)
}
