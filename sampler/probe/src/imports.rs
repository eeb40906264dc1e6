//! Redirects the calls that a program and its libraries make to a function of libc. No code is
//! changed: only the tables through which they call it.
#![allow(unsafe_code)]

use std::ffi::CStr;

use libc::{RTLD_LAZY, RTLD_NOLOAD};

use crate::elf::{Object, objects};

/// The starts of the names of libraries that are left alone: our own, the system's and NVIDIA's.
const UNTOUCHED: [&str; 7] = [
    "libgptui",
    "ld-linux",
    "linux-vdso",
    "libc.so",
    "libcuda.",
    "libcupti",
    "libnv",
];

/// Leads calls of the functions with these `names` to `hook`. Where another library stands in for
/// them already, as a sanitizer does, nothing is changed.
///
/// # Safety
/// `hook` must be a function that can stand in for each of them, for as long as the process lives.
pub unsafe fn redirect_from_libc(names: &[&CStr], hook: *const ()) {
    if !names.iter().all(|name| resolves_to_libc(name)) {
        return;
    }
    // Opening a library waits until another thread has finished loading it, and keeps it from being
    // unloaded.
    let mut handles = Vec::new();
    let mut opened = Vec::new();
    for object in objects()
        .into_iter()
        .filter(|object| !object.is_named_like(&UNTOUCHED))
    {
        let path = if object.path.is_empty() {
            std::ptr::null()
        } else {
            object.path.as_ptr()
        };
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no code runs.
        let handle = unsafe { libc::dlopen(path, RTLD_LAZY | RTLD_NOLOAD) };
        if !handle.is_null() {
            handles.push(handle);
            opened.push(object);
        }
    }
    for object in objects().iter().filter(|object| opened.contains(object)) {
        // SAFETY: the object is loaded whole, and is held open.
        for entry in unsafe { object.entries_for(names) } {
            // SAFETY: the entry is this object's, and the caller vouches for the hook.
            unsafe { object.replace(entry, hook as usize) };
        }
    }
    for handle in handles {
        // SAFETY: this gives back the reference that was taken above.
        unsafe { libc::dlclose(handle) };
    }
}

/// Whether the program's calls of this function reach libc's own.
fn resolves_to_libc(name: &CStr) -> bool {
    // SAFETY: the name is a C string. After the probe itself, `RTLD_NEXT` finds libc.
    unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())
            == libc::dlsym(libc::RTLD_NEXT, name.as_ptr())
    }
}

/// A redirection of one library's calls of one function, which is undone when this is dropped.
pub struct Redirection<'a> {
    library: &'a Object,
    replaced: Vec<ReplacedEntry>,
}

struct ReplacedEntry {
    entry: usize,
    previous: usize,
}

impl<'a> Redirection<'a> {
    /// Leads the calls that `library` makes of the function `name` to `hook`.
    ///
    /// # Safety
    /// The library must never be unloaded, and `hook` must be able to stand in for the function for
    /// as long as the process lives.
    pub unsafe fn new(library: &'a Object, name: &CStr, hook: *const ()) -> Self {
        let mut replaced = Vec::new();
        // SAFETY: the caller vouches for the library.
        for entry in unsafe { library.entries_for(&[name]) } {
            // SAFETY: the entry is this library's, and the caller vouches for the hook.
            if let Some(previous) = unsafe { library.replace(entry, hook as usize) } {
                replaced.push(ReplacedEntry { entry, previous });
            }
        }
        Redirection { library, replaced }
    }

    /// Makes it last, and says whether the library calls the function at all.
    pub fn keep(mut self) -> bool {
        !std::mem::take(&mut self.replaced).is_empty()
    }
}

impl Drop for Redirection<'_> {
    fn drop(&mut self) {
        for replaced in &self.replaced {
            // SAFETY: the entry gets back the address that it had.
            unsafe { self.library.replace(replaced.entry, replaced.previous) };
        }
    }
}
