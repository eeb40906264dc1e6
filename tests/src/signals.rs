//! Starts programs with the signals that a login would give them.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A command that starts with the default actions for SIGHUP, SIGINT and SIGQUIT.
///
/// `nohup` and a script's `&` ignore these for all descendants, so Ctrl+C would not reach a program
/// under test.
pub fn with_default_signals(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // SAFETY: between fork and exec this calls only `signal`, which is async-signal-safe, and it
    // installs no handler.
    unsafe {
        command.pre_exec(|| {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        });
    }
    command
}
