//! Finds the name of a range or a mark in its payloads: bytes of the program's, laid out as a schema says.
//!
//! All else in a payload is passed over. Nothing is read outside the sizes that an event states for its payloads, so a
//! wrong schema can cost a name but cannot crash the program.
#![allow(unsafe_code)]

mod entry;
mod reader;
mod schemas;

use std::borrow::Cow;

pub use schemas::{EnumAttributes, RegistrationError, SchemaAttributes, register_enum, register_schema};

/// `nvtxPayloadData_t`.
#[repr(C)]
pub struct Payload {
    schema_id: u64,
    size: usize,
    payload: *const u8,
}

impl Payload {
    /// Empty if it states no size, for which NVTX has `SIZE_MAX`.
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

    /// Of several messages, the last one counts.
    ///
    /// # Safety
    /// They must be null or what NVTX documents, and the result must not outlive the call that passed them.
    pub unsafe fn message<'a>(self, domain: &str) -> Option<Cow<'a, str>> {
        // Most programs with payloads, NCCL among them, have no such schema. They pay nothing.
        if self.first.is_null() || !schemas::any_has_message() {
            return None;
        }
        // SAFETY: by the caller's promise there are this many.
        let payloads = unsafe { std::slice::from_raw_parts(self.first, self.count) };
        let bytes_from = |address: usize| {
            payloads.iter().find_map(|payload| {
                let offset = address.checked_sub(payload.payload.addr())?;
                // SAFETY: passed on from the caller.
                unsafe { payload.bytes() }.get(offset..).filter(|rest| !rest.is_empty())
            })
        };
        payloads.iter().rev().find_map(|payload| {
            let entries = schemas::entries_up_to_message(domain, payload.schema_id)?;
            // SAFETY: passed on from the caller.
            reader::message(entries, unsafe { payload.bytes() }, bytes_from)
        })
    }
}
