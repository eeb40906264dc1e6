//! Tells who is at the other end of the socket between a probe and a sampler. Both sides ask.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// The process at the other end of a local socket.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its process id, which is 0 if it lies outside this pid namespace.
    pub pid: i32,
    pub uid: u32,
}

/// Asks the kernel who is at the other end. The same call in rustix cannot represent a pid of 0.
pub fn peer_of(socket: impl AsFd) -> Option<Peer> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `size` bytes at `peer` are valid for the call.
    let status = unsafe {
        libc::getsockopt(
            socket.as_fd().as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    };
    if status != 0 {
        return None;
    }
    Some(Peer {
        pid: peer.pid,
        uid: peer.uid,
    })
}

/// The text that the names of this boot's standby sockets begin with. In a home folder that several
/// machines share, the sockets of the others look dead, and must be left alone.
pub fn boot_prefix() -> String {
    format!("{}-", boot_id().get(..6).unwrap_or("boot"))
}

/// The kernel's random name for this boot. It is empty if it cannot be read.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
