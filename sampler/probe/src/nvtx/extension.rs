//! NVTX's extensions, each of which has a table of functions apart from the core's.
//!
//! Only the payload extension is answered. Its ranges share their stacks and ids with the core's,
//! since a program may open a range through one and close it through the other, as NCCL does.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use super::callbacks::{
    Callback, Handle, domain_mark, domain_name, domain_push, domain_start, end_with_message,
    pop_with_message, with_own_buffer,
};
use super::payload::{
    self, EnumAttributes, Payload, Payloads, RegistrationError, SchemaAttributes,
};
use crate::system::guarded;

/// `nvtxExtModuleInfo_t`, which describes an extension, as far as it is read.
#[repr(C)]
pub struct ModuleInfo {
    nvtx_ver: u16,
    struct_size: u16,
    module_id: u16,
    compat_id: u16,
    segments_count: usize,
    segments: *const Segment,
}

/// `nvtxExtModuleSegment_t`, which is a table of an extension's functions.
#[repr(C)]
struct Segment {
    segment_id: usize,
    slot_count: usize,
    function_slots: *mut usize,
}

const VERSION: u16 = 3;
const EXT_PAYLOAD_MODULEID: u16 = 2;
const EXT_PAYLOAD_COMPATID: u16 = 0x0104;
/// The compatibility id of NCCL's own copy of NVTX, which has the same slots and structs.
const EARLIER_COMPAT_ID: u16 = 0x0103;

const DEFERRED_EVENTS: &str =
    "it submits NVTX events that carry their own times, and those are not recorded";

const TOO_MANY_SCHEMAS: &str = "it has too many NVTX payload schemas, so some ranges may lack \
    their names. Register each only once";

/// Fills the table of an extension. NVTX itself turns the slots that stay empty into calls that do
/// nothing.
///
/// # Safety
/// `module` must be null or what NVTX passes to the entry point.
pub unsafe fn install_extension(module: *const ModuleInfo) {
    let callbacks = [
        Callback::at(0, payload_schema_register as _),
        Callback::at(1, payload_enum_register as _),
        Callback::at(2, mark_payload as _),
        Callback::at(3, range_push_payload as _),
        Callback::at(4, range_pop_payload as _),
        Callback::at(5, range_start_payload as _),
        Callback::at(6, range_end_payload as _),
        Callback::at(7, domain_is_enabled as _),
        Callback::at(16, event_submit as _),
        Callback::at(17, event_batch_submit as _),
    ];

    // SAFETY: every version of the struct begins with its version and its size, which says whether
    // the rest is there.
    if module.is_null() || usize::from(unsafe { (*module).struct_size }) < size_of::<ModuleInfo>() {
        return;
    }
    // SAFETY: the struct is large enough, and NVTX leaves it alone until we return.
    let module = unsafe { &*module };
    if module.module_id != EXT_PAYLOAD_MODULEID {
        return;
    }
    if module.nvtx_ver != VERSION
        || ![EARLIER_COMPAT_ID, EXT_PAYLOAD_COMPATID].contains(&module.compat_id)
    {
        // The same slots may have other signatures there, so it is not safe to fill any.
        warn(&format!(
            "it uses NVTX {} with version {:#06x} of the payload extension, which this sampler \
            does not know. Ranges with payloads may be missing or stay open. Try a newer sampler",
            module.nvtx_ver, module.compat_id
        ));
        return;
    }
    if module.segments_count == 0 {
        return;
    }

    // SAFETY: there is at least one segment, and the first has all the slots of this extension.
    let segment = unsafe { &*module.segments };
    for callback in callbacks
        .iter()
        .filter(|callback| callback.slot < segment.slot_count)
    {
        // SAFETY: the slot exists, and its signature in nvToolsExtPayload.h is that of the function
        // of the same name. Other threads may be reading it already.
        let slot = unsafe { AtomicUsize::from_ptr(segment.function_slots.add(callback.slot)) };
        slot.store(callback.function as usize, Release);
    }
}

fn warn(text: &str) {
    with_own_buffer(None, |buffer, _| buffer.warn_once(text));
}

/// Runs a registration, and returns its id, or the 0 by which NVTX says that it failed.
fn id_of(registration: impl FnOnce() -> Result<u64, RegistrationError>) -> u64 {
    match guarded(Err(RegistrationError::Invalid), registration) {
        Ok(id) => id,
        Err(RegistrationError::Invalid) => 0,
        Err(RegistrationError::TooMany) => {
            warn(TOO_MANY_SCHEMAS);
            0
        }
    }
}

extern "C" fn payload_schema_register(
    domain: Handle,
    attributes: Option<&SchemaAttributes>,
) -> u64 {
    id_of(|| {
        let attributes = attributes.ok_or(RegistrationError::Invalid)?;
        // SAFETY: NVTX passes on what the program gave it.
        unsafe { payload::register_schema(domain_name(domain), attributes) }
    })
}

extern "C" fn payload_enum_register(domain: Handle, attributes: Option<&EnumAttributes>) -> u64 {
    id_of(|| {
        let attributes = attributes.ok_or(RegistrationError::Invalid)?;
        payload::register_enum(domain_name(domain), attributes)
    })
}

unsafe extern "C" fn mark_payload(domain: Handle, payloads: *const Payload, count: usize) {
    // SAFETY: the contract is the same.
    unsafe { domain_mark(domain, Payloads::new(payloads, count)) }
}

unsafe extern "C" fn range_push_payload(
    domain: Handle,
    payloads: *const Payload,
    count: usize,
) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { domain_push(domain, Payloads::new(payloads, count)) }
}

unsafe extern "C" fn range_pop_payload(
    domain: Handle,
    payloads: *const Payload,
    count: usize,
) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { pop_with_message(domain, Payloads::new(payloads, count)) }
}

unsafe extern "C" fn range_start_payload(
    domain: Handle,
    payloads: *const Payload,
    count: usize,
) -> u64 {
    // SAFETY: the contract is the same.
    unsafe { domain_start(domain, Payloads::new(payloads, count)) }
}

unsafe extern "C" fn range_end_payload(
    domain: Handle,
    id: u64,
    payloads: *const Payload,
    count: usize,
) {
    // SAFETY: the contract is the same.
    unsafe { end_with_message(domain, id, Payloads::new(payloads, count)) }
}

/// Says yes, between recordings too: Python's `nvtx` asks once, and drops all of a domain's calls
/// for good after a no.
extern "C" fn domain_is_enabled(_: Handle) -> u8 {
    1
}

/// Leaves a deferred event out. It has happened already, at a time on a clock of the program's
/// choice that may not be this machine's.
extern "C" fn event_submit(_: Handle, _: *const Payload, _: usize) {
    warn(DEFERRED_EVENTS);
}

extern "C" fn event_batch_submit(_: Handle, _: *const c_void) {
    warn(DEFERRED_EVENTS);
}
