//! Rough things that real programs do to threads which are making NVTX calls.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crate::{nvtx, waiting};

fn range() {
    nvtx::push_pointer(c"step".as_ptr());
    nvtx::pop();
}

/// Cancels threads that are making NVTX calls.
///
/// The threads reach no cancellation point of their own, so one that does not return was cancelled
/// inside NVTX.
pub fn cancel_threads() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    extern "C" fn work(_: *mut c_void) -> *mut c_void {
        while !IS_OVER.load(SeqCst) {
            range();
        }
        null_mut()
    }
    range();
    let mut threads = [0; 4];
    // SAFETY: each pointer is valid for its call, and each thread is joined once.
    unsafe {
        for thread in &mut threads {
            assert_eq!(
                libc::pthread_create(thread, std::ptr::null(), work, null_mut()),
                0
            );
            assert_eq!(libc::pthread_cancel(*thread), 0);
        }
        std::thread::sleep(Duration::from_millis(300));
        IS_OVER.store(true, SeqCst);
        for thread in threads {
            let mut result = null_mut();
            assert!(libc::pthread_join(thread, &mut result) == 0 && result.is_null());
        }
    }
}

/// Forks in a signal handler that has interrupted an NVTX call.
///
/// Each child returns from the handler, finishes the call that was interrupted, and exits.
pub fn fork_inside_nvtx() {
    const FORKS: u32 = 50;
    static CHILDREN: AtomicU32 = AtomicU32::new(0);
    static IS_CHILD: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: c_int) {
        // SAFETY: both calls are allowed in a handler. `_Fork` would be, but real programs call
        // `fork`.
        match unsafe { libc::fork() } {
            0 => IS_CHILD.store(true, SeqCst),
            child => {
                waiting::for_success_of(child);
                CHILDREN.fetch_add(1, SeqCst);
            }
        }
    }
    range();
    // SAFETY: the handler has the right type, and the thread lives until the process ends.
    let main_thread = unsafe {
        libc::signal(libc::SIGUSR2, handler as *const () as libc::sighandler_t);
        libc::pthread_self()
    };
    std::thread::spawn(move || {
        for forked in 1..=FORKS {
            std::thread::sleep(Duration::from_millis(1));
            // SAFETY: the main thread waits for the last of these.
            unsafe { libc::pthread_kill(main_thread, libc::SIGUSR2) };
            while CHILDREN.load(SeqCst) < forked {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    });
    while CHILDREN.load(SeqCst) < FORKS {
        // A mark allocates nothing, so the handler cannot find the allocator locked.
        nvtx::mark_pointer(c"tick".as_ptr());
        if IS_CHILD.load(SeqCst) {
            // SAFETY: ending the process is always sound.
            unsafe { libc::_exit(0) };
        }
    }
}

/// Makes NVTX calls in a child that has run no fork handlers.
pub fn raw_fork() {
    range();
    // SAFETY: without flags this is a fork, after which the child makes NVTX calls and exits.
    match unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) } {
        0 => {
            range();
            std::process::exit(0);
        }
        child => waiting::for_success_of(child as libc::pid_t),
    }
}
