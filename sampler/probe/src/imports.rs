//! Redirects the calls that a program and its libraries make to a function of libc.
//!
//! Each ELF object calls other objects through a table of addresses that the loader fills, and its
//! relocations say which entry is for which name. No code is changed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, RTLD_LAZY, RTLD_NOLOAD};
use rustix::mm::{self, MprotectFlags};

/// The relocations that put a function's address into the table: `GLOB_DAT` and `JUMP_SLOT`.
#[cfg(target_arch = "x86_64")]
const TABLE_RELOCATIONS: [u32; 2] = [6, 7];
#[cfg(target_arch = "aarch64")]
const TABLE_RELOCATIONS: [u32; 2] = [1025, 1026];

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

/// The tags of the dynamic section, as elf.h names them.
const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_RELACOUNT: i64 = 0x6fff_fff9;

/// An entry of the dynamic section: `Elf64_Dyn`.
#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

/// An instruction to the loader to fill in an address: `Elf64_Rela`, on a little-endian machine.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// A loaded program or library.
#[derive(PartialEq)]
struct Object {
    /// The library's path, which is empty for the program.
    path: CString,
    base: usize,
    dynamic_section: usize,
    /// The pages that the loader made read-only once it had filled them.
    protected: Range<usize>,
}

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
    for object in objects().into_iter().filter(Object::may_be_touched) {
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
            unsafe { object.store(entry, hook as usize) };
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

/// Lists the loaded objects that have a dynamic section.
fn objects() -> Vec<Object> {
    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _: usize,
        objects: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes its own description of an object, and the vector below.
        unsafe {
            let objects = &mut *objects.cast::<Vec<Object>>();
            objects.extend(Object::described_by(&*info));
        }
        0
    }
    let mut objects = Vec::<Object>::new();
    // SAFETY: the callback gets the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

/// The addresses of the first segment of this kind, in an object that is loaded at `base`.
fn segment(headers: &[Elf64_Phdr], base: usize, kind: u32) -> Option<Range<usize>> {
    let header = headers.iter().find(|header| header.p_type == kind)?;
    let start = base + header.p_vaddr as usize;
    Some(start..start + header.p_memsz as usize)
}

fn page_of(address: usize) -> usize {
    address & !(rustix::param::page_size() - 1)
}

impl Object {
    /// Copies what is needed from the loader's description. It gives `None` for an object without a
    /// dynamic section.
    ///
    /// # Safety
    /// `info` must be what the loader has passed to the running callback.
    unsafe fn described_by(info: &libc::dl_phdr_info) -> Option<Self> {
        // SAFETY: the loader's description has this many headers.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        // SAFETY: its name is a C string.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) };
        let base = info.dlpi_addr as usize;
        let dynamic_section = segment(headers, base, PT_DYNAMIC)?.start;
        let protected = match segment(headers, base, PT_GNU_RELRO) {
            Some(relro) => page_of(relro.start)..page_of(relro.end),
            None => 0..0,
        };
        Some(Object {
            path: path.to_owned(),
            base,
            dynamic_section,
            protected,
        })
    }

    fn may_be_touched(&self) -> bool {
        let path = self.path.to_string_lossy();
        let name = path.rsplit('/').next().unwrap_or_default();
        !UNTOUCHED.iter().any(|start| name.starts_with(start))
    }

    /// The value with this tag in the dynamic section, or 0.
    ///
    /// # Safety
    /// The object must be loaded.
    unsafe fn value(&self, tag: i64) -> usize {
        // SAFETY: the section is a list that ends with tag 0.
        let entries =
            (0..).map(|index| unsafe { &*(self.dynamic_section as *const Dynamic).add(index) });
        entries
            .take_while(|entry| entry.tag != 0)
            .find(|entry| entry.tag == tag)
            .map_or(0, |entry| entry.value)
    }

    /// Like [`value`](Self::value), for an address. The loader has added the base to it already,
    /// unless the section is read-only.
    ///
    /// # Safety
    /// The object must be loaded.
    unsafe fn address(&self, tag: i64) -> usize {
        // SAFETY: passed on from the caller.
        let value = unsafe { self.value(tag) };
        if value < self.base {
            self.base + value
        } else {
            value
        }
    }

    /// One of the two tables of relocations, by the tags of its address and its size.
    ///
    /// # Safety
    /// The object must be loaded, and stay so.
    unsafe fn relocations(&self, address_tag: i64, size_tag: i64) -> &[Relocation] {
        // SAFETY: the loader has used the same table, which stays mapped while the object is
        // loaded.
        unsafe {
            match self.value(size_tag) / size_of::<Relocation>() {
                0 => &[],
                count => std::slice::from_raw_parts(
                    self.address(address_tag) as *const Relocation,
                    count,
                ),
            }
        }
    }

    /// The addresses of the table's entries for these names.
    ///
    /// # Safety
    /// The object must be loaded, and stay so.
    unsafe fn entries_for(&self, names: &[&CStr]) -> Vec<usize> {
        let mut entries = Vec::new();
        // SAFETY: the loader has followed the same relocations to their symbols and names.
        unsafe {
            let symbols = self.address(DT_SYMTAB) as *const Elf64_Sym;
            let strings = self.address(DT_STRTAB) as *const c_char;
            // The first ones, which are most, refer to no symbol.
            let of_data = self
                .relocations(DT_RELA, DT_RELASZ)
                .iter()
                .skip(self.value(DT_RELACOUNT));
            let of_calls = self.relocations(DT_JMPREL, DT_PLTRELSZ);
            for relocation in of_data.chain(of_calls) {
                if !TABLE_RELOCATIONS.contains(&relocation.kind) {
                    continue;
                }
                let symbol = &*symbols.add(relocation.symbol as usize);
                let is_imported = symbol.st_shndx == 0;
                if is_imported
                    && names.contains(&CStr::from_ptr(strings.add(symbol.st_name as usize)))
                {
                    entries.push(self.base + relocation.offset);
                }
            }
        }
        entries
    }

    /// Writes a function's address into the table, and lifts the page's protection for that.
    ///
    /// # Safety
    /// `entry` must be an entry of this object's table, and `function` fit to be called through it.
    unsafe fn store(&self, entry: usize, function: usize) {
        let page = page_of(entry) as *mut c_void;
        let is_protected = self.protected.contains(&entry);
        // SAFETY: the page stays readable throughout, and other threads see the old address or the
        // new one.
        unsafe {
            if is_protected
                && mm::mprotect(page, 1, MprotectFlags::READ | MprotectFlags::WRITE).is_err()
            {
                return;
            }
            AtomicUsize::from_ptr(entry as *mut usize).store(function, Ordering::SeqCst);
            if is_protected {
                let _ = mm::mprotect(page, 1, MprotectFlags::READ);
            }
        }
    }
}
