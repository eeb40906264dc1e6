//! Records of copies.

use super::fields::{Fields, layout};
use super::request::Request;
use super::work::{Work, read_work};
use crate::error::Error;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const MEMCPY: u32 = 1;
    /// A copy between two GPUs.
    pub const MEMCPY2: u32 = 22;
}

pub(super) const KINDS: &[u32] = &[kind::MEMCPY, kind::MEMCPY2];

layout! {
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
}

/// A copy to, from or between GPUs.
pub struct Memcpy {
    pub work: Work,
    /// A value of `CUPTI_ACTIVITY_MEMCPY_KIND_*`.
    pub direction: u8,
    /// The `CUPTI_ACTIVITY_MEMORY_KIND_*` of the memory that was read.
    pub source: u8,
    /// The kind of the memory that was written.
    pub destination: u8,
    pub bytes: u64,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    request.try_enable(KINDS);
    Ok(())
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<Memcpy> {
    macro_rules! read {
        ($record:ident) => {
            Memcpy {
                work: read_work!(fields, $record),
                direction: fields.get(layout::$record::copyKind),
                source: fields.get(layout::$record::srcKind),
                destination: fields.get(layout::$record::dstKind),
                bytes: fields.get(layout::$record::bytes),
            }
        };
    }
    if fields.kind == kind::MEMCPY {
        Some(read!(Memcpy))
    } else {
        Some(read!(MemcpyPtoP))
    }
}
