//! The ELF objects that the loader has mapped, and their tables of imported functions.
//!
//! Each object calls other objects through a table of addresses that the loader fills, and its
//! relocations say which entry is for which name.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD};
use rustix::mm::{self, MprotectFlags};

/// The relocations that put a function's address into the table: `GLOB_DAT` and `JUMP_SLOT`.
#[cfg(target_arch = "x86_64")]
const TABLE_RELOCATIONS: [u32; 2] = [6, 7];
#[cfg(target_arch = "aarch64")]
const TABLE_RELOCATIONS: [u32; 2] = [1025, 1026];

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
pub struct Object {
    /// The library's path, which is empty for the program.
    pub path: CString,
    /// The addresses of all its segments.
    pub addresses: Range<usize>,
    base: usize,
    dynamic_section: usize,
    /// The pages that the loader made read-only once it had filled them.
    protected: Range<usize>,
}

/// Lists the loaded objects that have a dynamic section.
pub fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    local::loader::list(&mut |info| {
        // SAFETY: this is the loader's callback.
        objects.extend(unsafe { Object::described_by(info) });
        ControlFlow::Continue(())
    });
    objects
}

/// The addresses of the first segment of this kind, in an object that is loaded at `base`.
fn segment(headers: &[Elf64_Phdr], base: usize, kind: u32) -> Option<Range<usize>> {
    let header = headers.iter().find(|header| header.p_type == kind)?;
    let start = base + header.p_vaddr as usize;
    Some(start..start + header.p_memsz as usize)
}

/// The addresses from the first mapped segment to the end of the last. They are listed in order.
fn all_segments(headers: &[Elf64_Phdr], base: usize) -> Option<Range<usize>> {
    let last = headers.iter().rfind(|header| header.p_type == PT_LOAD)?;
    Some(segment(headers, base, PT_LOAD)?.start..base + (last.p_vaddr + last.p_memsz) as usize)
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
        let addresses = all_segments(headers, base)?;
        Some(Object {
            path: path.to_owned(),
            addresses,
            base,
            dynamic_section,
            protected,
        })
    }

    /// The last part of the object's path.
    pub fn file_name(&self) -> &[u8] {
        self.path
            .to_bytes()
            .rsplit(|&byte| byte == b'/')
            .next()
            .unwrap_or_default()
    }

    /// Whether the object's file name starts with one of `starts`.
    pub fn is_named_like(&self, starts: &[&str]) -> bool {
        starts
            .iter()
            .any(|start| self.file_name().starts_with(start.as_bytes()))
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
    pub unsafe fn entries_for(&self, names: &[&CStr]) -> Vec<usize> {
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

    /// The address that an entry of the table leads to.
    ///
    /// # Safety
    /// `entry` must be an entry of this object's table.
    pub unsafe fn target_of(&self, entry: usize) -> usize {
        // SAFETY: the entry is mapped and aligned, and the loader writes it as one word.
        unsafe { AtomicUsize::from_ptr(entry as *mut usize) }.load(Ordering::Relaxed)
    }

    /// Writes a function's address into the table, and lifts the page's protection for that. It
    /// gives the address that was there, or `None` if the page cannot be written.
    ///
    /// # Safety
    /// `entry` must be an entry of this object's table, and `function` fit to be called through it.
    pub unsafe fn replace(&self, entry: usize, function: usize) -> Option<usize> {
        let page = page_of(entry) as *mut c_void;
        let is_protected = self.protected.contains(&entry);
        // SAFETY: the page stays readable throughout, and other threads see the old address or the
        // new one.
        unsafe {
            if is_protected {
                mm::mprotect(page, 1, MprotectFlags::READ | MprotectFlags::WRITE).ok()?;
            }
            let previous =
                AtomicUsize::from_ptr(entry as *mut usize).swap(function, Ordering::SeqCst);
            if is_protected {
                let _ = mm::mprotect(page, 1, MprotectFlags::READ);
            }
            Some(previous)
        }
    }
}
