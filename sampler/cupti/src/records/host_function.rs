//! Records of the functions that streams and graphs run on the host.

use super::fields::{Fields, layout};
use super::request::Request;
use crate::error::Error;
use crate::version::Release;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const GRAPH_HOST_NODE: u32 = 56;
    pub const HOST_LAUNCH: u32 = 58;
}

pub(super) const KINDS: &[u32] = &[kind::GRAPH_HOST_NODE, kind::HOST_LAUNCH];

layout! {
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
}

/// A function that a stream or a graph ran on the host.
pub struct HostFunction {
    pub start: u64,
    pub end: u64,
    pub thread: u32,
    pub correlation: u32,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    if request.cupti.release >= Release(13, 1) {
        request.try_enable(KINDS);
    }
    Ok(())
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<HostFunction> {
    macro_rules! read {
        ($record:ident) => {
            HostFunction {
                start: fields.time(layout::$record::start),
                end: fields.time(layout::$record::end),
                thread: fields.get(layout::$record::threadId),
                correlation: fields.get(layout::$record::correlationId),
            }
        };
    }
    if fields.kind == kind::GRAPH_HOST_NODE {
        Some(read!(GraphHostNode))
    } else {
        Some(read!(HostLaunch))
    }
}
