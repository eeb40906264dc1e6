//! Lets only one recorded process at a time reach for a GPU's counters.
//!
//! Sampling may start only after a test has found the counters free: see
//! [`PcSampler`](cupti::counters::PcSampler). Processes that share a GPU often start together, and
//! one would take the counters between another's test and its start. So each holds a lock on a file
//! beside the probe meanwhile. It is a POSIX lock, which a forked child does not inherit.

use std::os::fd::OwnedFd;

use cupti::counters::Refusal;
use cupti::driver::{Driver, Gpu};
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::copies;

/// Runs `take_counters` for the GPU of the current context, unless another process is taking them.
///
/// A process that cannot use the lock, such as one under another account, goes on without it.
pub fn while_claimed<T>(
    driver: Driver,
    take_counters: impl FnOnce() -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let lock_file = open_lock_file(&driver.current_gpu()?);
    if let Some(file) = &lock_file {
        let locked = fs::fcntl_lock(file, FlockOperation::NonBlockingLockExclusive);
        if matches!(locked, Err(Errno::AGAIN | Errno::ACCESS)) {
            return Err(Refusal::ClaimedByAnother);
        }
    }
    take_counters()
}

fn open_lock_file(gpu: &Gpu) -> Option<OwnedFd> {
    let name = format!("counters-{:032x}.lock", u128::from_be_bytes(gpu.uuid));
    let path = copies::own_path()?.with_file_name(name);
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    fs::open(path, flags | OFlags::NONBLOCK, Mode::RUSR | Mode::WUSR).ok()
}
