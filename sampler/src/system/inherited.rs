//! What the sampler inherited from its caller, so that the command can inherit exactly the same.
//!
//! Rust's start-up ignores SIGPIPE and opens closed standard streams, so the state is read before
//! `main`. The sampler then catches signals, and libraries such as NVML open descriptors that an
//! `exec` would pass on.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::signals::{self, LAST_SIGNAL};

/// How many descriptors are looked at. New ones get the lowest free numbers, and the sampler opens
/// only a few dozen before its command starts.
const CHECKED_DESCRIPTORS: usize = 1024;

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = read;

struct Inherited {
    ignored_signals: u64,
    blocked_signals: u64,
    is_open: [bool; CHECKED_DESCRIPTORS],
    open_file_limit: Rlimit,
}

extern "C" fn read() {
    let ignored = (1..=LAST_SIGNAL).filter(|&signal| signals::is_ignored(signal));
    INHERITED.get_or_init(|| Inherited {
        ignored_signals: ignored.map(signals::bit).sum(),
        blocked_signals: signals::blocked(),
        // SAFETY: this only asks for a descriptor's flags, and fails if it is not open.
        is_open: std::array::from_fn(
            |descriptor| unsafe { libc::fcntl(descriptor as c_int, libc::F_GETFD) } >= 0,
        ),
        open_file_limit: getrlimit(Resource::Nofile),
    });
}

/// Whether the sampler's caller had this signal ignored, as `nohup` has SIGHUP.
pub fn was_ignored(signal: c_int) -> bool {
    INHERITED
        .get()
        .is_some_and(|inherited| inherited.ignored_signals & signals::bit(signal) != 0)
}

/// Lets the sampler open as many files as it may, since each recorded process takes two
/// descriptors. The command still gets the limit that the sampler started with.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
}

/// Has `command` start with the signal settings, limits and descriptors that the sampler started
/// with.
pub fn pass_on(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec the function only reads a static and makes system calls.
    unsafe { command.pre_exec(restore_descriptors) };
    pass_on_signals(command)
}

/// Passes on only the signal settings, for a command that gets standard streams of its own.
pub fn pass_on_signals(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec the function only reads a static and makes system calls.
    unsafe { command.pre_exec(restore_signals) }
}

fn restore_descriptors() -> std::io::Result<()> {
    let Some(inherited) = INHERITED.get() else {
        return Ok(());
    };
    let _ = setrlimit(Resource::Nofile, inherited.open_file_limit);
    for (descriptor, &was_open) in inherited.is_open.iter().enumerate() {
        if !was_open {
            // SAFETY: the flag takes effect only at the `exec`, after which no code of ours uses
            // the descriptor.
            unsafe { libc::fcntl(descriptor as c_int, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

fn restore_signals() -> std::io::Result<()> {
    if let Some(inherited) = INHERITED.get() {
        for signal in 1..=LAST_SIGNAL {
            signals::set_ignored(signal, was_ignored(signal));
        }
        signals::set_blocked(inherited.blocked_signals);
    }
    Ok(())
}
