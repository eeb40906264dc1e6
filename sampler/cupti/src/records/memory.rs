//! Records of the driver's allocations, and of the pools that `cudaMallocAsync` takes from.

use super::fields::{Fields, layout};
use super::request::Request;
use crate::error::Error;
use crate::version::Release;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const MEMORY2: u32 = 49;
    pub const MEMORY_POOL: u32 = 50;
}

pub(super) const KINDS: &[u32] = &[kind::MEMORY2, kind::MEMORY_POOL];

const ALLOCATION: u32 = 1;
const LOCAL_POOL: u32 = 1;
const IMPORTED_POOL: u32 = 2;
const POOL_DESTROYED: u32 = 2;
const POOL_TRIMMED: u32 = 3;
const NO_CONTEXT: u32 = u32::MAX;

layout! {
    Memory {
        memoryOperationType: u32 = 4,
        memoryKind: u32 = 8,
        correlationId: u32 = 12,
        address: u64 = 16,
        bytes: u64 = 24,
        timestamp: u64 = 32,
        deviceId: u32 = 52,
        contextId: u32 = 56,
        memoryPoolConfig_memoryPoolType: u32 = 80,
        memoryPoolConfig_address: u64 = 88,
        memoryPoolConfig_pool_size: u64 = 104,
        memoryPoolConfig_utilizedSize: u64 = 112 since 18,
    }
    MemoryPool {
        memoryPoolOperationType: u32 = 4,
        deviceId: u32 = 20,
        address: u64 = 32,
        size: u64 = 40,
        timestamp: u64 = 56,
    }
}

/// A change of what the driver holds for the program.
pub enum MemoryChange {
    Block(Block),
    /// A pool has given memory back, and has `bytes` left.
    PoolShrank {
        time: u64,
        device: u32,
        address: u64,
        bytes: u64,
    },
}

/// An allocation or a release. Its record comes before that of its call.
pub struct Block {
    pub time: u64,
    pub device: u32,
    pub correlation: u32,
    pub is_allocation: bool,
    /// A value of `CUPTI_ACTIVITY_MEMORY_KIND_*`.
    pub kind: u8,
    /// The address, which is 0 for the memory that the driver sets aside for graphs.
    pub address: u64,
    pub bytes: u64,
    /// Whether the block belongs to a context. Memory that the program maps itself does not.
    pub has_context: bool,
    pub pool: Option<Pool>,
}

/// The pool that a block is part of.
#[derive(Clone, Copy)]
pub struct Pool {
    pub address: u64,
    pub bytes: u64,
    /// How much of it is allocated, or 0 if this CUPTI does not say.
    pub used_bytes: u64,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    // The kinds came with 11.2, which the version of some later releases does not tell from 11.1.
    if request.wanted.memory && request.cupti.release >= Release(11, 1) {
        request.try_enable(KINDS);
        // The kinds make CUPTI hook the runtime's functions that allocate, which hides the driver's
        // calls below them.
        if !request.records_runtime {
            request.calls.unhook_runtime(request.cupti);
        }
    }
    Ok(())
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<MemoryChange> {
    if fields.kind == kind::MEMORY2 {
        decode_block(fields).map(MemoryChange::Block)
    } else {
        decode_pool(fields)
    }
}

/// Gives `None` for a block in another process's pool.
fn decode_block(fields: &Fields<'_>) -> Option<Block> {
    use layout::Memory;
    let pool = match fields.get(Memory::memoryPoolConfig_memoryPoolType) {
        IMPORTED_POOL => return None,
        LOCAL_POOL => Some(Pool {
            address: fields.get(Memory::memoryPoolConfig_address),
            bytes: fields.get(Memory::memoryPoolConfig_pool_size),
            used_bytes: fields.get(Memory::memoryPoolConfig_utilizedSize),
        }),
        _ => None,
    };
    Some(Block {
        time: fields.time(Memory::timestamp),
        device: fields.get(Memory::deviceId),
        correlation: fields.get(Memory::correlationId),
        is_allocation: fields.get(Memory::memoryOperationType) == ALLOCATION,
        kind: fields.get(Memory::memoryKind) as u8,
        address: fields.get(Memory::address),
        bytes: fields.get(Memory::bytes),
        has_context: fields.get(Memory::contextId) != NO_CONTEXT,
        pool,
    })
}

/// Gives `None` for a new pool, whose size is also stated while it is only being captured.
fn decode_pool(fields: &Fields<'_>) -> Option<MemoryChange> {
    use layout::MemoryPool;
    let bytes = match fields.get(MemoryPool::memoryPoolOperationType) {
        POOL_TRIMMED => fields.get(MemoryPool::size),
        POOL_DESTROYED => 0,
        _ => return None,
    };
    Some(MemoryChange::PoolShrank {
        time: fields.time(MemoryPool::timestamp),
        device: fields.get(MemoryPool::deviceId),
        address: fields.get(MemoryPool::address),
        bytes,
    })
}
