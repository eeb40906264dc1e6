//! NVTX's side of the injection: tables of empty slots, which the injected library fills.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::activity;
use crate::nvtx_extension::Payload;

const CORE: usize = 1;
const DOMAINS: usize = 5;
const SLOTS: usize = 16;

static FUNCTIONS: [[AtomicPtr<c_void>; SLOTS]; 6] = [const { [const { AtomicPtr::new(null_mut()) }; SLOTS] }; 6];

#[repr(C)]
struct Callbacks(usize, extern "C" fn(u32, &mut *const *mut *mut c_void, &mut u32) -> c_int);

extern "C" fn export_table(id: u32) -> *const Callbacks {
    extern "C" fn module(module: u32, table: &mut *const *mut *mut c_void, size: &mut u32) -> c_int {
        let slots: Vec<_> = FUNCTIONS[module as usize].iter().map(AtomicPtr::as_ptr).collect();
        (*table, *size) = (slots.leak().as_ptr(), SLOTS as u32);
        1
    }
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module);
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

fn slot(module: usize, id: usize) -> *mut c_void {
    static INJECTED: Once = Once::new();
    INJECTED.call_once(|| {
        type Inject = extern "C" fn(extern "C" fn(u32) -> *const Callbacks) -> c_int;
        // SAFETY: this is the signature that NVTX documents for the entry point.
        let inject = unsafe { entry_point::<Inject>(c"InitializeInjectionNvtx2") };
        inject.map(|inject| inject(export_table));
    });
    FUNCTIONS[module][id].load(Relaxed)
}

/// Calls the function in a slot, or gives the default if no tool has filled it.
macro_rules! nvtx {
    ($module:expr, $id:expr, fn($($argument:expr => $type:ty),*) -> $result:ty) => {{
        // SAFETY: the slot is null, or holds a function with the signature that nvtxTypes.h gives for it.
        let function = unsafe { std::mem::transmute::<*mut c_void, Option<extern "C" fn($($type),*) -> $result>>(slot($module, $id)) };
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
    nvtx!(CORE, 9, fn(text => *const c_char) -> c_int);
}

pub fn pop() {
    nvtx!(CORE, 11, fn() -> c_int);
}

pub fn mark(text: &str) {
    mark_pointer(c_text(text).as_ptr());
}

pub fn mark_pointer(text: *const c_char) {
    nvtx!(CORE, 2, fn(text => *const c_char) -> ());
}

/// Of a domain or a registered string. Null is the default domain.
pub type Handle = *const c_void;

pub fn create_domain(name: &CStr) -> Handle {
    nvtx!(DOMAINS, 12, fn(name.as_ptr() => *const c_char) -> Handle)
}

pub fn register_string(domain: Handle, text: &CStr) -> Handle {
    nvtx!(DOMAINS, 10, fn(domain => Handle, text.as_ptr() => *const c_char) -> Handle)
}

pub fn end(id: u64) {
    nvtx!(CORE, 7, fn(id => u64) -> ());
}

#[repr(C)]
struct Attributes([u32; 8], i32, *const c_void);

/// A push through the core, with one payload of the extension beside its text.
pub fn push_with_payload(domain: Handle, text: &CStr, payload: &Payload) {
    const EXTENDED: u32 = 0xdfbd_0009;
    let address = std::ptr::from_ref(payload).expose_provenance();
    let fields = [0, 0, 0, 0, EXTENDED, 1, address as u32, (address >> 32) as u32];
    nvtx!(DOMAINS, 4, fn(domain => Handle, &Attributes(fields, 1, text.as_ptr().cast()) => &Attributes) -> c_int);
}

pub fn tour() {
    let wide: Vec<u32> = "wide 测试\0".chars().map(u32::from).collect();
    nvtx!(CORE, 14, fn(activity::thread_id() => u32, c"camera".as_ptr() => *const c_char) -> ());
    let domain = create_domain(c"vision");
    let string = register_string(domain, c"registered");
    let (registered, ascii) = (Attributes([0; 8], 3, string), Attributes([0; 8], 1, c"ascii".as_ptr().cast()));
    nvtx!(CORE, 10, fn(wide.as_ptr() => *const u32) -> c_int);
    nvtx!(DOMAINS, 4, fn(domain => Handle, &registered => &Attributes) -> c_int);
    let started = nvtx!(CORE, 4, fn(&ascii => &Attributes) -> u64);
    // Each domain has a stack of its own, so this ends the wide range although the registered one is newer.
    pop();
    nvtx!(DOMAINS, 1, fn(domain => Handle, &ascii => &Attributes) -> ());
    nvtx!(DOMAINS, 5, fn(domain => Handle) -> c_int);
    std::thread::spawn(move || end(started)).join().expect("the thread ends");
    pop();
}
