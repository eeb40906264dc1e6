//! Keeps a process to one probe, although the library may be loaded under several paths.
//!
//! `sampler --pid` loads it from memory, and CUDA or NVTX may load it again from a file. All copies
//! have one soname, for which the loader gives the first. The others pass every call on to that.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use local::attach::SONAME;

/// The entry point of this name in the first copy, unless this is the first.
///
/// # Safety
/// `F` must be the type of a pointer to that function.
pub unsafe fn in_first<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: both names are C strings, and nothing is loaded. The handle is never closed.
    let function = unsafe {
        let first = libc::dlopen(SONAME.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if first.is_null() {
            first
        } else {
            libc::dlsym(first, name.as_ptr())
        }
    };
    if library_of(function)? == library_of(library_of as *const c_void)? {
        return None;
    }
    // SAFETY: the caller vouches for the type, and no copy is ever unloaded.
    Some(unsafe { std::mem::transmute_copy(&function) })
}

/// The file that this copy was loaded from.
pub fn own_path() -> Option<PathBuf> {
    let library = describe_library(own_path as *const c_void)?;
    if library.dli_fname.is_null() {
        return None;
    }
    // SAFETY: the loader keeps the name while the library is loaded, and no copy is ever unloaded.
    let name = unsafe { CStr::from_ptr(library.dli_fname) };
    Some(PathBuf::from(OsStr::from_bytes(name.to_bytes())))
}

/// Where the library that holds `address` begins.
fn library_of(address: *const c_void) -> Option<usize> {
    Some(describe_library(address)?.dli_fbase.addr())
}

fn describe_library(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: all zeros are a valid `Dl_info`.
    let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: the address is only compared, and `info` is valid for the call.
    if unsafe { libc::dladdr(address, &mut info) } == 0 {
        None
    } else {
        Some(info)
    }
}
