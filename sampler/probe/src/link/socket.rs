//! The connection to a sampler.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage};

use super::descriptor::{Broken, Descriptor};

/// How long one call may block, so that the link notices commands.
pub const SOCKET_TIMEOUT: Duration = Duration::from_millis(50);

/// The size that is asked for the socket's send buffer. What fits there reaches the sampler even if
/// the program dies.
const KERNEL_BUFFER_BYTES: usize = 4 << 20;

/// A connection to a sampler that may see this program's records.
pub struct Socket {
    descriptor: Descriptor,
    /// The sampler's process id, unless it lies outside this pid namespace.
    sampler_pid: Option<i32>,
}

impl Socket {
    /// Calls the sampler that listens at `path`.
    pub fn connect(path: &Path, table_is_private: bool) -> Option<Self> {
        let socket = net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .ok()?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(SOCKET_TIMEOUT)).ok()?;
        net::connect(&socket, &SocketAddrUnix::new(path).ok()?).ok()?;
        Self::accepted(socket, table_is_private, None)
    }

    /// Takes a connected socket over. It is refused unless the sampler is of the same user, of root
    /// or of the `guest`.
    pub fn accepted(socket: OwnedFd, table_is_private: bool, guest: Option<u32>) -> Option<Self> {
        let trusted = [Some(0), Some(rustix::process::geteuid().as_raw()), guest];
        let peer = local::peer_of(&socket)?;
        if !trusted.contains(&Some(peer.uid)) {
            return None;
        }
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(SOCKET_TIMEOUT)).ok()?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(SOCKET_TIMEOUT)).ok()?;
        let _ = sockopt::set_socket_send_buffer_size(&socket, KERNEL_BUFFER_BYTES);
        let descriptor = Descriptor::new(socket, table_is_private)?;
        let sampler_pid = if peer.pid == 0 { None } else { Some(peer.pid) };
        Some(Socket {
            descriptor,
            sampler_pid,
        })
    }

    /// Sends a short first message, for which a new socket always has room. Returns whether `file`
    /// went with it.
    pub fn send_first(&self, bytes: &[u8], file: Option<OwnedFd>) -> Result<bool, Broken> {
        let socket = self.descriptor.checked()?;
        if let Some(file) = file {
            let files = [file.as_fd()];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&files));
            if net::sendmsg(
                socket,
                &[IoSlice::new(bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
            .is_ok()
            {
                return Ok(true);
            }
        }
        if self.send(bytes)? == bytes.len() {
            Ok(false)
        } else {
            Err(Broken)
        }
    }

    /// Sends some of the bytes, and returns how many. That is 0 if the sampler is not reading.
    pub fn send(&self, bytes: &[u8]) -> Result<usize, Broken> {
        match net::send(self.descriptor.checked()?, bytes, SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            sent => sent.map_err(|_| Broken),
        }
    }

    /// Receives bytes, and returns how many. That is 0 if the sampler has said nothing.
    pub fn receive(&self, buffer: &mut [u8], should_wait: bool) -> Result<usize, Broken> {
        let flags = if should_wait {
            RecvFlags::empty()
        } else {
            RecvFlags::DONTWAIT
        };
        match net::recv(self.descriptor.checked()?, buffer, flags) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Ok((0, _)) | Err(_) => Err(Broken),
            Ok((length, _)) => Ok(length),
        }
    }

    /// Whether the sampler is stopped by a signal or a debugger, so that waiting for it is
    /// pointless.
    pub fn sampler_is_stopped(&self) -> bool {
        self.sampler_pid
            .and_then(local::Stat::of)
            .is_some_and(|sampler| sampler.is_stopped())
    }

    pub fn close(self) {
        self.descriptor.close();
    }
}
