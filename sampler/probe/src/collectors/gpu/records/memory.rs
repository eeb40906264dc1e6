//! Passes the records of the driver's allocations on to the collector of memory.

use cupti::records::memory::{Block, MemoryChange};
use wire::codes::Memory;
use wire::memory::Heap;
use wire::{DeviceId, Event};

use super::translate::Translate;
use crate::collectors::gpu::sink::Sink;
use crate::collectors::memory::changes::{Caller, DriverAction, DriverBlock, DriverChange};

#[derive(Default)]
pub struct MemoryTranslator;

impl Translate for MemoryTranslator {
    type Record<'a> = MemoryChange;

    fn translate(&mut self, record: MemoryChange, sink: &mut Sink<'_>) {
        let (time_ns, device, action) = match record {
            MemoryChange::Block(block) => (block.time, block.device, action_of(&block)),
            MemoryChange::PoolShrank {
                time,
                device,
                address,
                bytes,
            } => (
                time,
                device,
                Some(DriverAction::ShrinkPool { address, bytes }),
            ),
        };
        let moment = Event {
            start: time_ns,
            end: time_ns,
            ..Event::default()
        };
        let Some(action) = action.filter(|_| !sink.window.is_outside(&moment)) else {
            return;
        };

        // A change with a wrong time has happened all the same.
        let time_ns = if sink.window.is_timed(&moment) {
            time_ns
        } else {
            cupti::clock::monotonic_ns()
        };
        // Memory of the host may be on no device.
        let device = u16::try_from(device).unwrap_or(sink.recording.last_device as u16);
        sink.surroundings.memory.add_driver_change(DriverChange {
            time_ns,
            device: DeviceId(device),
            action,
        });
    }
}

/// Gives `None` for a module's variables, which count with the module.
fn action_of(record: &Block) -> Option<DriverAction> {
    let heap = match Memory(record.kind) {
        Memory::DEVICE if record.pool.is_some() || record.address == 0 => Heap::POOL,
        Memory::DEVICE if !record.has_context => Heap::VIRTUAL,
        Memory::DEVICE | Memory::ARRAY => Heap::DEVICE,
        Memory::MANAGED => Heap::MANAGED,
        Memory::PINNED => Heap::PINNED,
        _ => return None,
    };
    let block = DriverBlock {
        heap,
        address: record.address,
        bytes: record.bytes,
        pool: record.pool.filter(|_| heap == Heap::POOL),
    };
    Some(if record.is_allocation {
        DriverAction::Allocate {
            block,
            correlation: record.correlation,
            caller: Caller::default(),
        }
    } else {
        DriverAction::Free(block)
    })
}
