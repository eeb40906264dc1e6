//! Finds GPUs through NVML. That NVML starts proves nothing: on a Jetson most of its answers are
//! dummies.

mod card;
mod metrics;
mod mig;
mod start;

use std::sync::{Arc, Mutex};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use wire::codes::Level;
use wire::{DeviceId, record};

use self::card::{Card, describe};
use self::metrics::GpuReader;
pub use self::mig::REPEATED_FOR_MIG;
use crate::boards::Chip;
use crate::output::Output;
use crate::power_gate::PowerGate;
use crate::power_total::{PowerTotal, Sum};
use crate::sensor::{Poll, Sensor};
use crate::sys_path::SysPath;

/// Makes a sensor that is polled once, to announce the GPUs and start their sensors.
pub fn search(root: SysPath, chip: Option<&'static Chip>) -> Sensor {
    Sensor::new("NVML", move |poll| {
        poll.retire = true;
        GpuSearch::new(&root, chip).run(poll);
    })
}

struct GpuSearch<'a> {
    root: &'a SysPath,
    chip: Option<&'static Chip>,
    /// The Jetson's own GPU, for as long as NVML has given no real answers about it.
    integrated: Option<record::Device<String>>,
}

impl<'a> GpuSearch<'a> {
    fn new(root: &'a SysPath, chip: Option<&'static Chip>) -> Self {
        let integrated = chip.map(|chip| record::Device {
            name: chip.name.to_owned(),
            compute_capability: chip.compute_capability,
            ..Default::default()
        });
        GpuSearch {
            root,
            chip,
            integrated,
        }
    }

    fn run(mut self, poll: &mut Poll) {
        match start::nvml() {
            Ok(nvml) => self.start_gpus(nvml, poll),
            // A machine without the library has no driver, and a Jetson does without NVML.
            Err(NvmlError::LibloadingError(_)) => {}
            Err(_) if self.chip.is_some() => {}
            Err(error) => poll.emit(Output::Note(Level::WARNING, explain_failure(error))),
        }
        if let Some(device) = self.integrated {
            poll.emit(Output::Gpu(device));
        }
        poll.emit(Output::Discovered);
    }

    fn start_gpus(&mut self, nvml: &'static Nvml, poll: &mut Poll) {
        if let Ok(version) = nvml.sys_driver_version() {
            poll.emit(Output::Driver(version));
        }
        let cards = self.open_cards(nvml, poll);
        let total = Arc::new(self.power_total(&cards));

        let mut next_id = cards
            .iter()
            .map(|card| card.record.id.0 + 1)
            .max()
            .unwrap_or(0);
        let mut readers = Vec::new();
        for mut card in cards {
            let instances = mig::instances(&card);
            if instances.is_empty() {
                poll.emit(Output::Gpu(card.record));
            } else {
                readers.extend(mig::split(&mut card, instances, &mut next_id, poll));
            }
            readers.push(card.reader);
        }

        for reader in readers {
            poll.found.extend(reader.into_sensors(Arc::clone(&total)));
        }
    }

    fn power_total(&self, cards: &[Card]) -> PowerTotal {
        // On a Jetson the board's rails make the total.
        if self.chip.is_some() {
            return PowerTotal::new(Vec::new());
        }
        let parts: Vec<String> = cards
            .iter()
            .map(|card| format!("gpu{}.power", card.record.id))
            .collect();
        let source = "NVML: the sum of the GPUs' power, without the rest of the machine";
        let total = PowerTotal::new(vec![Sum::new(parts.clone(), source.to_owned())]);
        for part in &parts {
            total.add_part(part);
        }
        total
    }

    /// Opens the cards about which NVML's answers are real.
    fn open_cards(&mut self, nvml: &'static Nvml, poll: &Poll) -> Vec<Card> {
        let mut cards = Vec::new();
        for index in 0..nvml.device_count().unwrap_or(0) {
            match nvml.device_by_index(index) {
                Ok(device) => cards.extend(self.open_card(device, index)),
                Err(error) => {
                    let text = format!("NVML cannot open GPU {index}: {error}.");
                    poll.emit(Output::Note(Level::WARNING, text));
                }
            }
        }
        cards
    }

    fn open_card(&mut self, device: nvml_wrapper::Device<'static>, index: u32) -> Option<Card> {
        let mut record = describe(&device);
        if record.name.contains("nvgpu") {
            // Nothing that NVML says of this GPU can be trusted, so it is known by its chip alone.
            self.integrated.get_or_insert(record::Device {
                name: record.name,
                ..Default::default()
            });
            return None;
        }

        let mut reader = GpuReader::new(device, DeviceId(0));
        if let Some(chip) = self.chip
            && record.name.contains(chip.name)
            && self.integrated.is_some()
        {
            self.integrated = None;
            reader.keep_only(chip.from_nvml);
            reader.gate = self.integrated_gate().map(Mutex::new);
        } else {
            // A Jetson's own GPU is always number 0, since its files are read before NVML answers.
            reader.id = DeviceId(index as u16 + u16::from(self.integrated.is_some()));
        }
        record.id = reader.id;
        Some(Card { record, reader })
    }

    /// The gate of a Jetson's own GPU under the `nvidia` driver.
    fn integrated_gate(&self) -> Option<PowerGate> {
        let addresses = self.root.join("proc/driver/nvidia/gpus").children();
        let device = self
            .root
            .join("sys/bus/pci/devices")
            .join(addresses.first()?.name());
        Some(PowerGate::runtime(&device))
    }
}

fn explain_failure(error: &NvmlError) -> String {
    let remedy = match error {
        NvmlError::LibRmVersionMismatch => "The driver was upgraded while it was loaded: reboot.",
        NvmlError::DriverNotLoaded => "Load it with `sudo modprobe nvidia`.",
        _ => "See whether `nvidia-smi` works.",
    };
    format!(
        "GPU load, power and temperature are not recorded, because NVML did not start: \
         {error}. {remedy}"
    )
}
