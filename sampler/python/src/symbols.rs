//! Finds CPython's exported symbols, whether it is the program or a library.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;

/// A function that every release exports, and no other implementation of Python does.
const LANDMARK: &CStr = c"PyGILState_GetThisThreadState";

/// A handle for `dlsym`. It is never closed, so a library stays loaded while we may read it.
pub struct Symbols(*mut c_void);

impl Symbols {
    /// `None` if this process has no CPython.
    pub fn find() -> Option<Symbols> {
        // A library that was loaded with `RTLD_LOCAL` is only found through its own handle.
        let library = library_path().and_then(|path| {
            // SAFETY: the path is a C string, and `RTLD_NOLOAD` runs no code.
            let handle =
                unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            (!handle.is_null()).then_some(Symbols(handle))
        });
        // The program comes first: a static one may have loaded a library that it does not use.
        [Some(Symbols(libc::RTLD_DEFAULT)), library]
            .into_iter()
            .flatten()
            .find(|symbols| symbols.address(LANDMARK).is_some())
    }

    pub fn address(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            // SAFETY: this has no preconditions. It keeps our failure from the program's eyes.
            unsafe { libc::dlerror() };
            return None;
        }
        Some(address as usize)
    }

    /// # Safety
    ///
    /// `name` must be a function that takes nothing, returns a `T`, and may be called at any time.
    pub unsafe fn getter<T>(&self, name: &CStr) -> Option<extern "C" fn() -> T> {
        let address = self.address(name)?;
        // SAFETY: the caller vouches for the type.
        Some(unsafe { std::mem::transmute::<usize, extern "C" fn() -> T>(address) })
    }
}

/// The path of the first loaded library whose name is like `libpython3.12.so`.
fn library_path() -> Option<CString> {
    let path = local::loader::libraries().into_iter().find(|path| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"libpython3."))
    })?;
    CString::new(path.as_os_str().as_bytes()).ok()
}
