//! The functions that CUDA, NVTX and `sampler --pid` look for.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::nvtx::{self, ExportTables, ModuleInfo};
use crate::probe::Probe;
use crate::system::guarded;
use crate::{attach, copies};

/// Called inside `cuInit`.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    type Initialize = extern "C" fn() -> c_int;
    // SAFETY: the type is that of this function.
    let first = unsafe { copies::in_first::<Initialize>(c"InitializeInjection") };
    if let Some(first) = first {
        return first();
    }
    guarded((), || Probe::current().cuda_is_starting());
    1
}

/// Called on a thread that a sampler has started in the process, as [`local::attach`] describes.
///
/// # Safety
/// `length` bytes at `settings` must be readable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gptui_attach(settings: *const u8, length: usize) -> c_int {
    type Attach = unsafe extern "C" fn(*const u8, usize) -> c_int;
    // SAFETY: the type is that of this function, and the arguments are passed on from the caller.
    unsafe {
        match copies::in_first::<Attach>(local::attach::ENTRY_POINT) {
            Some(first) => first(settings, length),
            None => guarded(local::attach::FAILED, || {
                attach::start(std::slice::from_raw_parts(settings, length))
            }),
        }
    }
}

/// Called once by each library that uses NVTX 3, on any thread, and perhaps before `cuInit`.
///
/// # Safety
/// `tables` must be NVTX's function for getting its export tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(tables: ExportTables) -> c_int {
    type Initialize = unsafe extern "C" fn(ExportTables) -> c_int;
    // SAFETY: the type is that of this function.
    let first = unsafe { copies::in_first::<Initialize>(c"InitializeInjectionNvtx2") };
    if let Some(first) = first {
        // SAFETY: passed on from the caller.
        return unsafe { first(tables) };
    }
    // SAFETY: passed on from the caller.
    guarded((), || unsafe { nvtx::install(tables) });
    1
}

/// Called once by each library for each extension of NVTX that it uses, after
/// [`InitializeInjectionNvtx2`].
///
/// It succeeds for unknown extensions too. After a failure NVTX would tell the program that no tool
/// is listening.
///
/// # Safety
/// `module` must be NVTX's description of the extension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const ModuleInfo) -> c_int {
    type Initialize = unsafe extern "C" fn(*const ModuleInfo) -> c_int;
    // SAFETY: the type is that of this function.
    let first = unsafe { copies::in_first::<Initialize>(c"InitializeInjectionNvtxExtension") };
    if let Some(first) = first {
        // SAFETY: passed on from the caller.
        return unsafe { first(module) };
    }
    // SAFETY: passed on from the caller.
    guarded((), || unsafe { nvtx::install_extension(module) });
    1
}
