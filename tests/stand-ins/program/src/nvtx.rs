//! NVTX's side of the injection: tables of empty slots, which the injected library fills.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::nvtx_extension::Payload;

// NVTX's numbers for its modules of functions.
const CORE: usize = 1;
const DOMAINS: usize = 5;

/// The place of a function in NVTX's tables.
#[derive(Clone, Copy)]
struct Slot {
    module: usize,
    index: usize,
}

const MARK_ASCII: Slot = Slot {
    module: CORE,
    index: 2,
};
const START_RANGE: Slot = Slot {
    module: CORE,
    index: 4,
};
const END_RANGE: Slot = Slot {
    module: CORE,
    index: 7,
};
const PUSH_ASCII: Slot = Slot {
    module: CORE,
    index: 9,
};
const PUSH_WIDE: Slot = Slot {
    module: CORE,
    index: 10,
};
const POP: Slot = Slot {
    module: CORE,
    index: 11,
};
const NAME_THREAD: Slot = Slot {
    module: CORE,
    index: 14,
};
const MARK_IN_DOMAIN: Slot = Slot {
    module: DOMAINS,
    index: 1,
};
const PUSH_IN_DOMAIN: Slot = Slot {
    module: DOMAINS,
    index: 4,
};
const POP_IN_DOMAIN: Slot = Slot {
    module: DOMAINS,
    index: 5,
};
const REGISTER_STRING: Slot = Slot {
    module: DOMAINS,
    index: 10,
};
const CREATE_DOMAIN: Slot = Slot {
    module: DOMAINS,
    index: 12,
};

const SLOTS: usize = 16;

/// A table of functions for each module.
static FUNCTIONS: [[AtomicPtr<c_void>; SLOTS]; 6] =
    [const { [const { AtomicPtr::new(null_mut()) }; SLOTS] }; 6];

/// The export table through which a tool asks for the tables of functions.
#[repr(C)]
struct Callbacks {
    struct_size: usize,
    get_module_table: extern "C" fn(u32, &mut *const *mut *mut c_void, &mut u32) -> c_int,
}

extern "C" fn get_module_table(
    module: u32,
    table: &mut *const *mut *mut c_void,
    size: &mut u32,
) -> c_int {
    let slots: Vec<_> = FUNCTIONS[module as usize]
        .iter()
        .map(AtomicPtr::as_ptr)
        .collect();
    *table = slots.leak().as_ptr();
    *size = SLOTS as u32;
    1
}

extern "C" fn export_table(id: u32) -> *const Callbacks {
    static CALLBACKS: Callbacks = Callbacks {
        struct_size: size_of::<Callbacks>(),
        get_module_table,
    };
    if id == 1 { &CALLBACKS } else { null() }
}

/// An entry point of the injected library, if there is one.
///
/// # Safety
/// `F` must be its signature.
pub unsafe fn entry_point<F>(name: &CStr) -> Option<F> {
    let path = c_text(&std::env::var("NVTX_INJECTION64_PATH").ok()?);
    // SAFETY: passed on from the caller.
    unsafe { activity::function(&path, name) }
}

/// The function in a slot, or null. The first call loads the tool.
fn function_in(slot: Slot) -> *mut c_void {
    static INJECTED: Once = Once::new();
    INJECTED.call_once(|| {
        type Inject = extern "C" fn(extern "C" fn(u32) -> *const Callbacks) -> c_int;
        // SAFETY: this is the signature that NVTX documents for the entry point.
        if let Some(inject) = unsafe { entry_point::<Inject>(c"InitializeInjectionNvtx2") } {
            inject(export_table);
        }
    });
    FUNCTIONS[slot.module][slot.index].load(Relaxed)
}

/// Calls the function in a slot, or gives the default if no tool has filled it.
macro_rules! nvtx {
    ($slot:expr, fn($($argument:expr => $type:ty),*) -> $result:ty) => {{
        // SAFETY: the slot is null, or holds a function with the signature that nvtxTypes.h gives
        // for it.
        let function = unsafe {
            std::mem::transmute::<*mut c_void, Option<extern "C" fn($($type),*) -> $result>>(function_in($slot))
        };
        function.map(|function| function($($argument),*)).unwrap_or_default()
    }};
}

fn c_text(text: &str) -> CString {
    CString::new(text).expect("no zero byte")
}

pub fn push(text: &str) {
    push_pointer(c_text(text).as_ptr());
}

pub fn push_pointer(text: *const c_char) {
    nvtx!(PUSH_ASCII, fn(text => *const c_char) -> c_int);
}

pub fn pop() {
    nvtx!(POP, fn() -> c_int);
}

pub fn mark(text: &str) {
    mark_pointer(c_text(text).as_ptr());
}

pub fn mark_pointer(text: *const c_char) {
    nvtx!(MARK_ASCII, fn(text => *const c_char) -> ());
}

/// The handle of a domain or of a registered string. Null is the default domain.
pub type Handle = *const c_void;

pub fn create_domain(name: &CStr) -> Handle {
    nvtx!(CREATE_DOMAIN, fn(name.as_ptr() => *const c_char) -> Handle)
}

pub fn register_string(domain: Handle, text: &CStr) -> Handle {
    nvtx!(REGISTER_STRING, fn(domain => Handle, text.as_ptr() => *const c_char) -> Handle)
}

pub fn end(id: u64) {
    nvtx!(END_RANGE, fn(id => u64) -> ());
}

/// What NVTX calls event attributes.
#[repr(C)]
struct Attributes {
    /// The version, size, category and colour, none of which the probe reads.
    unused: [u32; 4],
    payload_type: u32,
    payload_count: u32,
    payload: *const Payload,
    message_type: i32,
    message: *const c_void,
}

impl Attributes {
    fn ascii(text: &CStr) -> Self {
        const ASCII: i32 = 1;
        let message = text.as_ptr().cast();
        Attributes {
            unused: [0; 4],
            payload_type: 0,
            payload_count: 0,
            payload: null(),
            message_type: ASCII,
            message,
        }
    }

    fn registered(string: Handle) -> Self {
        const REGISTERED: i32 = 3;
        Attributes {
            message_type: REGISTERED,
            message: string,
            ..Attributes::ascii(c"")
        }
    }
}

/// Pushes a range through the core, with one payload of the extension beside its text.
pub fn push_with_payload(domain: Handle, text: &CStr, payload: &Payload) {
    const EXTENDED: u32 = 0xdfbd_0009;
    let attributes = Attributes {
        payload_type: EXTENDED,
        payload_count: 1,
        payload,
        ..Attributes::ascii(text)
    };
    nvtx!(PUSH_IN_DOMAIN, fn(domain => Handle, &attributes => &Attributes) -> c_int);
}

/// Uses each way to name a range, a mark and a thread once.
pub fn tour() {
    let wide: Vec<u32> = "wide 测试\0".chars().map(u32::from).collect();
    nvtx!(NAME_THREAD, fn(activity::thread_id() => u32, c"camera".as_ptr() => *const c_char) -> ());
    let domain = create_domain(c"vision");
    let string = register_string(domain, c"registered");
    let registered = Attributes::registered(string);
    let ascii = Attributes::ascii(c"ascii");
    nvtx!(PUSH_WIDE, fn(wide.as_ptr() => *const u32) -> c_int);
    nvtx!(PUSH_IN_DOMAIN, fn(domain => Handle, &registered => &Attributes) -> c_int);
    let started = nvtx!(START_RANGE, fn(&ascii => &Attributes) -> u64);
    // Each domain has a stack of its own, so this ends the wide range although the registered one
    // is newer.
    pop();
    nvtx!(MARK_IN_DOMAIN, fn(domain => Handle, &ascii => &Attributes) -> ());
    nvtx!(POP_IN_DOMAIN, fn(domain => Handle) -> c_int);
    std::thread::spawn(move || end(started))
        .join()
        .expect("the thread ends");
    pop();
}
