//! What a sampler and a probe agree on when the probe is loaded into a running process.
//!
//! The probe's settings are variables, in the form of `/proc/PID/environ`. A process may have the
//! probe of another release, so nothing here may change its meaning.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

/// The name by which the loader knows every copy of the probe, whatever its path. The probe's
/// `build.rs` sets it.
pub const SONAME: &CStr = c"libgptui-probe.so";

/// The probe's function that takes the settings, and returns one of the answers below.
pub const ENTRY_POINT: &CStr = c"gptui_attach";

/// The probe has been started, now or earlier.
pub const STARTED: i32 = 0;
/// The process has not loaded the CUDA driver.
pub const NO_DRIVER: i32 = 1;
/// The process may write to none of the folders for the probe's socket.
pub const NO_FOLDER: i32 = 2;
/// The probe has failed in some other way.
pub const FAILED: i32 = 3;

/// Where the probe listens if the process cannot use the sampler's standby folder. A container
/// with a read-only root still has the first.
pub const SPARE_FOLDERS: [&str; 5] = ["/dev/shm", "/tmp", "/var/tmp", "/run", "/dev"];

/// The value of one of the variables, unless it is missing.
pub fn variable<'a>(variables: &'a [u8], name: &str) -> Option<&'a OsStr> {
    let mut entries = variables.split(|&byte| byte == 0);
    entries
        .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        .map(OsStr::from_bytes)
}
