//! Records of memsets.

use super::fields::{Fields, layout};
use super::request::Request;
use super::work::{Work, read_work};
use crate::error::Error;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const MEMSET: u32 = 2;
}

pub(super) const KINDS: &[u32] = &[kind::MEMSET];

layout! {
    Memset {
        bytes: u64 = 8,
        start: u64 = 16,
        end: u64 = 24,
        deviceId: u32 = 32,
        streamId: u32 = 40,
        correlationId: u32 = 44,
        memoryKind: u16 = 50,
    }
}

/// The filling of memory by a GPU.
pub struct Memset {
    pub work: Work,
    /// The `CUPTI_ACTIVITY_MEMORY_KIND_*` of the memory that was filled.
    pub memory: u8,
    pub bytes: u64,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    request.try_enable(KINDS);
    Ok(())
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<Memset> {
    Some(Memset {
        work: read_work!(fields, Memset),
        memory: fields.get(layout::Memset::memoryKind) as u8,
        bytes: fields.get(layout::Memset::bytes),
    })
}
