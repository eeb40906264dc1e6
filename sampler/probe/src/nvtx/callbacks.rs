//! The functions that NVTX calls in place of its empty ones. They run on the program's threads.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use cupti::clock::monotonic_ns;
use wire::ThreadId;

use super::message::{Attributes, Message, Text};
use super::strings::{self, Registered};
use crate::collectors::nvtx::{CallInfo, NvtxCollector, RangeHandle, ThreadBuffer};
use crate::probe::Probe;
use crate::system::{guarded, without_signals};

/// NVTX's function for getting its export tables.
pub type ExportTables = unsafe extern "C" fn(u32) -> *const CallbackTable;

/// The export table that leads to the slots of each module of functions.
#[repr(C)]
pub struct CallbackTable {
    size: usize,
    module_functions: unsafe extern "C" fn(u32, *mut *const *mut *const (), *mut u32) -> c_int,
}

const CALLBACK_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const DOMAIN_MODULE: u32 = 5;

/// What push and pop return when no tool keeps track.
const UNTRACKED: c_int = -2;

/// A domain or a registered string. Only `register` makes these, or the program passes null for the
/// default domain.
pub type Handle = Option<&'static Registered>;

/// One of our functions, and its place in a table of NVTX's.
pub struct Callback {
    pub slot: usize,
    pub function: *const (),
}

impl Callback {
    pub fn at(slot: usize, function: *const ()) -> Self {
        Callback { slot, function }
    }
}

/// Fills the tables of NVTX's core.
///
/// # Safety
/// `tables` must be NVTX's function for getting its export tables.
pub unsafe fn install(tables: ExportTables) {
    type Ascii = *const c_char;
    type Wide = *const libc::wchar_t;
    type Ex = *const Attributes;
    let core = [
        Callback::at(1, mark::<Ex> as _),
        Callback::at(2, mark::<Ascii> as _),
        Callback::at(3, mark::<Wide> as _),
        Callback::at(4, start::<Ex> as _),
        Callback::at(5, start::<Ascii> as _),
        Callback::at(6, start::<Wide> as _),
        Callback::at(7, end as _),
        Callback::at(8, push::<Ex> as _),
        Callback::at(9, push::<Ascii> as _),
        Callback::at(10, push::<Wide> as _),
        Callback::at(11, pop as _),
        Callback::at(14, name_thread::<Ascii> as _),
        Callback::at(15, name_thread::<Wide> as _),
    ];
    let domain = [
        Callback::at(1, domain_mark::<Ex> as _),
        Callback::at(2, domain_start::<Ex> as _),
        Callback::at(3, domain_end as _),
        Callback::at(4, domain_push::<Ex> as _),
        Callback::at(5, domain_pop as _),
        Callback::at(10, domain_register::<Ascii> as _),
        Callback::at(11, domain_register::<Wide> as _),
        Callback::at(12, register::<Ascii> as _),
        Callback::at(13, register::<Wide> as _),
    ];

    // SAFETY: NVTX returns null or a table of this layout.
    let Some(table) = (unsafe { tables(CALLBACK_TABLE).as_ref() }) else {
        return;
    };
    // SAFETY: each slot's signature in nvtxTypes.h is that of the function listed for it above.
    unsafe {
        fill_module(table, CORE_MODULE, &core);
        fill_module(table, DOMAIN_MODULE, &domain);
    }
}

/// # Safety
/// `table` must be NVTX's, and each function must have the signature of its slot in `module`.
unsafe fn fill_module(table: &CallbackTable, module: u32, callbacks: &[Callback]) {
    let mut slots = std::ptr::null();
    let mut slot_count = 0;
    // SAFETY: the function is NVTX's, and both pointers are valid for the call.
    if unsafe { (table.module_functions)(module, &mut slots, &mut slot_count) } == 0 {
        return;
    }
    for callback in callbacks
        .iter()
        .filter(|callback| callback.slot < slot_count as usize)
    {
        // SAFETY: NVTX has given `slot_count` slots, each null or the place of a function pointer.
        if let Some(slot) = unsafe { (*slots.add(callback.slot)).as_mut() } {
            *slot = callback.function;
        }
    }
}

/// The name of a domain, which is empty for the default one.
pub fn domain_name(domain: Handle) -> &'static str {
    domain.map_or("", |name| name.0)
}

/// Runs `record` if the probe is recording, and this thread is not inside another call.
#[inline]
fn with_collector<T>(
    domain: Handle,
    record: impl FnOnce(&'static NvtxCollector, CallInfo) -> Option<T>,
) -> Option<T> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    // A signal handler may call NVTX, or `exit`, whose handlers may, while this thread holds the
    // lock of its buffer.
    if IS_INSIDE.replace(true) {
        return None;
    }
    let result = guarded(None, || {
        let collector = &Probe::current().collectors.nvtx;
        if !collector.is_recording() {
            return None;
        }
        record(
            collector,
            CallInfo {
                time: monotonic_ns(),
                domain: domain_name(domain),
            },
        )
    });
    IS_INSIDE.set(false);
    result
}

/// Runs `record` on the calling thread's buffer, if the probe is recording.
#[inline]
pub fn with_own_buffer<T>(
    domain: Handle,
    record: impl FnOnce(&mut ThreadBuffer, CallInfo) -> T,
) -> Option<T> {
    with_collector(domain, |collector, call| {
        collector.with_own_buffer(|buffer| record(buffer, call))
    })
}

// The functions below take messages as the program gave them to NVTX. Each message must be null or
// what NVTX documents, which is the whole safety contract of those that are unsafe.

pub unsafe extern "C" fn domain_mark<M: Message>(domain: Handle, message: M) {
    with_own_buffer(domain, |buffer, call| {
        // SAFETY: NVTX passes on what the program gave it.
        let text = unsafe { message.name(call.domain) };
        buffer.mark(call, &text);
    });
}

pub unsafe extern "C" fn domain_start<M: Message>(domain: Handle, message: M) -> u64 {
    let range = with_own_buffer(domain, |buffer, call| {
        // SAFETY: NVTX passes on what the program gave it.
        let text = unsafe { message.name(call.domain) };
        buffer.start(call, &text)
    });
    range.unwrap_or_default().0
}

/// Ends a range. The message names it only if it was started without a name.
pub unsafe fn end_with_message<M: Message>(domain: Handle, id: u64, message: M) {
    let range = RangeHandle(id);
    with_collector(domain, |collector, call| {
        collector.with_buffer_of(range, |buffer| {
            // SAFETY: NVTX passes on what the program gave it.
            let text = unsafe { message.name(call.domain) };
            buffer.end(call, range, &text);
        })
    });
}

pub unsafe extern "C" fn domain_push<M: Message>(domain: Handle, message: M) -> c_int {
    let depth = with_own_buffer(domain, |buffer, call| {
        // SAFETY: NVTX passes on what the program gave it.
        let text = unsafe { message.name(call.domain) };
        buffer.push(call, &text)
    });
    depth.map_or(UNTRACKED, |depth| depth as c_int)
}

/// Pops a range. The message names it only if it was pushed without a name.
pub unsafe fn pop_with_message<M: Message>(domain: Handle, message: M) -> c_int {
    let depth = with_own_buffer(domain, |buffer, call| {
        // SAFETY: NVTX passes on what the program gave it.
        let text = unsafe { message.name(call.domain) };
        buffer.pop(call, &text)
    });
    depth.flatten().map_or(UNTRACKED, |depth| depth as c_int)
}

const NO_MESSAGE: *const c_char = std::ptr::null();

extern "C" fn domain_end(domain: Handle, id: u64) {
    // SAFETY: a message may be null.
    unsafe { end_with_message(domain, id, NO_MESSAGE) }
}

extern "C" fn domain_pop(domain: Handle) -> c_int {
    // SAFETY: a message may be null.
    unsafe { pop_with_message(domain, NO_MESSAGE) }
}

unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: the contract is the same.
    unsafe { domain_mark(None, message) }
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: the contract is the same.
    unsafe { domain_start(None, message) }
}

extern "C" fn end(id: u64) {
    domain_end(None, id);
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { domain_push(None, message) }
}

extern "C" fn pop() -> c_int {
    domain_pop(None)
}

/// Registers a string, or creates a domain, which is no more than its name.
unsafe extern "C" fn register<M: Text>(message: M) -> Handle {
    guarded(None, || {
        // The probe must have started, since its fork handler gives a child a table of its own.
        Probe::current();
        // SAFETY: NVTX passes on what the program gave it.
        let text = unsafe { message.text() };
        Some(strings::register(&text))
    })
}

unsafe extern "C" fn domain_register<M: Text>(_: Handle, message: M) -> Handle {
    // SAFETY: the contract is the same.
    unsafe { register(message) }
}

unsafe extern "C" fn name_thread<M: Text>(thread: u32, name: M) {
    guarded((), || {
        let threads = Probe::current().collectors.threads;
        // SAFETY: NVTX passes on what the program gave it.
        let name = unsafe { name.text() };
        without_signals(|| threads.name(ThreadId(thread), &name));
    });
}
