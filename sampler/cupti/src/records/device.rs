//! Records that describe a GPU.

use super::fields::{Fields, Text, layout};
use super::request::Request;
use crate::error::Error;
use crate::library::Cupti;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const DEVICE: u32 = 8;
}

pub(super) const KINDS: &[u32] = &[kind::DEVICE];

layout! {
    Device {
        globalMemoryBandwidth: u64 = 8,
        globalMemorySize: u64 = 16,
        l2CacheSize: u32 = 28,
        numMultiprocessors: u32 = 44,
        maxWarpsPerMultiprocessor: u32 = 52,
        maxBlocksPerMultiprocessor: u32 = 56,
        maxSharedMemoryPerMultiprocessor: u32 = 60,
        maxRegistersPerMultiprocessor: u32 = 64,
        computeCapabilityMajor: u32 = 104,
        computeCapabilityMinor: u32 = 108,
        id: u32 = 112,
        uuid: u128 = 120,
        name: u64 = 136,
        isCudaVisible: u8 = 144 since 17,
        isMigEnabled: u8 = 145 since 17,
        migUuid: u128 = 160 since 17,
    }
}

/// What CUPTI knows about a GPU.
pub struct Device<'a> {
    pub ordinal: u32,
    /// The UUID of the GPU, or under MIG that of the instance.
    pub uuid: [u8; 16],
    pub name: Text<'a>,
    pub compute_capability: [u32; 2],
    pub memory_bytes: u64,
    pub memory_kilobytes_per_second: u64,
    pub l2_bytes: u32,
    pub sm_count: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub shared_bytes_per_sm: u32,
    pub registers_per_sm: u32,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    request.try_enable(KINDS);
    Ok(())
}

/// Asks for the records of devices that CUDA set up before tracing began. A CUPTI before 11.7 has
/// no such call.
pub(crate) fn describe_existing_devices(cupti: &Cupti) {
    let _ = cupti.enable_and_dump(kind::DEVICE);
}

/// Gives `None` for a device that `CUDA_VISIBLE_DEVICES` hides.
pub(super) fn decode<'a>(fields: &Fields<'a>) -> Option<Device<'a>> {
    use layout::Device::*;
    if fields.has(&isCudaVisible) && fields.get(isCudaVisible) == 0 {
        return None;
    }
    let uuid_field = if fields.get(isMigEnabled) != 0 {
        migUuid
    } else {
        uuid
    };
    Some(Device {
        ordinal: fields.get(id),
        uuid: fields.get(uuid_field).to_ne_bytes(),
        name: fields.text(name),
        compute_capability: [
            fields.get(computeCapabilityMajor),
            fields.get(computeCapabilityMinor),
        ],
        memory_bytes: fields.get(globalMemorySize),
        memory_kilobytes_per_second: fields.get(globalMemoryBandwidth),
        l2_bytes: fields.get(l2CacheSize),
        sm_count: fields.get(numMultiprocessors),
        warps_per_sm: fields.get(maxWarpsPerMultiprocessor),
        blocks_per_sm: fields.get(maxBlocksPerMultiprocessor),
        shared_bytes_per_sm: fields.get(maxSharedMemoryPerMultiprocessor),
        registers_per_sm: fields.get(maxRegistersPerMultiprocessor),
    })
}
