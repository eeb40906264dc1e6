//! Keeps the terminal's keys from the children of a command that has ended.
//!
//! Without the sampler the shell would have the terminal back by then, and Ctrl+C could not reach
//! them. They share the sampler's process group, so a helper in a group of its own takes the
//! foreground, and passes the keys' signals to the sampler alone.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use libc::{SIGINT, SIGQUIT, SIGTSTP};
use local::Stat;
use rustix::process::{self, Pid};
use rustix::termios;

use crate::system::helper::{self, Helper};
use crate::system::signals::{self, SignalReader};

const NAME: &CStr = c"key-catcher";

/// The sampler's handle on the helper. The sampler's group gets the terminal back when this is
/// dropped.
pub struct KeyCatcher {
    helper: Helper,
    terminal: File,
}

impl KeyCatcher {
    /// Returns `None` unless a shell runs the sampler as a whole job. Others in a script or a
    /// pipeline need the terminal, and there the children would be in the foreground without the
    /// sampler too.
    pub fn start() -> Option<Self> {
        let sampler = Stat::own()?;
        let own_pid = std::process::id() as i32;
        if sampler.group != own_pid
            || sampler.session == own_pid
            || is_pipe(libc::STDOUT_FILENO)
            || is_pipe(libc::STDERR_FILENO)
        {
            return None;
        }

        let terminal = File::open("/dev/tty").ok()?;
        let helper = Helper::start(NAME, |helper| helper.process_group(0)).ok()?;
        let catcher = KeyCatcher { helper, terminal };
        catcher.hold();
        Some(catcher)
    }

    /// Takes the foreground if the sampler's group has it, as it does again after `fg`.
    pub fn hold(&self) {
        if let Some(helper) = Pid::from_raw(self.helper.pid()) {
            self.hand_over(process::getpgrp(), helper);
        }
    }

    fn hand_over(&self, from: Pid, to: Pid) {
        if termios::tcgetpgrp(&self.terminal) == Ok(from) {
            // With SIGTTOU blocked, this is allowed from the background.
            let _ = signals::while_blocked(|| termios::tcsetpgrp(&self.terminal, to));
        }
    }
}

impl Drop for KeyCatcher {
    fn drop(&mut self) {
        if let Some(helper) = Pid::from_raw(self.helper.pid()) {
            self.hand_over(helper, process::getpgrp());
        }
    }
}

fn is_pipe(descriptor: i32) -> bool {
    std::fs::metadata(format!("/proc/self/fd/{descriptor}"))
        .is_ok_and(|stream| stream.file_type().is_fifo())
}

/// Does the helper's work if this process was started as it, and says whether it was.
pub fn run_if_asked() -> bool {
    let Some(socket) = helper::started_as(NAME) else {
        return false;
    };
    // An error means that the sampler has gone.
    let _ = run(&socket);
    true
}

fn run(socket: &UnixStream) -> io::Result<()> {
    let signals = SignalReader::open()?;
    let sampler = process::getppid().ok_or(io::ErrorKind::NotFound)?;
    // The sampler sends nothing, so the socket wakes this process only by closing.
    while !signals.wait_with(socket, None)? {
        while let Some(info) = signals.try_read() {
            let number = info.ssi_signo as i32;
            if [SIGINT, SIGQUIT, SIGTSTP].contains(&number)
                && let Some(signal) = process::Signal::from_named_raw(number)
            {
                process::kill_process(sampler, signal)?;
            }
        }
    }
    Ok(())
}
