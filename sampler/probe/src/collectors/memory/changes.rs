//! What the two sources say about memory, as it waits to be entered in the books.

use cupti::records::memory::Pool;
use wire::memory::Heap;
use wire::stack::SharedStack;
use wire::{DeviceId, ThreadId};

use super::hook::Report;

/// Who made a request.
#[derive(Clone, Default)]
pub struct Caller {
    pub thread: ThreadId,
    pub stack: Option<SharedStack>,
    /// Whether it was not looked at, because its tensor is [small](super::small).
    pub is_spared: bool,
}

/// A request to PyTorch's allocator. A release has no caller.
pub struct TensorChange {
    pub time_ns: u64,
    pub report: Report,
    pub caller: Caller,
}

impl TensorChange {
    pub fn device(&self) -> DeviceId {
        DeviceId(self.report.device.into())
    }
}

/// Something that the driver did.
pub struct DriverChange {
    pub time_ns: u64,
    pub device: DeviceId,
    pub action: DriverAction,
}

pub enum DriverAction {
    /// The caller is filled in when the record of the call with this `correlation` has come.
    Allocate {
        block: DriverBlock,
        correlation: u32,
        caller: Caller,
    },
    Free(DriverBlock),
    ShrinkPool {
        address: u64,
        bytes: u64,
    },
    Refuse {
        heap: Heap,
        caller: Caller,
    },
    /// Blocks may have been freed without a record, on any device.
    Forget,
}

#[derive(Clone, Copy)]
pub struct DriverBlock {
    pub heap: Heap,
    /// The address, which is 0 for the memory of graphs.
    pub address: u64,
    pub bytes: u64,
    pub pool: Option<Pool>,
}
