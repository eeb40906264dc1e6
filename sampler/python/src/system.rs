//! What the readers need from Linux and glibc.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::memory::{Direct, Memory};

/// Where glibc keeps a thread's id, in the structure that a `pthread_t` points to.
const TID_IN_PTHREAD: usize = if cfg!(target_arch = "aarch64") {
    0xd0
} else {
    0x2d0
};

#[inline]
pub fn own_pthread() -> usize {
    // SAFETY: this has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// The offset of a thread's id from its `pthread_t`, if it proves right for the calling thread.
pub fn tid_in_pthread() -> Option<usize> {
    // SAFETY: this has no preconditions.
    let tid = unsafe { libc::syscall(libc::SYS_gettid) };
    // SAFETY: glibc's structure for a thread has always been larger than the offset.
    let mut memory = unsafe { Direct::new() };
    let found = memory.narrow_field(own_pthread(), TID_IN_PTHREAD)?;
    (found as u32 == tid as u32).then_some(TID_IN_PTHREAD)
}

/// The address of the random bytes that the kernel gave this program. A forked child has the same
/// bytes there until it calls `exec`.
pub fn program_mark() -> usize {
    // SAFETY: this has no preconditions.
    unsafe { libc::getauxval(libc::AT_RANDOM) as usize }
}

/// Fills `buffer` with `ranges` of the memory of `pid`, in order. Returns whether all were read.
pub fn copy_memory(pid: u32, ranges: &[Range<usize>], buffer: &mut [usize]) -> bool {
    // SAFETY: these are the buffer's own bytes, and any bytes make a valid word.
    let bytes =
        unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), size_of_val(buffer)) };
    local::memory::copy(pid, ranges, bytes).is_ok()
}
