//! Wakes a thread as soon as a folder's entries change.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// A user may have only so many, so whoever waits on one must also look now and then.
pub struct FolderWatch(Option<OwnedFd>);

impl FolderWatch {
    pub fn new() -> Self {
        FolderWatch(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    /// Watches for entries that are removed or renamed. Adding a folder twice does no harm.
    pub fn add(&self, folder: &Path) {
        let changes = WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        self.0.as_ref().inspect(|watch| _ = inotify::add_watch(watch, folder, changes));
    }

    /// It is readable while there are changes that have not been cleared.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    pub fn clear(&self) {
        while self.0.as_ref().is_some_and(|watch| rustix::io::read(watch, &mut [0; 4096]).is_ok()) {}
    }
}
