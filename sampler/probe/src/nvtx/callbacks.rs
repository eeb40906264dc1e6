//! The functions that NVTX calls in place of its empty ones. They run on the program's threads.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use cupti::clock::monotonic_ns;
use wire::record::Thread;

use super::Annotations;
use super::annotations::Moment;
use super::message::{Attributes, Message, Text};
use super::strings::Registered;
use crate::outbox::{Outbox, Parcel};
use crate::probe::Probe;
use crate::system::{guarded, lock, without_signals};

pub type ExportTables = unsafe extern "C" fn(u32) -> *const CallbackTable;

#[repr(C)]
pub struct CallbackTable {
    size: usize,
    module_functions: unsafe extern "C" fn(u32, *mut *const *mut *const (), *mut u32) -> c_int,
}

const CALLBACK_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const DOMAIN_MODULE: u32 = 5;

/// What push and pop return when no tool keeps track.
pub const UNTRACKED: c_int = -2;

/// Only `register` makes these, or the program passes null for the default domain.
pub type Handle = Option<&'static Registered>;

/// # Safety
/// `tables` must be NVTX's function for getting its export tables.
pub unsafe fn install(tables: ExportTables) {
    type Ascii = *const c_char;
    type Wide = *const libc::wchar_t;
    type Ex = *const Attributes;
    let core: [(u32, *const ()); 13] = [
        (1, mark::<Ex> as _),
        (2, mark::<Ascii> as _),
        (3, mark::<Wide> as _),
        (4, start::<Ex> as _),
        (5, start::<Ascii> as _),
        (6, start::<Wide> as _),
        (7, end as _),
        (8, push::<Ex> as _),
        (9, push::<Ascii> as _),
        (10, push::<Wide> as _),
        (11, pop as _),
        (14, name_thread::<Ascii> as _),
        (15, name_thread::<Wide> as _),
    ];
    let domain: [(u32, *const ()); 9] = [
        (1, domain_mark::<Ex> as _),
        (2, domain_start::<Ex> as _),
        (3, domain_end as _),
        (4, domain_push::<Ex> as _),
        (5, domain_pop as _),
        (10, domain_register::<Ascii> as _),
        (11, domain_register::<Wide> as _),
        (12, register::<Ascii> as _),
        (13, register::<Wide> as _),
    ];
    // SAFETY: NVTX returns null or a table of this layout.
    let Some(table) = (unsafe { tables(CALLBACK_TABLE).as_ref() }) else { return };
    for (module, functions) in [(CORE_MODULE, &core[..]), (DOMAIN_MODULE, &domain[..])] {
        let (mut slots, mut count) = (std::ptr::null(), 0);
        // SAFETY: on success NVTX gives `count` slots, each null or the place of one function pointer, whose
        // signature in nvtxTypes.h is that of the function listed for it above.
        unsafe {
            if (table.module_functions)(module, &mut slots, &mut count) == 0 {
                continue;
            }
            for &(id, function) in functions.iter().filter(|(id, _)| *id < count) {
                if let Some(slot) = (*slots.add(id as usize)).as_mut() {
                    *slot = function;
                }
            }
        }
    }
}

pub fn domain_name(domain: Handle) -> &'static str {
    domain.map_or("", |name| name.0)
}

/// Runs `record` if the probe is recording, and otherwise gives `asleep`.
pub fn annotate<T: Copy>(domain: Handle, asleep: T, record: impl FnOnce(&mut Annotations, &Outbox, Moment) -> T) -> T {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    // A signal handler may call NVTX, or `exit`, whose handlers may, while this thread holds the lock.
    if IS_INSIDE.replace(true) {
        return asleep;
    }
    let result = guarded(asleep, || {
        let probe = Probe::current();
        if !probe.outbox.is_open() {
            return asleep;
        }
        let at = Moment { time: monotonic_ns(), thread: thread_id(probe), domain: domain_name(domain) };
        probe.annotations().map_or(asleep, |mut annotations| record(&mut annotations, &probe.outbox, at))
    });
    IS_INSIDE.set(false);
    result
}

/// Saves a system call per range. A forked child has another probe, and so asks again.
fn thread_id(probe: &Probe) -> u32 {
    thread_local!(static KNOWN: Cell<(*const Probe, u32)> = const { Cell::new((std::ptr::null(), 0)) });
    if !std::ptr::eq(KNOWN.get().0, probe) {
        KNOWN.set((probe, crate::threads::current_id()));
        without_signals(|| lock(&probe.threads).saw(KNOWN.get().1, false));
    }
    KNOWN.get().1
}

pub unsafe extern "C" fn domain_mark<M: Message>(domain: Handle, message: M) {
    // SAFETY: NVTX passes on what the program gave it.
    annotate(domain, (), |annotations, outbox, at| annotations.mark(outbox, at, &unsafe { message.name(at.domain) }));
}

pub unsafe extern "C" fn domain_start<M: Message>(domain: Handle, message: M) -> u64 {
    // SAFETY: NVTX passes on what the program gave it.
    annotate(domain, 0, |annotations, outbox, at| annotations.start(outbox, at, &unsafe { message.name(at.domain) }))
        .into()
}

extern "C" fn domain_end(domain: Handle, id: u64) {
    annotate(domain, (), |annotations, outbox, at| annotations.end(outbox, id as u32, at.time, ""));
}

pub unsafe extern "C" fn domain_push<M: Message>(domain: Handle, message: M) -> c_int {
    annotate(domain, UNTRACKED, |annotations, outbox, at| {
        // SAFETY: NVTX passes on what the program gave it.
        annotations.push(outbox, at, &unsafe { message.name(at.domain) }) as _
    })
}

extern "C" fn domain_pop(domain: Handle) -> c_int {
    annotate(domain, UNTRACKED, |annotations, outbox, at| {
        annotations.pop(outbox, at, "").map_or(UNTRACKED, |depth| depth as _)
    })
}

unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: the same contract.
    unsafe { domain_mark(None, message) }
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: the same contract.
    unsafe { domain_start(None, message) }
}

extern "C" fn end(id: u64) {
    domain_end(None, id);
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: the same contract.
    unsafe { domain_push(None, message) }
}

extern "C" fn pop() -> c_int {
    domain_pop(None)
}

/// Creates a domain, too: that is no more than its name.
unsafe extern "C" fn register<M: Text>(message: M) -> Handle {
    // SAFETY: NVTX passes on what the program gave it.
    guarded(None, || Some(lock(&Probe::current().strings).register(&unsafe { message.text() })))
}

unsafe extern "C" fn domain_register<M: Text>(_: Handle, message: M) -> Handle {
    // SAFETY: the same contract.
    unsafe { register(message) }
}

unsafe extern "C" fn name_thread<M: Text>(thread: u32, name: M) {
    guarded((), || {
        // SAFETY: NVTX passes on what the program gave it.
        let (probe, name) = (Probe::current(), unsafe { name.text() });
        without_signals(|| {
            lock(&probe.threads).name(thread, &name);
            // Sent now as well, in case the program exits before the watcher next looks.
            probe.outbox.offer(Parcel::of(&Thread {
                process: wire::ProcessId::NODE,
                id: wire::ThreadId(thread),
                name: wire::limits::clip(&name),
            }));
        });
    });
}
