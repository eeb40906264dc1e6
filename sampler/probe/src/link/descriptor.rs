//! A descriptor that is safe against a program which closes and reuses them.

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;

/// The lowest number for a descriptor in a table that is shared with the program. It is out of the
/// way of the numbers that the program expects `open` to give.
const MIN_SHARED_DESCRIPTOR: i32 = 900;

/// The error for a connection that cannot be used: the sampler has gone, or the program has taken
/// the descriptor.
pub struct Broken;

/// What tells one open file from another.
#[derive(Clone, Copy, PartialEq)]
struct Identity {
    device: u64,
    inode: u64,
}

/// The descriptor of one of the probe's sockets. Only [`close`](Self::close) closes it.
pub struct Descriptor {
    descriptor: ManuallyDrop<OwnedFd>,
    /// The socket's identity, if the program could replace the descriptor. It is checked before
    /// every use.
    identity: Option<Identity>,
}

impl Descriptor {
    /// Takes a socket over. `table_is_private` says that this thread has a table of descriptors
    /// apart from the program's.
    pub fn new(mut descriptor: OwnedFd, table_is_private: bool) -> Option<Self> {
        let mut identity = None;
        if !table_is_private {
            descriptor = rustix::io::fcntl_dupfd_cloexec(&descriptor, MIN_SHARED_DESCRIPTOR)
                .unwrap_or(descriptor);
            identity = Some(identity_of(&descriptor)?);
        }
        Some(Descriptor {
            descriptor: ManuallyDrop::new(descriptor),
            identity,
        })
    }

    /// The descriptor, if it is still the socket's.
    pub fn checked(&self) -> Result<&OwnedFd, Broken> {
        let is_ours = self.identity.is_none() || identity_of(&self.descriptor) == self.identity;
        if is_ours {
            Ok(&self.descriptor)
        } else {
            Err(Broken)
        }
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

fn identity_of(descriptor: &OwnedFd) -> Option<Identity> {
    let stat = rustix::fs::fstat(descriptor).ok()?;
    Some(Identity {
        device: stat.st_dev,
        inode: stat.st_ino,
    })
}
