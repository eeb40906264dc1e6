//! Records of the time for which CUPTI or the driver held a thread up.

use super::fields::{Fields, layout};
use super::request::Request;
use crate::error::Error;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const OVERHEAD: u32 = 17;
}

pub(super) const KINDS: &[u32] = &[kind::OVERHEAD];

layout! {
    Overhead {
        overheadKind: u32 = 4,
        objectKind: u32 = 8,
        objectId_pt_threadId: u32 = 16,
        start: u64 = 24,
        end: u64 = 32,
        correlationId: u32 = 40 since 21,
    }
}

/// The `objectKind` of overhead that belongs to a thread.
const THREAD_OBJECT: u32 = 2;

/// A stall of a thread, such as for compiling a kernel or for a new buffer.
pub struct Overhead {
    /// A value of `CUPTI_ACTIVITY_OVERHEAD_*`.
    pub kind: u32,
    pub start: u64,
    pub end: u64,
    /// The thread, or 0 where CUPTI does not say. Before 12.4 it is a number that only
    /// [`ThreadIds`](crate::ThreadIds) understands.
    pub thread: u32,
    /// The call that was held up, or 0 where CUPTI does not say.
    pub correlation: u32,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    request.try_enable(KINDS);
    Ok(())
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<Overhead> {
    use layout::Overhead::*;
    let is_of_thread = fields.get(objectKind) == THREAD_OBJECT;
    let thread = if is_of_thread {
        fields.get(objectId_pt_threadId)
    } else {
        0
    };
    Some(Overhead {
        kind: fields.get(overheadKind),
        start: fields.time(start),
        end: fields.time(end),
        thread,
        correlation: fields.get(correlationId),
    })
}
