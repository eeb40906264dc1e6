//! Tells `_exit(0)` from a crash, for the flight recorder.
//!
//! Only a process's parent learns how it ended, and Python's forked workers end with `_exit`, which
//! runs no handlers. So the program's calls of `_exit` are led through here, where the status is
//! noted in the spool.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};

use wire::probe::spool::Field;

use crate::imports;
use crate::spool::Spool;

const NAMES: [&CStr; 2] = [c"_exit", c"_Exit"];

/// Null, or one reference to the spool, which belongs to whoever swaps it out.
static SPOOL: AtomicPtr<Spool> = AtomicPtr::new(null_mut());

/// The process that the spool is of. The child of a `vfork` shares our memory, and often calls
/// `_exit`.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Hooks the libraries that are loaded now. An `_exit` from a later one counts as a crash.
pub fn install() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, SeqCst) {
        // SAFETY: the hook has the signature of both functions, does what they do, and is never
        // unloaded.
        unsafe { imports::redirect_from_libc(&NAMES, hooked_exit as *const ()) };
    }
}

pub fn report_to(spool: Arc<Spool>) {
    OWNER.store(std::process::id(), SeqCst);
    replace_spool(Arc::into_raw(spool).cast_mut());
}

pub fn stop_reporting() {
    replace_spool(null_mut());
}

/// The spool is the parent's.
pub fn forget_in_child() {
    SPOOL.store(null_mut(), SeqCst);
}

fn replace_spool(new: *mut Spool) {
    let old = SPOOL.swap(new, SeqCst);
    if !old.is_null() {
        // SAFETY: it came from `Arc::into_raw`, and the swap has made that reference ours.
        drop(unsafe { Arc::from_raw(old) });
    }
}

/// Like `_exit` itself, it is safe in a signal handler.
extern "C" fn hooked_exit(status: c_int) -> ! {
    if status & 0xff == 0 && OWNER.load(SeqCst) == std::process::id() {
        // SAFETY: the swap makes the reference ours, and it is never given back.
        if let Some(spool) = unsafe { SPOOL.swap(null_mut(), SeqCst).as_ref() } {
            spool.set(Field::ExitedWell, 1);
        }
    }
    // SAFETY: the program asked for this. The probe's own imports are never redirected.
    unsafe { libc::_exit(status) }
}
