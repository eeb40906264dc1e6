//! The traced command: starting it, passing signals to it, and ending as it did.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};
use signal_hook::consts::SIGHUP;

use crate::signals::Signal;

#[derive(Debug)]
pub struct CannotRun(OsString, std::io::Error);

impl CannotRun {
    pub fn new(program: &OsStr, error: std::io::Error) -> Self {
        CannotRun(program.to_owned(), error)
    }

    /// As shells report it.
    pub fn status(&self) -> u8 {
        if self.1.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl std::fmt::Display for CannotRun {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let program = self.0.display();
        match self.1.kind() {
            ErrorKind::NotFound => match manual::similar_subcommand::<crate::cli::Cli>(&self.0) {
                Some(meant) => {
                    write!(out, "there is no tool or program named {program}. Did you mean: sampler {meant}")
                }
                None => write!(out, "cannot run {program}: not found. Check its name, or give its full path"),
            },
            _ => write!(out, "cannot run {program}: {}. Check that it is an executable file", self.1),
        }
    }
}

impl std::error::Error for CannotRun {}

/// Fails as `exec` would, so that a mistyped command costs no earlier trace its name.
pub fn check_runnable(program: &OsStr) -> Result<(), CannotRun> {
    let folders = match std::env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => vec![Default::default()],
        Some(path) => std::env::split_paths(&path).collect(),
        None => return Ok(()),
    };
    let is_runnable = |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    let mut trouble = ErrorKind::NotFound;
    for path in folders.iter().map(|folder| folder.join(program)).filter(|path| path.exists()) {
        if is_runnable(&path) {
            return Ok(());
        }
        trouble = ErrorKind::PermissionDenied;
    }
    Err(CannotRun::new(program, trouble.into()))
}

/// The command as one line for a shell.
pub fn quoted(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// The child stays in the sampler's process group and keeps its standard streams, as if the shell had started it.
pub struct Child(Pid);

impl Child {
    pub fn spawn(command: &[OsString], variables: &[(&str, OsString)]) -> Result<Self, CannotRun> {
        let spawned =
            std::process::Command::new(&command[0]).args(&command[1..]).envs(variables.iter().cloned()).spawn();
        spawned.map(|child| Child(Pid::from_child(&child))).map_err(|error| CannotRun::new(&command[0], error))
    }

    /// As a container's first process, the sampler also inherits every orphan, and has to reap those.
    pub fn try_wait(&self) -> Option<ExitStatus> {
        let is_init = process::getpid().is_init();
        loop {
            let reaped = if is_init {
                process::wait(WaitOptions::NOHANG)
            } else {
                process::waitpid(Some(self.0), WaitOptions::NOHANG)
            };
            let (pid, status) = reaped.ok()??;
            if pid == self.0 {
                return Some(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }

    /// Sends the signal on, unless the terminal has sent it to the child as well.
    pub fn forward(&self, signal: Signal) {
        let shares_group = crate::signals::process_group(&self.0.to_string()) == crate::signals::process_group("self");
        // A hang-up goes to the session's leader alone.
        let only_for_us = signal.number == SIGHUP && crate::signals::leads_session();
        if (!signal.is_from_terminal || !shares_group || only_for_us)
            && let Some(signal) = process::Signal::from_named_raw(signal.number)
        {
            let _ = process::kill_process(self.0, signal);
        }
    }
}

/// Dies by the same signal if the command did: a shell stops its loop only if its child was really interrupted.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    // The kernel shields a container's first process from its own signals.
    if !process::getpid().is_init() {
        // The core file that matters is the command's.
        let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    ExitCode::from(128 + signal as u8)
}
