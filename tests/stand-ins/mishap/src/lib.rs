//! In the sampler's `LD_PRELOAD`, this brings about a mishap at an exact step of attaching.
//!
//! The steps are the calls that can change the other process: writes to its memory, and the
//! `ptrace` requests that do not only read. They are counted from the first write, before which the
//! sampler may try any number of moments, and the mishap comes just before the step.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `MISHAP_STEP` | The number of the step, from 1. With a minus, counted from the very start |
//! | `MISHAP_TARGET` | A pid that gets SIGUSR1. Without it, the sampler gets SIGKILL |
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

const PTRACE_GETSIGMASK: c_uint = 0x420a;

static STEPS: AtomicI32 = AtomicI32::new(0);
static STEPS_SINCE_WRITE: AtomicI32 = AtomicI32::new(0);

fn number(variable: &str) -> Option<i32> {
    std::env::var(variable).ok()?.parse().ok()
}

fn take_step(is_write: bool) {
    let wanted = number("MISHAP_STEP");
    let mut is_due = wanted == Some(-1 - STEPS.fetch_add(1, SeqCst));
    if is_write || STEPS_SINCE_WRITE.load(SeqCst) > 0 {
        is_due |= wanted == Some(1 + STEPS_SINCE_WRITE.fetch_add(1, SeqCst));
    }
    if !is_due {
        return;
    }
    match number("MISHAP_TARGET") {
        // SAFETY: sending a signal touches no memory.
        Some(pid) => unsafe { libc::kill(pid, libc::SIGUSR1) },
        // SAFETY: ending the process is always sound.
        None => unsafe { libc::raise(libc::SIGKILL) },
    };
}

/// # Safety
/// As for glibc's, and the request must not be one that peeks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrace(
    request: c_uint,
    tid: c_int,
    address: usize,
    data: *mut c_void,
) -> c_long {
    if ![libc::PTRACE_GETREGSET, PTRACE_GETSIGMASK].contains(&request) {
        take_step(false);
    }
    // SAFETY: passed on from the caller.
    unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            c_long::from(request),
            c_long::from(tid),
            address,
            data,
        )
    }
}

/// # Safety
/// As for glibc's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite64(
    file: c_int,
    bytes: *const c_void,
    length: usize,
    offset: i64,
) -> isize {
    if std::fs::read_link(format!("/proc/self/fd/{file}")).is_ok_and(|path| path.ends_with("mem")) {
        take_step(true);
    }
    // SAFETY: passed on from the caller.
    unsafe {
        libc::syscall(
            libc::SYS_pwrite64,
            c_long::from(file),
            bytes,
            length,
            offset,
        ) as isize
    }
}
