//! Small processes that run beside the sampler, for jobs that it cannot do itself.
//!
//! A helper is the sampler's own file, run through the dynamic loader under another name. So `pkill
//! sampler`, `killall` and `pidof`, which compare names, command lines and executables, do not take
//! it for the sampler. It has all signals blocked, talks through a socket on its standard input,
//! and ends when that closes.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::net::SendFlags;

use super::signals;

/// The first argument of a helper. The second is its name.
const FLAG: &str = "--helper";

/// A running helper, which is ended when this is dropped.
pub struct Helper {
    process: Child,
    pub socket: UnixStream,
}

impl Helper {
    /// Starts the helper of this name. `configure` adds what it needs beyond the socket.
    pub fn start(
        name: &CStr,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> io::Result<Self> {
        let name = OsStr::from_bytes(name.to_bytes());
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(loader().ok_or(io::ErrorKind::NotFound)?);
        // The file goes by its descriptor, because its path has our name in it.
        command.arg0(name).args(["/proc/self/fd/1", FLAG]).arg(name);
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(File::open("/proc/self/exe")?);
        // SAFETY: between fork and exec the function makes one system call.
        unsafe { command.pre_exec(block_all_signals) };

        let process = signals::while_blocked(|| configure(&mut command).spawn())?;
        Ok(Helper { process, socket })
    }

    pub fn pid(&self) -> i32 {
        self.process.id() as i32
    }

    /// Sends one byte without waiting, and says whether it went.
    pub fn tell(&self, message: u8) -> bool {
        rustix::net::send(
            &self.socket,
            &[message],
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        )
        .is_ok()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // As a container's first process the sampler may have reaped it already, and then its pid
        // is not ours.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

fn block_all_signals() -> io::Result<()> {
    signals::set_blocked(u64::MAX);
    Ok(())
}

/// Returns the socket to the sampler, if this process was started as the helper of this name.
pub fn started_as(name: &CStr) -> Option<UnixStream> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != FLAG || arguments.next()?.as_bytes() != name.to_bytes() {
        return None;
    }
    let _ = rustix::thread::set_name(name);
    let socket = io::stdin().as_fd().try_clone_to_owned().ok()?;
    Some(socket.into())
}

/// The path of the dynamic loader that runs this process.
fn loader() -> Option<&'static OsStr> {
    // SAFETY: all zeros are a valid `Dl_info`, and `dladdr` only looks the address up. The name
    // that it gives belongs to the loader, which is never unloaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(libc::getauxval(libc::AT_BASE) as *const _, &mut info) != 0;
        if !is_found || info.dli_fname.is_null() {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
    }
}
