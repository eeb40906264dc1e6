//! What the stand-in program tells the driver, and the driver tells CUPTI. All three include this file.
#![allow(dead_code)]

use std::ffi::{CStr, c_char};

#[repr(u32)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum What {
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
    /// CUPTI drops `amount` records.
    Dropped,
    /// A profiler inside the program registers callbacks of its own.
    TakeOver,
}

/// Times are on the monotonic clock. Work that ends in the future is unfinished until then; 0 means untimed.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub what: What,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    /// The stream or the thread.
    pub lane: u32,
    pub correlation: u32,
    /// Of a kernel or call. It must live for ever.
    pub name: *const c_char,
    /// Bytes, a graph's id, a call's status, an overhead's kind, or a device's place in the machine.
    pub amount: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: u16,
    pub shared: [u32; 2],
    /// A copy's direction, source and destination.
    pub route: [u8; 3],
}

pub type Report = extern "C" fn(&Activity);

pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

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
        let symbol = (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))?;
        (!symbol.is_null()).then(|| std::mem::transmute_copy(&symbol))
    }
}
