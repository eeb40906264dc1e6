//! Sees each tensor that PyTorch allocates or frees.
//!
//! `libc10_cuda.so` reports every block, and every request that it cannot meet, to two functions of
//! `libc10.so`, whether or not a profiler is on. Its calls of them are led through here. That
//! happens under the allocator's lock, so nothing here may take the GIL.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{RTLD_DEFAULT, RTLD_LAZY, RTLD_NOLOAD};

use crate::elf::{Object, objects};
use crate::process::PerProcess;
use crate::system::unless_panicking;

const LIBRARY: &[u8] = b"libc10_cuda.so";

/// The names of `c10::reportMemoryUsageToProfiler` from PyTorch 2.0 on, and from 1.10 on. A mangled
/// name spells out the types of the arguments, so a function with others is never hooked.
const USAGE_NAMES: [&CStr; 2] = [
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
];

/// The names of `c10::reportOutOfMemoryToProfiler`, which came with 1.13.
const REFUSAL_NAMES: [&CStr; 2] = [
    c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
    c"_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE",
];

/// `c10::DeviceType::CUDA`.
const CUDA: i8 = 1;

/// `c10::Device`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Device {
    kind: i8,
    index: i8,
}

// PyTorch's own profiler may throw from these.
type ReportUsage = unsafe extern "C-unwind" fn(*mut c_void, i64, u64, u64, Device);
type ReportRefusal = unsafe extern "C-unwind" fn(i64, u64, u64, Device);

/// The addresses of the functions that the hooks stand in for. They are set before a hook is.
static REAL_USAGE: AtomicUsize = AtomicUsize::new(0);
static REAL_REFUSAL: AtomicUsize = AtomicUsize::new(0);

static OBSERVER: PerProcess<&'static dyn Observer> = PerProcess::new();

/// What PyTorch's allocator says of one request.
#[derive(Clone, Copy)]
pub struct Report {
    pub action: Action,
    pub device: u8,
    pub address: u64,
    pub bytes: u64,
    /// The allocator's totals for the device, after the request.
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allocate,
    Free,
    Refuse,
}

/// Is told of each request, on the thread that made it.
pub trait Observer: Sync {
    fn see(&'static self, report: Report);
}

/// The library is not one whose allocator can be hooked.
pub struct Unrecognised;

/// PyTorch's allocator in this process.
pub struct Allocator {
    library: Object,
    entries: Vec<Entry>,
}

/// An entry of the library's table of imported functions.
struct Entry {
    address: usize,
    real: usize,
    hook: usize,
}

impl Allocator {
    /// Looks for the allocator among the loaded libraries, and keeps its library loaded for ever.
    pub fn find(observer: &'static dyn Observer) -> Option<Result<Allocator, Unrecognised>> {
        let is_wanted = |object: &Object| object.file_name() == LIBRARY;
        let path = objects().into_iter().find(is_wanted)?.path;
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no code runs. The call waits until
        // another thread has finished loading the library.
        let handle = unsafe { libc::dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) };
        if handle.is_null() {
            return None;
        }
        let library = objects().into_iter().find(|object| object.path == path)?;

        let mut allocator = Allocator {
            library,
            entries: Vec::new(),
        };
        allocator.add(handle, &USAGE_NAMES, &REAL_USAGE, usage_hook as *const ());
        if allocator.entries.is_empty() {
            return Some(Err(Unrecognised));
        }
        allocator.add(
            handle,
            &REFUSAL_NAMES,
            &REAL_REFUSAL,
            refusal_hook as *const (),
        );
        OBSERVER.get_or_start(|| observer, |_| {});
        Some(Ok(allocator))
    }

    /// Adds the entries for the first of `names` that the library imports and the loader finds.
    fn add(&mut self, handle: *mut c_void, names: &[&CStr], real: &AtomicUsize, hook: *const ()) {
        for &name in names {
            // SAFETY: the library is held open.
            let addresses = unsafe { self.library.entries_for(&[name]) };
            // The loader looks in the same order.
            let found = [RTLD_DEFAULT, handle].into_iter().find_map(|scope| {
                // SAFETY: the handle is open, and the name is a C string.
                let function = unsafe { libc::dlsym(scope, name.as_ptr()) };
                (!function.is_null()).then_some(function as usize)
            });
            if let Some(function) = found
                && !addresses.is_empty()
            {
                real.store(function, Ordering::Release);
                self.entries
                    .extend(addresses.into_iter().map(|address| Entry {
                        address,
                        real: function,
                        hook: hook as usize,
                    }));
                return;
            }
        }
    }

    /// Sets the hooks, and says whether all are in place. Another tool's hook is left alone.
    ///
    /// Call it again now and then: a thread that was binding the function for its first call writes
    /// over a hook.
    pub fn hook(&self) -> bool {
        let mut is_whole = true;
        for entry in &self.entries {
            // SAFETY: the entry is the library's, which is held open.
            let target = unsafe { self.library.target_of(entry.address) };
            // Until its first call, an entry leads to the library's own code for binding it.
            if target == entry.real || self.library.addresses.contains(&target) {
                // SAFETY: the hook has the signature that the entry's name spells out.
                is_whole &= unsafe { self.library.replace(entry.address, entry.hook) }.is_some();
            } else {
                is_whole &= target == entry.hook;
            }
        }
        is_whole
    }

    /// Takes the hooks out. A thread that is inside one goes on safely.
    pub fn unhook(&self) {
        for entry in &self.entries {
            // SAFETY: the entry is the library's, and gets the function that the loader would give.
            unsafe {
                if self.library.target_of(entry.address) == entry.hook {
                    self.library.replace(entry.address, entry.real);
                }
            }
        }
    }
}

#[inline]
fn tell_observer(device: Device, report: Report) {
    if device.kind == CUDA
        && device.index >= 0
        && let Some(observer) = OBSERVER.get()
    {
        unless_panicking((), || observer.see(report));
    }
}

extern "C-unwind" fn usage_hook(
    pointer: *mut c_void,
    signed_bytes: i64,
    allocated_bytes: u64,
    reserved_bytes: u64,
    device: Device,
) {
    let action = if signed_bytes < 0 {
        Action::Free
    } else {
        Action::Allocate
    };
    let report = Report {
        action,
        device: device.index as u8,
        address: pointer.addr() as u64,
        bytes: signed_bytes.unsigned_abs(),
        allocated_bytes,
        reserved_bytes,
    };
    tell_observer(device, report);
    // SAFETY: the address was stored before the hook was set, and is that of a function with this
    // signature in a library that stays loaded.
    unsafe {
        let real: ReportUsage = std::mem::transmute(REAL_USAGE.load(Ordering::Acquire));
        real(
            pointer,
            signed_bytes,
            allocated_bytes,
            reserved_bytes,
            device,
        );
    }
}

extern "C-unwind" fn refusal_hook(
    bytes: i64,
    allocated_bytes: u64,
    reserved_bytes: u64,
    device: Device,
) {
    let report = Report {
        action: Action::Refuse,
        device: device.index as u8,
        address: 0,
        bytes: bytes.unsigned_abs(),
        allocated_bytes,
        reserved_bytes,
    };
    tell_observer(device, report);
    // SAFETY: as in `usage_hook`.
    unsafe {
        let real: ReportRefusal = std::mem::transmute(REAL_REFUSAL.load(Ordering::Acquire));
        real(bytes, allocated_bytes, reserved_bytes, device);
    }
}
