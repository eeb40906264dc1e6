//! One loaded program or library.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use libc::{Elf64_Phdr, PF_R, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};
use wire::stack::{Entry, EntryKind};

use crate::finder::Finder;
use crate::memory::Process;

const MAX_MARK_BYTES: usize = 64;

/// The libraries between the program's call and the probe.
const TRACING_NAMES: [&str; 2] = ["libcuda.so", "libcupti"];

/// Where an object lies, and what tells it from another one that is later loaded in its place.
#[derive(PartialEq)]
pub struct Image {
    /// The name by which it was loaded, which is empty for the program.
    name: CString,
    /// What the loader has added to the addresses in its file.
    base: usize,
    pub addresses: Range<usize>,
    readable: Vec<Range<usize>>,
    pub eh_frame_hdr: Option<usize>,
    /// Its build id, or for lack of one the start of its unwinding tables, and where that lies.
    mark: Vec<u8>,
    mark_address: usize,
    has_build_id: bool,
}

impl Image {
    /// # Safety
    /// `info` must be what the loader has passed to the running callback.
    pub unsafe fn described_by(info: &libc::dl_phdr_info) -> Option<Self> {
        // SAFETY: the loader's description has this many headers.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let base = info.dlpi_addr as usize;
        let of_kind = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let span = |header: &Elf64_Phdr| {
            let start = base.wrapping_add(header.p_vaddr as usize);
            start..start.wrapping_add(header.p_memsz as usize)
        };
        let readable = of_kind(PT_LOAD).filter(|header| header.p_flags & PF_R != 0);
        let mut image = Image {
            // SAFETY: the name is a C string.
            name: unsafe { CStr::from_ptr(info.dlpi_name) }.to_owned(),
            base,
            addresses: span(of_kind(PT_LOAD).next()?).start
                ..span(of_kind(PT_LOAD).next_back()?).end,
            readable: readable.map(span).collect(),
            eh_frame_hdr: of_kind(PT_GNU_EH_FRAME)
                .next()
                .map(|header| span(header).start),
            mark: Vec::new(),
            mark_address: 0,
            has_build_id: false,
        };

        let contents = |header| {
            // SAFETY: the object stays loaded during the callback.
            unsafe { image.bytes(span(header).start, span(header).len()) }
        };
        let build_id = of_kind(PT_NOTE)
            .find_map(|header| build_id_in(contents(header)?, header.p_align.max(4) as usize));
        let has_build_id = build_id.is_some();
        let mark = build_id.or_else(|| contents(of_kind(PT_GNU_EH_FRAME).next()?))?;
        let mark_address = mark.as_ptr().addr();
        image.mark = mark[..mark.len().min(MAX_MARK_BYTES)].to_vec();
        image.mark_address = mark_address;
        image.has_build_id = has_build_id;
        Some(image)
    }

    /// Whether these bytes lie within one readable segment.
    pub fn has_bytes(&self, address: usize, length: usize) -> bool {
        let mut segments = self.readable.iter();
        segments.any(|segment| segment.contains(&address) && length <= segment.end - address)
    }

    /// # Safety
    /// The object must stay loaded while the result is used.
    pub unsafe fn bytes(&self, address: usize, length: usize) -> Option<&[u8]> {
        // SAFETY: the loader has mapped each segment whole.
        let bytes = || unsafe { std::slice::from_raw_parts(address as *const u8, length) };
        self.has_bytes(address, length).then(bytes)
    }

    /// Whether the object is still in its place in `process`. This takes a system call.
    pub fn is_loaded_in(&self, process: Process) -> bool {
        let mut mark = [0; MAX_MARK_BYTES];
        let mark = &mut mark[..self.mark.len()];
        process.copy(self.mark_address, mark).is_some() && *mark == *self.mark
    }

    /// Whether this is the object that is loaded at `address`.
    ///
    /// # Safety
    /// `address` must be that of a call on the calling thread's stack, so that whatever is loaded
    /// there stays so.
    #[inline]
    pub unsafe fn is_found_at(&self, address: usize, finder: Finder) -> bool {
        if self.is_program() {
            return true;
        }
        let Some(found) = finder.object_at(address) else {
            return false;
        };
        // SAFETY: the loader keeps its description while the object is loaded.
        let link_map = unsafe { &*found.link_map };
        let has_same_layout = link_map.base == self.base
            && found.eh_frame_hdr == self.eh_frame_hdr.unwrap_or(0)
            && (found.start..found.end).contains(&self.mark_address)
            && found.end >= self.addresses.end;
        // SAFETY: the mark lies in the loaded object, whose name is a C string. The loader leaves
        // unreadable gaps between segments, which in an object of the same layout are the same.
        unsafe {
            has_same_layout
                && self.bytes(self.mark_address, self.mark.len()) == Some(&self.mark)
                && (self.has_build_id || *CStr::from_ptr(link_map.name) == *self.name)
        }
    }

    /// Whether this is the program, which is never unloaded.
    pub fn is_program(&self) -> bool {
        self.name.is_empty()
    }
}

/// Finds the build id in a segment of notes.
fn build_id_in(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    const HEADER_BYTES: usize = 12;
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let field =
            |offset| Some(u32::from_ne_bytes(*notes.get(offset..)?.first_chunk()?) as usize);
        let owner = notes.get(HEADER_BYTES..HEADER_BYTES + field(0)?)?;
        let start = (HEADER_BYTES + owner.len()).checked_next_multiple_of(alignment)?;
        let value = notes.get(start..)?.get(..field(4)?)?;
        if owner == b"GNU\0" && field(8)? == NT_GNU_BUILD_ID {
            return (1..=MAX_MARK_BYTES).contains(&value.len()).then_some(value);
        }
        notes = notes.get((start + value.len()).checked_next_multiple_of(alignment)?..)?;
    }
}

/// An object, with the texts of its entries.
pub struct Module {
    pub image: Image,
    path: Arc<str>,
    build_id: Arc<str>,
    /// Whether this is the probe, CUPTI or the driver.
    pub is_tracing: bool,
    /// Whether it is never unloaded: the program, the C library, or what tracing keeps open.
    pub is_permanent: bool,
}

impl Module {
    /// `mapped_path` is the kernel's name for the file. Unlike the loader's it is absolute and has
    /// no links in it.
    pub fn new(image: Image, mapped_path: Option<&str>) -> Self {
        let name = image.name.to_string_lossy();
        let mut path = mapped_path.unwrap_or(&name);
        let mut build_id = String::new();
        if image.has_build_id {
            // Without a build id, nothing could tell whether the file's successor is the same.
            path = path.strip_suffix(" (deleted)").unwrap_or(path);
            for byte in &image.mark {
                let _ = write!(build_id, "{byte:02x}");
            }
        }
        let file_name = name.rsplit('/').next().unwrap_or_default();
        let is_probe = image.addresses.contains(&(Module::new as *const ()).addr());
        let is_tracing = is_probe || TRACING_NAMES.iter().any(|name| file_name.starts_with(name));
        Module {
            path: path.into(),
            build_id: build_id.into(),
            is_tracing,
            is_permanent: is_tracing || image.is_program() || file_name == "libc.so.6",
            image,
        }
    }

    /// The entry for an address of the object's. One beyond 4 GiB is given as 0.
    pub fn entry_at(&self, address: usize) -> Entry<Arc<str>> {
        Entry {
            kind: EntryKind::ADDRESS,
            function: self.build_id.clone(),
            file: self.path.clone(),
            line: u32::try_from(address.wrapping_sub(self.image.base)).unwrap_or(0),
        }
    }
}
