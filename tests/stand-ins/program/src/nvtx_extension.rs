//! NVTX's side of an extension, of which each library that embeds NVTX has a copy of its own.

use std::ffi::c_int;

use crate::nvtx::{self, Handle};

const PAYLOAD_MODULE: u16 = 2;

/// The version of the payload extension in CUDA 13.
const CURRENT_VERSION: u16 = 0x0104;

/// The version of the copy in NCCL.
pub const NCCL_VERSION: u16 = 0x0103;

/// How many functions the extension has room for.
pub const SLOTS: usize = 63;

// The slots of the functions.
const REGISTER_SCHEMA: usize = 0;
const MARK: usize = 2;
const PUSH: usize = 3;
const POP: usize = 4;
const START_RANGE: usize = 5;
const END_RANGE: usize = 6;
const IS_DOMAIN_ENABLED: usize = 7;
const SUBMIT: usize = 16;

/// What an extension says of itself.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Identity {
    pub nvtx_version: u16,
    pub struct_size: u16,
    pub module: u16,
    pub compatibility: u16,
}

pub const PAYLOADS: Identity = Identity {
    nvtx_version: 3,
    struct_size: size_of::<ModuleInfo>() as u16,
    module: PAYLOAD_MODULE,
    compatibility: CURRENT_VERSION,
};

#[repr(C)]
struct ModuleInfo {
    identity: Identity,
    segment_count: usize,
    segments: *const Segment,
    unused: [usize; 2],
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut usize,
}

/// Bytes that a schema explains.
#[repr(C)]
pub struct Payload {
    pub schema: u64,
    pub size: usize,
    pub bytes: *const u8,
}

impl Payload {
    pub fn new(schema: u64, bytes: &[u8]) -> Self {
        Payload {
            schema,
            size: bytes.len(),
            bytes: bytes.as_ptr(),
        }
    }
}

/// One field of a schema.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub flags: u64,
    pub kind: u64,
    pub texts: [usize; 2],
    /// A length, or the index of the entry that holds it.
    pub detail: u64,
    pub offset: u64,
    pub unused: [usize; 2],
}

#[repr(C)]
struct SchemaAttributes {
    field_mask: u64,
    name: usize,
    kind: u64,
    flags: u64,
    entries: *const Entry,
    entry_count: usize,
    size_and_packing: [usize; 2],
    id: u64,
}

/// One library's copy of an extension, with the functions that the tool has given it.
pub struct Extension {
    pub slots: [usize; SLOTS],
}

/// Calls the function in a slot, which the tool must have filled.
macro_rules! call {
    ($slot:expr, fn($($argument:expr => $type:ty),*) -> $result:ty) => {{
        // SAFETY: the slot is 0, or holds a function with the signature that nvToolsExtPayload.h
        // gives for it.
        let function = unsafe { std::mem::transmute::<usize, Option<extern "C" fn($($type),*) -> $result>>($slot) };
        function.expect("the slot is filled")($($argument),*)
    }};
}

impl Extension {
    /// Offers the tool the first `slot_count` slots.
    pub fn load(identity: Identity, slot_count: usize) -> Self {
        let mut slots = [0; SLOTS];
        let segment = Segment {
            id: 0,
            slot_count,
            slots: slots.as_mut_ptr(),
        };
        let module = ModuleInfo {
            identity,
            segment_count: 1,
            segments: &segment,
            unused: [0; 2],
        };
        type Inject = extern "C" fn(&ModuleInfo) -> c_int;
        // SAFETY: this is the signature that NVTX documents for the entry point.
        let inject = unsafe { nvtx::entry_point::<Inject>(c"InitializeInjectionNvtxExtension") };
        assert_ne!(inject.expect("a tool that knows extensions")(&module), 0);
        Extension { slots }
    }

    /// Registers a schema, and returns its id. With an `id` of 0 the tool chooses one.
    pub fn register(&self, domain: Handle, id: u64, entries: &[Entry]) -> u64 {
        const TYPE_ENTRIES_COUNT_AND_ID: u64 = 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8;
        const DYNAMIC: u64 = 2;
        let attributes = SchemaAttributes {
            field_mask: TYPE_ENTRIES_COUNT_AND_ID,
            name: 0,
            kind: DYNAMIC,
            flags: 0,
            entries: entries.as_ptr(),
            entry_count: entries.len(),
            // The mask does not name these, so a tool must not use them.
            size_and_packing: [1, 1],
            id,
        };
        call!(self.slots[REGISTER_SCHEMA], fn(domain => Handle, &attributes => &SchemaAttributes) -> u64)
    }

    pub fn mark(&self, domain: Handle, payloads: &[Payload]) {
        self.call_with(MARK, domain, payloads)
    }

    pub fn push(&self, domain: Handle, payloads: &[Payload]) -> c_int {
        self.call_with(PUSH, domain, payloads)
    }

    pub fn pop(&self, domain: Handle, payloads: &[Payload]) -> c_int {
        self.call_with(POP, domain, payloads)
    }

    pub fn start(&self, domain: Handle, payloads: &[Payload]) -> u64 {
        self.call_with(START_RANGE, domain, payloads)
    }

    pub fn end(&self, domain: Handle, id: u64, payloads: &[Payload]) {
        let first = payloads.as_ptr();
        let count = payloads.len();
        call!(self.slots[END_RANGE], fn(domain => Handle, id => u64, first => *const Payload, count => usize) -> ())
    }

    pub fn is_enabled(&self, domain: Handle) -> bool {
        call!(self.slots[IS_DOMAIN_ENABLED], fn(domain => Handle) -> u8) > 0
    }

    pub fn submit(&self, domain: Handle, payloads: &[Payload]) {
        self.call_with(SUBMIT, domain, payloads)
    }

    fn call_with<R>(&self, slot: usize, domain: Handle, payloads: &[Payload]) -> R {
        call!(self.slots[slot], fn(domain => Handle, payloads.as_ptr() => *const Payload, payloads.len() => usize) -> R)
    }
}
