//! Programs as a shell sees them: finding one, quoting its words, and its exit status.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use rustix::fs::Access;
use rustix::process::{self, Resource, Rlimit};

use super::signals;

/// The exit status for the sampler's own failure, as `env` and `timeout` report theirs.
pub const OWN_FAILURE: u8 = 125;

/// The error for a program that cannot be started.
#[derive(Debug)]
pub struct CannotRun {
    pub program: OsString,
    cause: io::Error,
}

impl CannotRun {
    pub fn new(program: &OsStr, cause: io::Error) -> Self {
        CannotRun {
            program: program.to_owned(),
            cause,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == ErrorKind::NotFound
    }

    /// The exit status with which shells report this error.
    pub fn status(&self) -> u8 {
        if self.is_not_found() { 127 } else { 126 }
    }

    /// The program's name for a message. Secrets are hidden, because `sampler -- TOKEN=x python`
    /// takes the variable for the program.
    pub fn shown_name(&self) -> String {
        secrets::hide(&self.program.to_string_lossy())
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.shown_name();
        if self.is_not_found() {
            write!(
                out,
                "cannot run {program}: not found. Check its name, or give its full path"
            )
        } else {
            write!(
                out,
                "cannot run {program}: {}. Check that it is an executable file",
                self.cause
            )
        }
    }
}

impl std::error::Error for CannotRun {}

/// Fails as `exec` would, so that no earlier trace is moved aside for a mistyped command.
pub fn check_runnable(program: &OsStr) -> Result<(), CannotRun> {
    let folders = if program.as_encoded_bytes().contains(&b'/') {
        vec![PathBuf::new()]
    } else if let Some(path) = std::env::var_os("PATH") {
        std::env::split_paths(&path).collect()
    } else {
        return Ok(());
    };

    let mut cause = ErrorKind::NotFound;
    for folder in folders {
        let path = folder.join(program);
        if path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok() {
            return Ok(());
        }
        if path.exists() {
            cause = ErrorKind::PermissionDenied;
        }
    }
    Err(CannotRun::new(program, cause.into()))
}

/// Writes a command as one line for a shell.
pub fn quote(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// Writes one word, such as a path, for a shell.
pub fn quote_word(word: impl Into<OsString>) -> String {
    quote(&[word.into()])
}

/// Keeps this process from writing a core file when it dies.
pub fn disable_core_file() {
    let _ = process::setrlimit(
        Resource::Core,
        Rlimit {
            current: Some(0),
            maximum: Some(0),
        },
    );
}

/// Ends as a command did, by the same signal if it died of one: a shell stops its loop only if its
/// child was really interrupted.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(0) as u8);
    };
    // The kernel shields a container's first process from its own signals.
    if !process::getpid().is_init() {
        // The core file that matters is the command's.
        disable_core_file();
        signals::take_default_action(signal);
    }
    ExitCode::from(128 + signal as u8)
}
