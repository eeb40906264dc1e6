//! Running as root, and what changes under `sudo`.

use std::ffi::OsString;
use std::fs::File;

use super::program;

/// The variables that `sudo -E` still drops or replaces.
const LOST_BY_SUDO: [&str; 7] = [
    "PATH",
    "HOME",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
    "PYTHONHOME",
    "TMPDIR",
];

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user that the sampler runs as.
pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The user who ran `sudo`, if the sampler was started through it.
pub fn caller_uid() -> Option<u32> {
    id_from_environment("SUDO_UID")
}

fn id_from_environment(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

/// Writes a line for a shell that runs this sampler as root, in the present environment.
pub fn command_line(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> String {
    let mut line = String::from("sudo -E env");
    // Root may not use a folder that belongs to someone else.
    if std::env::var_os("GPTUI_DIR").is_some() {
        line += " -u GPTUI_DIR";
    }
    for name in LOST_BY_SUDO {
        if let Some(value) = std::env::var_os(name) {
            line += &format!(" {name}={}", program::quote_word(value));
        }
    }

    let sampler = std::env::current_exe().map_or_else(|_| "sampler".into(), OsString::from);
    let mut words = vec![sampler];
    words.extend(arguments.into_iter().map(Into::into));
    format!("{line} {}", secrets::hide(&program::quote(&words)))
}

/// Under `sudo`, gives a file that the sampler writes to the user who ran `sudo`. A file system
/// without owners is no obstacle.
pub fn give_to_caller(file: &File) {
    if is_root()
        && let Some(uid) = caller_uid()
    {
        let _ = std::os::unix::fs::fchown(file, Some(uid), id_from_environment("SUDO_GID"));
    }
}
