//! Wakes a thread as soon as a folder's entries change.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// An inotify instance. A user may have only so many, so it may be missing, and whoever waits on
/// one must also look now and then.
pub struct FolderWatch(Option<OwnedFd>);

impl FolderWatch {
    pub fn new() -> Self {
        FolderWatch(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    /// Watches for entries that are removed or renamed. Adding a folder twice does no harm.
    pub fn add(&self, folder: &Path) {
        let changes = WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        if let Some(watch) = &self.0 {
            let _ = inotify::add_watch(watch, folder, changes);
        }
    }

    /// The descriptor to wait on, which is readable while there are changes that have not been
    /// cleared.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    pub fn clear(&self) {
        let Some(watch) = &self.0 else { return };
        while rustix::io::read(watch, &mut [0; 4096]).is_ok() {}
    }
}
