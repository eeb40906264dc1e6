//! What the stand-in program tells the stand-in driver, and the driver tells the stand-in CUPTI.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

/// What an [`Activity`] is about.
#[repr(u32)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ActivityKind {
    #[default]
    Kernel,
    Copy,
    Memset,
    Call,
    RuntimeCall,
    Overhead,
    Device,
    /// A kernel of a program with dynamic parallelism on an old GPU.
    ChildKernel,
    WholeGraph,
    HostFunction,
    /// The one context of a device.
    Context,
    /// A stream is told to record the CUDA event `amount`.
    EventRecord,
    /// A stream is told to wait for the CUDA event `amount`.
    StreamWait,
    /// The host asks after the CUDA event `amount`, which is not ready.
    EventQuery,
    /// A block of `amount` bytes at `address`. `route` has CUPTI's operation and kind of memory.
    Memory,
    /// The driver serves managed memory. `route` has CUPTI's counter, and `amount` its value.
    Paging,
    /// A call that keeps its thread busy inside CUDA until its `end`.
    LongCall,
    /// A call is about to begin on this thread, for which CUPTI reads its clock.
    Entry,
    /// CUPTI drops `amount` records.
    Dropped,
    /// A profiler inside the program registers callbacks of its own.
    TakeOver,
}

/// One thing that the program or its GPU did.
///
/// Times are on the monotonic clock. Work that ends in the future is unfinished until then; 0 means
/// untimed.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub kind: ActivityKind,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    /// The stream or the thread.
    pub lane: u32,
    pub correlation: u32,
    /// The name of a kernel or a call. It must live for ever.
    pub name: *const c_char,
    /// Bytes, a graph's id, a call's status, an overhead's kind, or a device's place in the
    /// machine.
    pub amount: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: u16,
    /// The bytes of static and of dynamic shared memory.
    pub shared: [u32; 2],
    /// A copy's direction, source and destination.
    pub route: [u8; 3],
    pub address: u64,
}

/// The function through which one stand-in hands an activity to the next.
pub type Report = extern "C" fn(&Activity);

/// The monotonic clock, in ns.
pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The kernel's id of the calling thread.
pub fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Loads `library` and looks `name` up.
///
/// # Safety
/// `F` must be the function's signature.
pub unsafe fn function<F>(library: &CStr, name: &CStr) -> Option<F> {
    // SAFETY: both are C strings, and the caller vouches for the type.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            return None;
        }
        let symbol = libc::dlsym(library, name.as_ptr());
        if symbol.is_null() {
            return None;
        }
        Some(std::mem::transmute_copy(&symbol))
    }
}

/// Looks a function of the stand-in driver up.
///
/// # Safety
/// `F` must be the function's signature.
pub unsafe fn driver_function<F>(name: &CStr) -> F {
    // SAFETY: passed on from the caller.
    unsafe { function(c"libcuda.so.1", name) }.expect("the stand-in driver is on LD_LIBRARY_PATH")
}
