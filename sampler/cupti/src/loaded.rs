//! The shared libraries that this process has mapped.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The paths of the shared libraries that this process has mapped, in load order. It opens no file.
pub fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry.
        let name = unsafe { (*info).dlpi_name };
        // SAFETY: `paths` is the vector below, which nothing else borrows.
        let paths = unsafe { &mut *paths.cast::<Vec<PathBuf>>() };
        if !name.is_null() {
            // SAFETY: an entry's name is a C string that lives as long as the loader's lock is
            // held.
            let name = unsafe { CStr::from_ptr(name) };
            paths.push(OsStr::from_bytes(name.to_bytes()).into());
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `collect` has the callback's signature and treats its last argument as this vector.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) };
    // The program itself and the vDSO are listed without a folder.
    paths.retain(|path| path.parent().is_some_and(|folder| folder.as_os_str() != ""));
    paths
}
