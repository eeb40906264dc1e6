//! Waits with a time limit.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Waits until any of the descriptors can be read or has closed, and says whether one has.
pub fn until_readable<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> bool {
    let mut waiting = Vec::new();
    for descriptor in descriptors {
        waiting.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
    }
    let timeout = Timespec::try_from(timeout).ok();
    rustix::io::retry_on_intr(|| poll(&mut waiting, timeout.as_ref())).is_ok_and(|ready| ready > 0)
}

/// Asks `is_done` every two milliseconds until it holds, and says whether it did so in time.
pub fn until(timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > timeout {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}
