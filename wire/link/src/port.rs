//! Why a serial port does not open, and who else has it.

use std::io::{Error, ErrorKind};
use std::path::Path;

/// Each byte also takes a start bit and a stop bit.
pub const BITS_A_BYTE: u32 = 10;

pub const DEFAULT_BAUD: u32 = 115_200;

/// Other processes that have the port open, such as `minicom (pid 812)`. Only Linux tells, and only of those
/// that this user may look into.
pub fn holders(port: &Path) -> Vec<String> {
    let (Ok(port), Ok(processes)) = (port.canonicalize(), std::fs::read_dir("/proc")) else { return Vec::new() };
    let holder = |process: std::fs::DirEntry| {
        let pid = process.file_name().to_str()?.parse::<u32>().ok().filter(|&pid| pid != std::process::id())?;
        let mut open = process.path().join("fd").read_dir().ok()?.flatten();
        open.find(|descriptor| descriptor.path().read_link().is_ok_and(|target| target == port))?;
        let name = std::fs::read(process.path().join("comm")).ok()?;
        Some(format!("{} (pid {pid})", String::from_utf8_lossy(&name).trim()))
    };
    processes.flatten().filter_map(holder).take(4).collect()
}

/// The cause and the next step.
pub fn explain(port: &Path, error: &Error) -> String {
    let (name, holders) = (port.display(), holders(port));
    match (error.kind(), owning_group(port)) {
        (ErrorKind::NotFound, _) => {
            format!("there is no {name}. Check the cable; Linux lists USB adapters in /dev/serial/by-id")
        }
        (ErrorKind::PermissionDenied, Some(group)) => format!(
            "{name} belongs to the group {group}, which this user is not in. \
             Run `sudo usermod -aG {group} $USER` and log in again"
        ),
        _ if !holders.is_empty() => in_use(port, &holders),
        _ => format!("cannot open {name}: {error}. Check that it is a serial port, and that no other program has it"),
    }
}

pub fn in_use(port: &Path, holders: &[String]) -> String {
    format!("{} is in use by {}. Close that first", port.display(), holders.join(", "))
}

/// The group through which the port may be read.
#[cfg(unix)]
fn owning_group(port: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let id = port.metadata().ok().filter(|port| port.mode() & 0o040 != 0)?.gid().to_string();
    let groups = std::fs::read_to_string("/etc/group").unwrap_or_default();
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
    Some(line.and_then(|line| line.split(':').next()).unwrap_or(&id).to_owned())
}

#[cfg(not(unix))]
fn owning_group(_: &Path) -> Option<String> {
    None
}
