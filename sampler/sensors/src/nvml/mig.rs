//! Cards that MIG has split into instances.
//!
//! Each instance is a GPU of its own in a recording, since its kernels run apart from the others'.
//! An instance has its own memory and processes. The clocks, temperature and power are the card's,
//! and are repeated for each of its instances.

use nvml_wrapper::Device;
use wire::codes::Level;
use wire::{DeviceId, record};

use super::card::{Card, describe};
use super::metrics::GpuReader;
use crate::output::Output;
use crate::sensor::Poll;

/// The source of a card's metrics in each of its instances but the first.
pub const REPEATED_FOR_MIG: &str = "NVML, for the whole card, as in its first MIG instance";

/// The metrics that an instance shares with its card. NVML has no load under MIG.
const CARD_METRICS: &[&str] = &[
    "clock",
    "memory.clock",
    "throttle",
    "temp",
    "fan",
    "power",
    "power.limit",
];

/// The metrics that each instance has for itself.
const INSTANCE_METRICS: &[&str] = &["memory.used", "process.memory"];

/// One MIG instance, with NVML's handle for it.
pub struct Instance {
    device: Device<'static>,
    record: record::Device<String>,
}

/// Lists the card's instances that this process may use. There are none if MIG is off.
pub fn instances(card: &Card) -> Vec<Instance> {
    let device = &card.reader.device;
    let mut instances = Vec::new();
    // The count is that of the possible instances, and any index can be unused.
    for index in 0..device.mig_device_count().unwrap_or(0) {
        let Ok(device) = device.mig_device_by_index(index) else {
            continue;
        };
        let mut record = describe(&device);
        // Old drivers give an instance no UUID of its own, and CUDA then reports the card's.
        if record.uuid == [0; 16] {
            continue;
        }
        if !record.name.contains("MIG") {
            record.name = format!("{} MIG", card.record.name);
        }
        record.compute_capability = card.record.compute_capability;
        instances.push(Instance { device, record });
    }
    instances
}

/// Announces the instances in place of their card, and returns their readers. The card's reader is
/// left with what they share. The first instance takes the card's number, so that other cards keep
/// theirs, and the rest count from `next_id`.
pub fn split(
    card: &mut Card,
    instances: Vec<Instance>,
    next_id: &mut u16,
    poll: &Poll,
) -> Vec<GpuReader> {
    let mut readers = Vec::new();
    for Instance { device, mut record } in instances {
        record.id = card.record.id;
        if !readers.is_empty() {
            record.id = DeviceId(*next_id);
            *next_id += 1;
            card.reader.other_ids.push(record.id);
        }
        let mut reader = GpuReader::new(device, record.id);
        reader.keep_only(INSTANCE_METRICS);
        readers.push(reader);
        poll.emit(Output::MigInstance {
            instance: record,
            card_uuid: card.record.uuid,
        });
    }
    card.reader.keep_only(CARD_METRICS);
    card.reader.source = "NVML, for the whole card that this MIG instance is part of";
    poll.emit(Output::Note(
        Level::INFO,
        explain(&card.record.name, &readers),
    ));
    readers
}

fn explain(card_name: &str, instances: &[GpuReader]) -> String {
    let ids: Vec<String> = instances
        .iter()
        .map(|instance| instance.id.to_string())
        .collect();
    let subject = match &ids[..] {
        [id] => format!("GPU {id} is a MIG instance"),
        _ => format!("GPUs {} are MIG instances", ids.join(", ")),
    };
    format!(
        "{subject} of one {card_name}. Clocks, temperature, throttling and power are those of the \
         whole card, which power.total counts once. NVML has no load under MIG."
    )
}
