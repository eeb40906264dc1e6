//! A physical GPU, and how NVML describes one.

use nvml_wrapper::Device;
use wire::record;

use super::metrics::GpuReader;

/// A physical GPU: how the recording describes it, and the reader of its sensors.
pub struct Card {
    pub record: record::Device<String>,
    pub reader: GpuReader,
}

/// Describes a card or a MIG instance, all but its id. What NVML does not know stays 0.
pub fn describe(device: &Device) -> record::Device<String> {
    let compute_capability = match device.cuda_compute_capability() {
        Ok(capability) => [capability.major as u32, capability.minor as u32],
        Err(_) => [0, 0],
    };
    record::Device {
        uuid: device
            .uuid()
            .ok()
            .and_then(|text| parse_uuid(&text))
            .unwrap_or_default(),
        name: device.name().unwrap_or_default(),
        compute_capability,
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
        ..Default::default()
    }
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let bare = text
        .strip_prefix("GPU-")
        .or(text.strip_prefix("MIG-"))
        .unwrap_or(text);
    let number = u128::from_str_radix(&bare.replace('-', ""), 16).ok()?;
    Some(number.to_be_bytes())
}
