//! Records of the page faults and the migrations of managed memory.

use wire::codes::Direction;

use super::fields::{Fields, layout};
use super::request::Request;
use crate::error::Error;
use crate::library::{Cupti, call};

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const UNIFIED_MEMORY_COUNTER: u32 = 25;
}

pub(super) const KINDS: &[u32] = &[kind::UNIFIED_MEMORY_COUNTER];

/// The values of `CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_*`.
mod counter {
    pub const BYTES_TRANSFER_HTOD: u32 = 1;
    pub const BYTES_TRANSFER_DTOH: u32 = 2;
    pub const GPU_PAGE_FAULT: u32 = 4;
    pub const BYTES_TRANSFER_DTOD: u32 = 8;
}

const ALL_DEVICES: u32 = 2;
const REQUESTED_BY_USER: u32 = 1;

layout! {
    UnifiedMemoryCounter {
        counterKind: u32 = 4,
        value: u64 = 8,
        start: u64 = 16,
        end: u64 = 24,
        srcId: u32 = 40,
        dstId: u32 = 44,
        flags: u32 = 56,
    }
}

/// Something that the driver did for managed memory.
pub struct Paging {
    pub start: u64,
    pub end: u64,
    pub device: u32,
    pub work: PagingWork,
}

pub enum PagingWork {
    /// It served this many groups of the GPU's faults.
    Faults(u64),
    Migration {
        direction: Direction,
        bytes: u64,
        is_requested: bool,
    },
}

/// `CUpti_ActivityUnifiedMemoryCounterConfig`.
#[repr(C)]
struct CounterConfig {
    scope: u32,
    kind: u32,
    device: u32,
    is_on: u32,
}

/// The kind stays off until [`turn_on`]. CUPTI refuses it while CUDA starts, and few programs have
/// managed memory.
pub(super) fn enable(_request: &Request<'_>) -> Result<(), Error> {
    Ok(())
}

/// Turns the kind on in a program that is running.
pub(crate) fn turn_on(cupti: &Cupti) -> Result<(), Error> {
    let counters = [
        counter::BYTES_TRANSFER_HTOD,
        counter::BYTES_TRANSFER_DTOH,
        counter::BYTES_TRANSFER_DTOD,
        counter::GPU_PAGE_FAULT,
    ];
    let mut configs = counters.map(|kind| CounterConfig {
        scope: ALL_DEVICES,
        kind,
        device: 0,
        is_on: 1,
    });
    // SAFETY: the types are those of cupti_activity.h, and the list is valid for the call.
    unsafe {
        call!(cupti, cuptiActivityConfigureUnifiedMemoryCounter(
            configs.as_mut_ptr() => *mut CounterConfig,
            counters.len() as u32 => u32
        ))
    }?;
    cupti.enable(kind::UNIFIED_MEMORY_COUNTER)
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<Paging> {
    use layout::UnifiedMemoryCounter as Counter;
    let value = fields.get(Counter::value);
    let migration = |direction| PagingWork::Migration {
        direction,
        bytes: value,
        is_requested: fields.get(Counter::flags) == REQUESTED_BY_USER,
    };
    let (work, device) = match fields.get(Counter::counterKind) {
        counter::GPU_PAGE_FAULT => (PagingWork::Faults(value), Counter::srcId),
        counter::BYTES_TRANSFER_HTOD => (migration(Direction::HOST_TO_DEVICE), Counter::dstId),
        counter::BYTES_TRANSFER_DTOH => (migration(Direction::DEVICE_TO_HOST), Counter::srcId),
        counter::BYTES_TRANSFER_DTOD => (migration(Direction::PEER_TO_PEER), Counter::dstId),
        _ => return None,
    };
    Some(Paging {
        start: fields.time(Counter::start),
        end: fields.time(Counter::end),
        device: fields.get(device),
        work,
    })
}
