//! Records of the calls of CUDA's driver and runtime.

use super::fields::{Fields, layout};
use super::request::Request;
use crate::calls::Api;
use crate::error::Error;
use crate::version::Release;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    pub const DRIVER: u32 = 4;
    pub const RUNTIME: u32 = 5;
    pub const INTERNAL_LAUNCH_API: u32 = 48;
}

pub(super) const KINDS: &[u32] = &[kind::DRIVER, kind::RUNTIME, kind::INTERNAL_LAUNCH_API];

layout! {
    API {
        cbid: u32 = 4,
        start: u64 = 8,
        end: u64 = 16,
        threadId: u32 = 28,
        correlationId: u32 = 32,
        returnValue: u32 = 36,
    }
}

/// A call that has returned.
pub struct Call {
    pub api: Api,
    /// The id of the function, which [`Calls`](crate::Calls) turns into its name.
    pub callback: u32,
    pub start: u64,
    pub end: u64,
    pub thread: u32,
    pub correlation: u32,
    /// CUDA's result, which is 0 for success.
    pub status: u32,
}

/// Whether this release is asked for the launches that the driver makes by itself.
pub(crate) fn has_internal_launches(release: Release) -> bool {
    release < Release(12, 5)
}

pub(super) fn enable(request: &Request<'_>) -> Result<(), Error> {
    if has_internal_launches(request.cupti.release) {
        request.try_enable(&[kind::INTERNAL_LAUNCH_API]);
    }
    if request.records_runtime {
        enable_whole(request, Api::Driver, kind::DRIVER);
        enable_whole(request, Api::Runtime, kind::RUNTIME);
    } else if !request
        .calls
        .select_driver_calls(request.cupti, request.wanted.calls)
    {
        enable_whole(request, Api::Driver, kind::DRIVER);
    }
    Ok(())
}

/// Records all of `api`, and then leaves out the calls that are not wanted if this CUPTI can.
fn enable_whole(request: &Request<'_>, api: Api, kind: u32) {
    request.try_enable(&[kind]);
    request
        .calls
        .switch_off_unwanted(request.cupti, api, request.wanted.calls);
}

pub(super) fn decode(fields: &Fields<'_>) -> Option<Call> {
    let api = match fields.kind {
        kind::DRIVER => Api::Driver,
        kind::RUNTIME => Api::Runtime,
        _ => Api::InternalLaunch,
    };
    Some(Call {
        api,
        callback: fields.get(layout::API::cbid),
        start: fields.time(layout::API::start),
        end: fields.time(layout::API::end),
        thread: fields.get(layout::API::threadId),
        correlation: fields.get(layout::API::correlationId),
        status: fields.get(layout::API::returnValue),
    })
}
