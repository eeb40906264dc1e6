//! Asks the dynamic loader what is loaded.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long a fork waits for a listing. One that takes longer is itself waiting for the program,
/// which may in turn wait for the thread that forks.
const LISTING_TIMEOUT: Duration = Duration::from_millis(500);

static LISTINGS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> ControlFlow<()>;

/// Shows `visit` the loaded objects, none of which can be unloaded meanwhile. It shows none while
/// another thread forks.
///
/// This holds a lock of the loader's that glibc does not reset in a forked child, whose next
/// `dlopen` would then hang. So listings and forks keep out of each other's way.
pub fn list(mut visit: Visit<'_>) {
    unsafe extern "C" fn call(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes its own description of an object, and the closure below.
        let flow = unsafe { (*visit.cast::<Visit<'_>>())(&*info) };
        flow.is_break().into()
    }

    static WATCH_FORKS: Once = Once::new();
    WATCH_FORKS.call_once(|| {
        // SAFETY: the handlers only use atomics and sleep.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });

    LISTINGS.fetch_add(1, SeqCst);
    if FORKS.load(SeqCst) == 0 {
        // SAFETY: the callback gets the closure that it expects.
        unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
    }
    LISTINGS.fetch_sub(1, SeqCst);
}

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let start = Instant::now();
    while LISTINGS.load(SeqCst) > 0 && start.elapsed() < LISTING_TIMEOUT {
        std::thread::sleep(Duration::from_micros(50));
    }
}

extern "C" fn in_parent() {
    // A fork that began before the handlers were there has not been counted.
    let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

extern "C" fn in_child() {
    FORKS.store(0, SeqCst);
    LISTINGS.store(0, SeqCst);
}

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
