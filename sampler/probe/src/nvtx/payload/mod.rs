//! Finds the name of a range or a mark in its payloads: bytes of the program's, laid out as a
//! schema says.
//!
//! All else in a payload is passed over. Nothing is read outside the sizes that an event states for
//! its payloads, so a wrong schema can cost a name but cannot crash the program.
#![allow(unsafe_code)]

mod entry;
mod reader;
mod schemas;

use std::borrow::Cow;

use super::strings::Registered;

pub use schemas::{
    EnumAttributes, RegistrationError, SchemaAttributes, register_enum, register_schema,
};

/// `nvtxPayloadData_t`, which points to one payload and names its schema.
#[repr(C)]
pub struct Payload {
    schema_id: u64,
    size: usize,
    payload: *const u8,
}

impl Payload {
    /// The payload's bytes. They are empty if it states no size, for which NVTX has `SIZE_MAX`.
    ///
    /// # Safety
    /// It must be what NVTX documents, and the result must not outlive the call that passed it.
    unsafe fn bytes<'a>(&self) -> &'a [u8] {
        if self.payload.is_null() || isize::try_from(self.size).is_err() {
            return &[];
        }
        // SAFETY: by the caller's promise there are this many bytes.
        unsafe { std::slice::from_raw_parts(self.payload, self.size) }
    }
}

/// The bytes from `address` to the end of the payload that it lies in, if there is one.
///
/// # Safety
/// As for [`Payload::bytes`], for each of the payloads.
unsafe fn bytes_from<'a>(payloads: &[Payload], address: usize) -> Option<&'a [u8]> {
    payloads.iter().find_map(|payload| {
        let offset = address.checked_sub(payload.payload.addr())?;
        // SAFETY: the caller vouches for the payload.
        let bytes = unsafe { payload.bytes() };
        bytes.get(offset..).filter(|rest| !rest.is_empty())
    })
}

/// The payloads of one call.
#[derive(Clone, Copy)]
pub struct Payloads {
    first: *const Payload,
    count: usize,
}

impl Payloads {
    pub fn new(first: *const Payload, count: usize) -> Self {
        Payloads { first, count }
    }

    /// Finds the message in the payloads. Of several, the last one counts.
    ///
    /// # Safety
    /// They must be null or what NVTX documents, and the result must not outlive the call that
    /// passed them.
    pub unsafe fn message<'a>(self, domain: &str) -> Option<Cow<'a, str>> {
        // Most programs with payloads, NCCL among them, have no such schema. They pay nothing.
        if self.first.is_null() || !schemas::any_has_message() {
            return None;
        }
        // SAFETY: by the caller's promise there are this many.
        let payloads = unsafe { std::slice::from_raw_parts(self.first, self.count) };
        payloads.iter().rev().find_map(|payload| {
            let entries = schemas::entries_up_to_message(domain, payload.schema_id)?;
            let registered = |handle| Some(Registered::at(handle)?.0);
            // SAFETY: the caller vouches for all of the payloads.
            unsafe {
                let bytes_from = |address| bytes_from(payloads, address);
                reader::message(entries, payload.bytes(), bytes_from, registered)
            }
        })
    }
}
