//! The functions that CUDA and NVTX look for.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::nvtx::{self, ExportTables, ModuleInfo};
use crate::probe::Probe;
use crate::system::guarded;

/// Called inside `cuInit`.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    guarded((), || Probe::current().cuda_is_starting());
    1
}

/// Called once by each library that uses NVTX 3, on any thread, and perhaps before `cuInit`.
///
/// # Safety
/// `tables` must be NVTX's function for getting its export tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(tables: ExportTables) -> c_int {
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
    // SAFETY: passed on from the caller.
    guarded((), || unsafe { nvtx::install_extension(module) });
    1
}
