//! How long threads and processes have run, in nanoseconds.
#![allow(unsafe_code)]

/// The CPU time of a thread of this process, or `None` if there is no such thread.
pub fn of_thread(thread: u32) -> Option<u64> {
    const OF_THREAD: u32 = 6;
    read(clock_of(thread, OF_THREAD))
}

/// The CPU time of any process, or `None` if there is no such process.
pub fn of_process(pid: u32) -> Option<u64> {
    const OF_PROCESS: u32 = 2;
    read(clock_of(pid, OF_PROCESS))
}

/// Whether a thread's CPU time grows whenever it runs. Some sandboxes only count ticks.
pub fn is_exact() -> bool {
    let times = [(); 4].map(|()| read(libc::CLOCK_THREAD_CPUTIME_ID));
    times.is_sorted_by(|earlier, later| earlier < later)
}

/// Linux makes the id of such a clock from the id of its task, as `clock_getcpuclockid` does.
fn clock_of(task: u32, kind: u32) -> libc::clockid_t {
    (!task << 3 | kind) as libc::clockid_t
}

fn read(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the call.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return None;
    }
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
