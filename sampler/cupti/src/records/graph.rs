//! Records of whole graphs, which take the place of those of their nodes.

use super::fields::{Fields, layout};
use super::request::Request;
use super::work::{Work, read_work};
use crate::error::Error;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const GRAPH_TRACE: u32 = 51;
}

pub(super) const KINDS: &[u32] = &[kind::GRAPH_TRACE];

layout! {
    GraphTrace {
        correlationId: u32 = 4,
        start: u64 = 8,
        end: u64 = 16,
        deviceId: u32 = 24,
        graphId: u32 = 28,
        streamId: u32 = 36,
    }
}

/// One run of a graph.
pub struct Graph {
    pub work: Work,
    pub id: u32,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    if request.wanted.whole_graphs {
        request.try_enable(KINDS);
    }
    Ok(())
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<Graph> {
    Some(Graph {
        work: read_work!(fields, GraphTrace),
        id: fields.get(layout::GraphTrace::graphId),
    })
}
