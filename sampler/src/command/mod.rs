//! The traced command: starting it, passing signals to it, and ending as it did.

mod child;
pub mod descendants;
pub mod foreground;
pub mod inherited;
pub mod witness;

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{self, Resource, Rlimit};

pub use child::{Change, Child, is_in_foreground};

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
        // `sampler -- TOKEN=x python` takes the variable for the program.
        let program = secrets::hide(&self.0.to_string_lossy());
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

/// Dies by the same signal if the command did: a shell stops its loop only if its child was really interrupted.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    // The kernel shields a container's first process from its own signals.
    if !process::getpid().is_init() {
        // The core file that matters is the command's.
        let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        crate::signals::take_default_action(signal);
    }
    ExitCode::from(128 + signal as u8)
}
