//! Asks the dynamic loader what this process has loaded.
//!
//! A listing holds a lock of the loader's that glibc does not reset in a forked child, whose next
//! `dlopen` would then hang. So listings and forks keep out of each other's way.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long either waits for the other. One that takes longer is itself waiting for the program,
/// which may in turn wait for this thread.
const TIMEOUT: Duration = Duration::from_millis(500);

const PAUSE: Duration = Duration::from_micros(50);

static LISTINGS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> ControlFlow<()>;

/// Shows `visit` the loaded objects in load order. None of them can be unloaded meanwhile.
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

    begin_listing();
    // SAFETY: the callback gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
    count_down(&LISTINGS);
}

/// The paths of the shared libraries that this process has mapped, in load order. It opens no file.
pub fn libraries() -> Vec<PathBuf> {
    let mut paths = Vec::<PathBuf>::new();
    list(&mut |info| {
        if !info.dlpi_name.is_null() {
            // SAFETY: an object's name is a C string that lives as long as the listing.
            let name = unsafe { CStr::from_ptr(info.dlpi_name) };
            paths.push(OsStr::from_bytes(name.to_bytes()).into());
        }
        ControlFlow::Continue(())
    });
    // The program itself and the vDSO are listed without a folder.
    paths.retain(|path| path.parent().is_some_and(|folder| folder.as_os_str() != ""));
    paths
}

/// Counts a listing, once no other thread forks.
fn begin_listing() {
    static WATCH_FORKS: Once = Once::new();
    WATCH_FORKS.call_once(|| {
        // SAFETY: the handlers only use atomics and sleep.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });

    let began = Instant::now();
    loop {
        LISTINGS.fetch_add(1, SeqCst);
        if FORKS.load(SeqCst) == 0 || began.elapsed() > TIMEOUT {
            return;
        }
        count_down(&LISTINGS);
        std::thread::sleep(PAUSE);
    }
}

/// A fork that began before the handlers were there has not been counted, and a child forgets the
/// listing that it was forked in. So a count may already be 0.
fn count_down(count: &AtomicUsize) {
    let _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let began = Instant::now();
    while LISTINGS.load(SeqCst) > 0 && began.elapsed() < TIMEOUT {
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn in_parent() {
    count_down(&FORKS);
}

extern "C" fn in_child() {
    FORKS.store(0, SeqCst);
    LISTINGS.store(0, SeqCst);
}
