//! Where the fields of CUPTI's records lie. `scripts/check-headers` holds this table against NVIDIA's headers.
//!
//! Since 10.2 every record has only grown at its end, so one table serves all versions. A field that came later has
//! the `cuptiGetVersion` from which it is there.
#![allow(non_snake_case, non_upper_case_globals)]

use std::marker::PhantomData;

pub struct Field<T> {
    pub offset: usize,
    pub since: u32,
    value: PhantomData<T>,
}

/// An integer, of which any bytes are a value.
pub trait Plain: Default {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for u128 {}

/// A module for each struct `CUpti_Activity<NAME>`, with NVIDIA's names for the fields.
macro_rules! records {
    ($($record:ident { $($field:ident: $type:ty = $offset:literal $(since $since:literal)?,)* })*) => {$(
        pub mod $record {
            use super::{Field, PhantomData};
            $(pub const $field: Field<$type> = Field { offset: $offset, since: 0 $(+ $since)?, value: PhantomData };)*
        }
    )*};
}

records! {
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
    GraphHostNode {
        correlationId: u32 = 16 since 130100,
        threadId: u32 = 36 since 130100,
        start: u64 = 40 since 130100,
        end: u64 = 48 since 130100,
    }
    HostLaunch {
        correlationId: u32 = 16 since 130100,
        threadId: u32 = 24 since 130100,
        start: u64 = 32 since 130100,
        end: u64 = 40 since 130100,
    }
    Memcpy {
        copyKind: u8 = 4,
        srcKind: u8 = 5,
        dstKind: u8 = 6,
        bytes: u64 = 8,
        start: u64 = 16,
        end: u64 = 24,
        deviceId: u32 = 32,
        streamId: u32 = 40,
        correlationId: u32 = 44,
    }
    MemcpyPtoP {
        copyKind: u8 = 4,
        srcKind: u8 = 5,
        dstKind: u8 = 6,
        bytes: u64 = 8,
        start: u64 = 16,
        end: u64 = 24,
        deviceId: u32 = 32,
        streamId: u32 = 40,
        correlationId: u32 = 60,
    }
    Memset {
        bytes: u64 = 8,
        start: u64 = 16,
        end: u64 = 24,
        deviceId: u32 = 32,
        streamId: u32 = 40,
        correlationId: u32 = 44,
        memoryKind: u16 = 50,
    }
    GraphTrace {
        correlationId: u32 = 4,
        start: u64 = 8,
        end: u64 = 16,
        deviceId: u32 = 24,
        graphId: u32 = 28,
        streamId: u32 = 36,
    }
    API {
        cbid: u32 = 4,
        start: u64 = 8,
        end: u64 = 16,
        threadId: u32 = 28,
        correlationId: u32 = 32,
        returnValue: u32 = 36,
    }
    Overhead {
        overheadKind: u32 = 4,
        objectKind: u32 = 8,
        objectId_pt_threadId: u32 = 16,
        start: u64 = 24,
        end: u64 = 32,
        correlationId: u32 = 40 since 21,
    }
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
