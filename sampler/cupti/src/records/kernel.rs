//! Records of kernels.

use super::fields::{Fields, Text, layout};
use super::request::Request;
use super::work::{Work, read_work};
use crate::error::Error;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const CONCURRENT_KERNEL: u32 = 10;
    /// Maxwell and Pascal report the kernels of a program with dynamic parallelism as this kind.
    pub const CDP_KERNEL: u32 = 18;
}

pub(super) const KINDS: &[u32] = &[kind::CONCURRENT_KERNEL, kind::CDP_KERNEL];

layout! {
    Kernel {
        kind: u32 = 0,
        registersPerThread: u16 = 6,
        start: u64 = 16,
        end: u64 = 24,
        deviceId: u32 = 40,
        streamId: u32 = 48,
        gridX: u32 = 52,
        gridY: u32 = 56,
        gridZ: u32 = 60,
        blockX: u32 = 64,
        blockY: u32 = 68,
        blockZ: u32 = 72,
        staticSharedMemory: u32 = 76,
        dynamicSharedMemory: u32 = 80,
        localMemoryPerThread: u32 = 84,
        correlationId: u32 = 92,
        name: u64 = 104,
        sharedMemoryExecuted: u32 = 140,
        graphNodeId: u64 = 144 since 14,
        graphId: u32 = 156 since 14,
        clusterX: u32 = 176 since 18,
        clusterY: u32 = 180 since 18,
        clusterZ: u32 = 184 since 18,
    }
    CdpKernel {
        registersPerThread: u16 = 6,
        start: u64 = 8,
        end: u64 = 16,
        deviceId: u32 = 24,
        streamId: u32 = 32,
        gridX: u32 = 36,
        gridY: u32 = 40,
        gridZ: u32 = 44,
        blockX: u32 = 48,
        blockY: u32 = 52,
        blockZ: u32 = 56,
        staticSharedMemory: u32 = 60,
        dynamicSharedMemory: u32 = 64,
        localMemoryPerThread: u32 = 68,
        correlationId: u32 = 76,
        name: u64 = 136,
    }
}

// Every record is taken to begin with its kind, which the headers confirm for this one.
const _: () = assert!(layout::Kernel::kind.offset == 0);

/// What a kernel is called and how it was launched.
pub struct Kernel<'a> {
    pub name: Text<'a>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub shared_carveout_bytes: u32,
    pub local_bytes: u32,
    /// The id of the graph that the kernel is part of, or 0.
    pub graph: u32,
    /// The kernel's number among all the nodes of that graph, in the order in which they were added.
    pub node: u32,
}

/// Kernels are the only essential records, so a refusal is an error.
pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    request.cupti.enable(kind::CONCURRENT_KERNEL)
}

pub(super) fn decode<'a>(fields: &Fields<'a>) -> Option<(Work, Kernel<'a>)> {
    if fields.kind == kind::CDP_KERNEL {
        Some((read_work!(fields, CdpKernel), read_cdp_kernel(fields)))
    } else {
        Some((read_work!(fields, Kernel), read_kernel(fields)))
    }
}

fn read_kernel<'a>(fields: &Fields<'a>) -> Kernel<'a> {
    use layout::Kernel::*;
    Kernel {
        name: fields.text(name),
        grid: [fields.get(gridX), fields.get(gridY), fields.get(gridZ)],
        block: [fields.get(blockX), fields.get(blockY), fields.get(blockZ)],
        cluster: [
            fields.get(clusterX),
            fields.get(clusterY),
            fields.get(clusterZ),
        ],
        registers: fields.get(registersPerThread).into(),
        static_shared_bytes: fields.get(staticSharedMemory),
        dynamic_shared_bytes: fields.get(dynamicSharedMemory),
        shared_carveout_bytes: fields.get(sharedMemoryExecuted),
        local_bytes: fields.get(localMemoryPerThread),
        graph: fields.get(graphId),
        // The upper half of a node's id is its graph's.
        node: fields.get(graphNodeId) as u32,
    }
}

fn read_cdp_kernel<'a>(fields: &Fields<'a>) -> Kernel<'a> {
    use layout::CdpKernel::*;
    Kernel {
        name: fields.text(name),
        grid: [fields.get(gridX), fields.get(gridY), fields.get(gridZ)],
        block: [fields.get(blockX), fields.get(blockY), fields.get(blockZ)],
        cluster: [0; 3],
        registers: fields.get(registersPerThread).into(),
        static_shared_bytes: fields.get(staticSharedMemory),
        dynamic_shared_bytes: fields.get(dynamicSharedMemory),
        shared_carveout_bytes: 0,
        local_bytes: fields.get(localMemoryPerThread),
        graph: 0,
        node: 0,
    }
}
