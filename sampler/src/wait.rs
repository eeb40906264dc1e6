//! Waiting for one of several descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Waits until any of the descriptors can be read or has closed, at most for `limit`. Says whether one has.
pub fn until_readable<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>, limit: Duration) -> bool {
    let mut waiting = Vec::from_iter(descriptors.into_iter().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
    let limit = Timespec::try_from(limit).ok();
    rustix::io::retry_on_intr(|| poll(&mut waiting, limit.as_ref())).is_ok_and(|ready| ready > 0)
}
