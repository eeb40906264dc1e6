//! Turns the records of devices into the descriptions that each recording needs.

use cupti::records::device::Device;
use rustc_hash::FxHashMap;
use wire::{DeviceId, record};

use super::translate::Translate;
use crate::collectors::gpu::sink::Sink;
use crate::outbox::Outbox;

#[derive(Default)]
pub struct DeviceTranslator {
    /// Every device so far. CUPTI may describe a device only once, and every recording needs it.
    descriptions: FxHashMap<DeviceId, record::Device<String>>,
}

impl Translate for DeviceTranslator {
    type Record<'a> = Device<'a>;

    fn begin_recording(&mut self, outbox: &Outbox) {
        for description in self.descriptions.values() {
            outbox.send_always(description);
        }
    }

    fn translate(&mut self, device: Device<'_>, sink: &mut Sink<'_>) {
        let description = describe(&device);
        sink.surroundings.outbox.send_always(&description);
        self.descriptions.insert(description.id, description);
    }
}

fn describe(device: &Device<'_>) -> record::Device<String> {
    record::Device {
        id: DeviceId(device.ordinal as u16),
        uuid: device.uuid,
        name: device.name.read().into_owned(),
        compute_capability: device.compute_capability,
        memory_bytes: device.memory_bytes,
        memory_bytes_per_second: device.memory_kilobytes_per_second.saturating_mul(1000),
        l2_bytes: device.l2_bytes,
        sm_count: device.sm_count,
        warps_per_sm: device.warps_per_sm,
        blocks_per_sm: device.blocks_per_sm,
        registers_per_sm: device.registers_per_sm,
        shared_bytes_per_sm: device.shared_bytes_per_sm,
    }
}
