//! Starting NVML without keeping the memory that it wastes.
//!
//! Its start writes zeros over 13 MiB of static tables, which would be nearly half of the sampler's memory. A page that
//! is given back reads as zeros too, and takes no room.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

/// Any thread that NVML started would inherit it.
const STARTER: &CStr = c"NVML start";

/// It is never shut down: that can hang as well, and a sensor may still be inside a call.
pub fn nvml() -> &'static Result<Nvml, NvmlError> {
    static NVML: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();
    NVML.get_or_init(|| {
        let own_name = rustix::thread::name();
        let _ = rustix::thread::set_name(STARTER);
        let nvml = Nvml::init();
        if nvml.is_ok() && count_starters() == Some(1) {
            // SAFETY: NVML has no thread of its own, and none of ours can call it before this closure has returned.
            static_memory().into_iter().for_each(|addresses| unsafe { give_back_blank_pages(addresses) });
        }
        let _ = own_name.and_then(|name| rustix::thread::set_name(&name));
        nvml
    })
}

fn count_starters() -> Option<usize> {
    let threads = std::fs::read_dir("/proc/self/task").ok()?.flatten();
    let names = threads.filter_map(|thread| std::fs::read(thread.path().join("comm")).ok());
    Some(names.filter(|name| name.trim_ascii_end() == STARTER.to_bytes()).count())
}

/// The parts of NVML's library that the loader filled with zeros, and not from the file.
fn static_memory() -> Vec<Range<usize>> {
    unsafe extern "C" fn collect(library: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `found` is the vector below, borrowed by nothing else.
        let (library, found) = unsafe { (&*library, &mut *found.cast::<Vec<Range<usize>>>()) };
        // SAFETY: an entry's name is a C string that lives as long as the loader's lock is held.
        let path = (!library.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(library.dlpi_name) });
        if path.is_some_and(|path| path.to_string_lossy().contains("/libnvidia-ml.so")) {
            // SAFETY: so do its program headers, which come with their number.
            let headers = unsafe { std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
            found.extend(headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|segment| {
                let start = library.dlpi_addr + segment.p_vaddr;
                (start + segment.p_filesz) as usize..(start + segment.p_memsz) as usize
            }));
        }
        0
    }
    let mut found = Vec::new();
    // SAFETY: `collect` has the callback's signature and treats its last argument as this vector.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut found).cast()) };
    found
}

/// # Safety
/// The addresses must be private, anonymous and readable memory that nothing writes to meanwhile.
unsafe fn give_back_blank_pages(addresses: Range<usize>) {
    let size = rustix::param::page_size();
    let (pages, blank) = (addresses.start.div_ceil(size)..addresses.end / size, vec![0u8; size]);
    // SAFETY: the page lies within the addresses.
    let is_blank = |page: &usize| unsafe { std::slice::from_raw_parts((page * size) as *const u8, size) } == blank;
    for run in pages.filter(is_blank).collect::<Vec<_>>().chunk_by(|a, b| a + 1 == *b) {
        // SAFETY: these pages will read as zeros, which is what they hold.
        unsafe { libc::madvise((run[0] * size) as *mut c_void, run.len() * size, libc::MADV_DONTNEED) };
    }
}
