//! Records of the CUDA events that streams record and wait for, and of the contexts that say which
//! device those streams are on.

use super::fields::{Fields, layout};
use super::request::Request;
use crate::error::Error;
use crate::library::{Cupti, call};
use crate::version::Release;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const CONTEXT: u32 = 9;
    pub const CUDA_EVENT: u32 = 36;
    pub const SYNCHRONIZATION: u32 = 38;
}

pub(super) const KINDS: &[u32] = &[kind::CONTEXT, kind::CUDA_EVENT, kind::SYNCHRONIZATION];

/// The type of synchronization in which a stream waits. In the others the host does.
const STREAM_WAIT_EVENT: u32 = 2;

layout! {
    Context {
        contextId: u32 = 4,
        deviceId: u32 = 8,
    }
    CudaEvent {
        correlationId: u32 = 4,
        contextId: u32 = 8,
        streamId: u32 = 12,
        eventId: u32 = 16,
    }
    Synchronization {
        r#type: u32 = 4,
        correlationId: u32 = 24,
        contextId: u32 = 28,
        streamId: u32 = 32,
        cudaEventId: u32 = 36,
    }
}

/// A record that concerns the order of work between streams.
pub enum StreamEvent {
    /// A context exists on the device with this ordinal.
    Context {
        id: u32,
        device: u32,
    },
    Record(EventUse),
    Wait(EventUse),
}

/// What a call told a stream to do with a CUDA event. It comes before the record of that call,
/// which has the times.
#[derive(Clone, Copy)]
pub struct EventUse {
    pub correlation: u32,
    pub context: u32,
    pub stream: u32,
    pub event: u32,
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    let cupti = request.cupti;
    if !request.wanted.stream_events {
        return Ok(());
    }
    // No older release has been shown to be safe with these kinds on. Release 12.8 times each event
    // on the device, which can make one stream wait for another, and does so for either kind.
    if cupti.release < Release(12, 6) || cupti.release == Release(12, 8) {
        return Ok(());
    }
    if cupti.release >= Release(12, 8) && leave_out_failed_queries(cupti).is_err() {
        return Ok(());
    }
    request.try_enable(&[kind::CONTEXT, kind::SYNCHRONIZATION]);

    // Release 12.9 times events likewise, but only if their records are asked for.
    if cupti.release != Release(12, 9) {
        request.try_enable(&[kind::CUDA_EVENT]);
    }
    // Either kind makes CUPTI hook the whole runtime. That slows every call, and hides the
    // driver's calls below.
    if !request.records_runtime {
        request.calls.unhook_runtime(cupti);
    }
    Ok(())
}

/// Keeps a program that polls an event from making a record each time.
fn leave_out_failed_queries(cupti: &Cupti) -> Result<(), Error> {
    // SAFETY: the type is that of cupti_activity.h.
    unsafe { call!(cupti, cuptiActivityEnableAllSyncRecords(0 => u8)) }
}

/// Asks for the records of contexts that were made before tracing began.
pub(crate) fn describe_existing_contexts(cupti: &Cupti) {
    if cupti.release >= Release(12, 6) {
        let _ = cupti.enable_and_dump(kind::CONTEXT);
    }
}

/// Gives `None` for a wait of the host, which its call already shows.
pub(super) fn decode(fields: &Fields<'_>) -> Option<StreamEvent> {
    use layout::{Context, CudaEvent, Synchronization};
    match fields.kind {
        kind::CONTEXT => Some(StreamEvent::Context {
            id: fields.get(Context::contextId),
            device: fields.get(Context::deviceId),
        }),
        kind::CUDA_EVENT => Some(StreamEvent::Record(EventUse {
            correlation: fields.get(CudaEvent::correlationId),
            context: fields.get(CudaEvent::contextId),
            stream: fields.get(CudaEvent::streamId),
            event: fields.get(CudaEvent::eventId),
        })),
        _ if fields.get(Synchronization::r#type) == STREAM_WAIT_EVENT => {
            Some(StreamEvent::Wait(EventUse {
                correlation: fields.get(Synchronization::correlationId),
                context: fields.get(Synchronization::contextId),
                stream: fields.get(Synchronization::streamId),
                event: fields.get(Synchronization::cudaEventId),
            }))
        }
        _ => None,
    }
}
