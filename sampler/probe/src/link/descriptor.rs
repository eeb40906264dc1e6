//! A descriptor that is safe against a program which closes and reuses them.

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;

/// Out of the way of the numbers that a program expects `open` to give, where the table is shared with it.
const HIGH_DESCRIPTOR: i32 = 900;

/// The sampler has gone, or the program has taken the descriptor.
pub struct Broken;

pub struct Descriptor {
    descriptor: ManuallyDrop<OwnedFd>,
    /// Device and inode, where the program could replace the descriptor. They are checked before every use.
    identity: Option<(u64, u64)>,
}

impl Descriptor {
    pub fn new(mut descriptor: OwnedFd, table_is_private: bool) -> Option<Self> {
        let mut identity = None;
        if !table_is_private {
            descriptor = rustix::io::fcntl_dupfd_cloexec(&descriptor, HIGH_DESCRIPTOR).unwrap_or(descriptor);
            identity = Some(identity_of(&descriptor)?);
        }
        Some(Descriptor { descriptor: ManuallyDrop::new(descriptor), identity })
    }

    pub fn checked(&self) -> Result<&OwnedFd, Broken> {
        let is_ours = self.identity.is_none() || identity_of(&self.descriptor) == self.identity;
        if is_ours { Ok(&self.descriptor) } else { Err(Broken) }
    }

    /// Closes the socket, unless its descriptor has become the program's.
    pub fn close(self) {
        if self.checked().is_ok() {
            // A forked child may hold a copy, which must not keep the connection alive.
            let _ = rustix::net::shutdown(&*self.descriptor, rustix::net::Shutdown::Both);
            drop(ManuallyDrop::into_inner(self.descriptor));
        }
    }
}

fn identity_of(descriptor: &OwnedFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(descriptor).ok().map(|stat| (stat.st_dev, stat.st_ino))
}
