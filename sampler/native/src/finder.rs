//! Asks the dynamic loader what is loaded at an address.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

/// The start of `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    pub base: usize,
    pub name: *const c_char,
}

/// `struct dl_find_object`, as it is on x86-64 and aarch64.
#[repr(C)]
pub struct FoundObject {
    flags: u64,
    pub start: usize,
    pub end: usize,
    pub link_map: *const LinkMap,
    pub eh_frame_hdr: usize,
    reserved: [MaybeUninit<u64>; 7],
}

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

/// `_dl_find_object`, which tells without a lock what is loaded at an address.
#[derive(Clone, Copy)]
pub struct Finder(FindObject);

impl Finder {
    /// Looks for the function, which glibc has since 2.35.
    pub fn look_up() -> Option<Self> {
        // SAFETY: the name is a C string, and glibc's function of that name has this type.
        unsafe {
            let address = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            std::mem::transmute::<*mut c_void, Option<FindObject>>(address).map(Finder)
        }
    }

    #[inline]
    pub fn object_at(self, address: usize) -> Option<FoundObject> {
        let mut found = MaybeUninit::zeroed();
        // SAFETY: the function takes any address, and all bits are valid in the result.
        unsafe { (self.0(address, found.as_mut_ptr()) == 0).then(|| found.assume_init()) }
    }
}
