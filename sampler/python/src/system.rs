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
    let mut filled = 0;
    for batch in ranges.chunks(libc::UIO_MAXIOV as usize) {
        let to_vector = |range: &Range<usize>| libc::iovec {
            iov_base: range.start as *mut _,
            iov_len: range.len(),
        };
        let remote: Vec<_> = batch.iter().map(to_vector).collect();
        let length: usize = batch.iter().map(Range::len).sum();
        let words = length / size_of::<usize>();
        let target = &mut buffer[filled..filled + words];
        let local = libc::iovec {
            iov_base: target.as_mut_ptr().cast(),
            iov_len: size_of_val(target),
        };
        // SAFETY: the kernel writes only to `target`, and checks the other addresses itself.
        let copied = unsafe {
            libc::process_vm_readv(pid as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        if copied != length as isize {
            return false;
        }
        filled += words;
    }
    true
}

/// The nanoseconds for which a thread of this process has run.
pub fn cpu_time(tid: u32) -> Option<u64> {
    // This is how Linux numbers the clock of a thread, and what `pthread_getcpuclockid` returns.
    read_clock((!tid << 3 | 6) as libc::clockid_t)
}

/// Whether a thread's CPU time grows whenever it runs. Some sandboxes only count ticks.
pub fn is_cpu_time_exact() -> bool {
    let times = [(); 4].map(|()| read_clock(libc::CLOCK_THREAD_CPUTIME_ID));
    times.is_sorted_by(|earlier, later| earlier < later)
}

fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
