//! Why a serial port does not open, and who else has it.

use std::io::{Error, ErrorKind};
use std::path::Path;

/// The bits that a byte takes on a serial line, with its start bit and stop bit.
pub const BITS_A_BYTE: u32 = 10;

pub const DEFAULT_BAUD: u32 = 115_200;

const MAX_HOLDERS: usize = 4;

/// Names other processes that have the port open, such as `minicom (pid 812)`. Only Linux tells,
/// and only of the processes that this user may look into.
pub fn holders(port: &Path) -> Vec<String> {
    let Ok(port) = port.canonicalize() else {
        return Vec::new();
    };
    let Ok(processes) = std::fs::read_dir("/proc") else {
        return Vec::new();
    };
    let holders = processes
        .flatten()
        .filter_map(|process| name_if_holder(&process.path(), &port));
    holders.take(MAX_HOLDERS).collect()
}

/// Names the process of this folder in `/proc`, if it is another one and has the port open.
fn name_if_holder(process: &Path, port: &Path) -> Option<String> {
    let pid: u32 = process.file_name()?.to_str()?.parse().ok()?;
    if pid == std::process::id() {
        return None;
    }
    let mut descriptors = process.join("fd").read_dir().ok()?.flatten();
    if !descriptors.any(|descriptor| {
        descriptor
            .path()
            .read_link()
            .is_ok_and(|target| target == port)
    }) {
        return None;
    }
    let name = std::fs::read(process.join("comm")).ok()?;
    Some(format!(
        "{} (pid {pid})",
        String::from_utf8_lossy(&name).trim()
    ))
}

/// Says why the port did not open, and what to do about it.
pub fn explain(port: &Path, error: &Error) -> String {
    let name = port.display();
    let holders = holders(port);
    match (error.kind(), owning_group(port)) {
        (ErrorKind::NotFound, _) => {
            format!(
                "there is no {name}. Check the cable; Linux lists USB adapters in /dev/serial/by-id"
            )
        }
        (ErrorKind::PermissionDenied, Some(group)) => format!(
            "{name} belongs to the group {group}, which this user is not in. \
             Run `sudo usermod -aG {group} $USER` and log in again"
        ),
        _ if !holders.is_empty() => in_use(port, &holders),
        _ => format!(
            "cannot open {name}: {error}. Check that it is a serial port, \
             and that no other program has it"
        ),
    }
}

/// Says that these [`holders`] have the port open.
pub fn in_use(port: &Path, holders: &[String]) -> String {
    format!(
        "{} is in use by {}. Close that first",
        port.display(),
        holders.join(", ")
    )
}

/// The group through which the port may be read.
#[cfg(unix)]
fn owning_group(port: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    const GROUP_MAY_READ: u32 = 0o040;

    let metadata = port.metadata().ok()?;
    if metadata.mode() & GROUP_MAY_READ == 0 {
        return None;
    }
    let id = metadata.gid().to_string();
    let groups = std::fs::read_to_string("/etc/group").unwrap_or_default();
    let line = groups
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&id));
    Some(
        line.and_then(|line| line.split(':').next())
            .unwrap_or(&id)
            .to_owned(),
    )
}

#[cfg(not(unix))]
fn owning_group(_: &Path) -> Option<String> {
    None
}
