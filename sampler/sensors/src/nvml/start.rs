//! Starts NVML without keeping the memory that it wastes.
//!
//! NVML's start writes zeros over 13 MiB of static tables, which would be nearly half of the
//! sampler's memory. A page that is given back reads as zeros too, and takes no room.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

/// The name of the thread while it starts NVML. Any thread that NVML started would inherit it.
const STARTER_NAME: &CStr = c"NVML start";

/// The process's one instance of NVML. It is never shut down: that can hang as well, and a sensor
/// may still be inside a call.
pub fn nvml() -> &'static Result<Nvml, NvmlError> {
    static NVML: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();
    NVML.get_or_init(|| {
        let own_name = rustix::thread::name();
        let _ = rustix::thread::set_name(STARTER_NAME);

        let nvml = Nvml::init();
        if nvml.is_ok() && count_starter_threads() == Some(1) {
            for addresses in static_memory() {
                // SAFETY: the loader made this memory private and anonymous. NVML has no thread of
                // its own, and none of ours can call it before this closure has returned.
                unsafe { release_blank_pages(addresses) };
            }
        }

        if let Ok(name) = own_name {
            let _ = rustix::thread::set_name(&name);
        }
        nvml
    })
}

fn count_starter_threads() -> Option<usize> {
    let threads = std::fs::read_dir("/proc/self/task").ok()?.flatten();
    let names = threads.filter_map(|thread| std::fs::read(thread.path().join("comm")).ok());
    Some(
        names
            .filter(|name| name.trim_ascii_end() == STARTER_NAME.to_bytes())
            .count(),
    )
}

/// The parts of NVML's library that the loader filled with zeros, and not from the file.
fn static_memory() -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    // SAFETY: the callback has the right signature, and treats its last argument as this vector.
    unsafe { libc::dl_iterate_phdr(Some(collect_static_memory), (&raw mut found).cast()) };
    found
}

/// The callback of [`static_memory`], which the loader calls for each library.
///
/// # Safety
/// `library` must come from `dl_iterate_phdr`. `found` must point to a `Vec<Range<usize>>` that
/// nothing else borrows.
unsafe extern "C" fn collect_static_memory(
    library: *mut libc::dl_phdr_info,
    _: usize,
    found: *mut c_void,
) -> c_int {
    const CONTINUE: c_int = 0;

    // SAFETY: the loader passes a valid entry.
    let library = unsafe { &*library };
    if library.dlpi_name.is_null() {
        return CONTINUE;
    }
    // SAFETY: an entry's name is a C string that lives as long as the loader's lock is held.
    let path = unsafe { CStr::from_ptr(library.dlpi_name) };
    if !path.to_string_lossy().contains("/libnvidia-ml.so") {
        return CONTINUE;
    }

    // SAFETY: the program headers live as long as the name, and come with their number.
    let headers =
        unsafe { std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
    // SAFETY: the caller passes such a vector, which nothing else borrows.
    let found = unsafe { &mut *found.cast::<Vec<Range<usize>>>() };
    for segment in headers
        .iter()
        .filter(|header| header.p_type == libc::PT_LOAD)
    {
        let start = library.dlpi_addr + segment.p_vaddr;
        found.push((start + segment.p_filesz) as usize..(start + segment.p_memsz) as usize);
    }
    CONTINUE
}

/// Gives the whole pages among `addresses` that hold only zeros back to the kernel.
///
/// # Safety
/// The addresses must be private, anonymous and readable memory that nothing writes to meanwhile.
unsafe fn release_blank_pages(addresses: Range<usize>) {
    let page_size = rustix::param::page_size();
    let zeros = vec![0u8; page_size];

    let mut blank_pages = Vec::new();
    for page in addresses.start.div_ceil(page_size)..addresses.end / page_size {
        // SAFETY: the page lies within the addresses.
        let bytes =
            unsafe { std::slice::from_raw_parts((page * page_size) as *const u8, page_size) };
        if bytes == zeros {
            blank_pages.push(page);
        }
    }

    for run in blank_pages.chunk_by(|page, next| page + 1 == *next) {
        let start = (run[0] * page_size) as *mut c_void;
        // SAFETY: these pages will read as zeros, which is what they hold.
        unsafe { libc::madvise(start, run.len() * page_size, libc::MADV_DONTNEED) };
    }
}
