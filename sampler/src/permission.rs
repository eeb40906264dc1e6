//! Root: finding out whether a Jetson wants it for CUPTI, and what changes under `sudo`.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use sensors::Node;

use crate::cli::Options;
use crate::command;
use crate::trial::Trial;

/// What `sudo -E` still drops or replaces.
const LOST_BY_SUDO: [&str; 7] = ["PATH", "HOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "TMPDIR"];

/// Where the `nvidia` driver lists the options that it was loaded with.
pub const DRIVER_PARAMETERS: &str = "proc/driver/nvidia/params";

pub const CONTAINER_REMEDY: &str = "docker run --runtime nvidia --privileged ...";

pub struct Denial {
    /// For the trace, which never holds the environment.
    pub note: String,
    /// For the terminal.
    pub command: String,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Says whether the command must be kept away from CUPTI. Only Jetsons restrict tracing, so only they pay for a trial.
pub fn check(options: &Options) -> Option<Denial> {
    let program = options.command.first().filter(|_| !options.no_cupti)?;
    let node = sensors::identify(&options.sysroot);
    if node.chip.is_none() || is_root() && local::container::kind(&options.sysroot).is_none() {
        return None;
    }
    let trial = Trial::run(options.cupti.as_deref(), Some(program));
    // The program may bring a CUPTI that the trial did not find, and CUDA 13's is the one that crashes.
    let is_unsafe = !SafeUsers::find(&node, &options.sysroot).include(rustix::process::geteuid().as_raw());
    let why = match trial {
        Trial { may_be_denial: true, failure, .. } => failure,
        Trial { cupti: None, failure, gpus, .. } if !gpus.is_empty() && is_unsafe => failure,
        _ => return None,
    };
    let (remedy, command) = match is_root() {
        true => ("a privileged container", CONTAINER_REMEDY.to_owned()),
        false => ("root", with_sudo(std::env::args_os().skip(1))),
    };
    Some(Denial {
        note: format!("kernels are not recorded: tracing them on this Jetson needs {remedy} ({why})"),
        command,
    })
}

/// Tells for a uid whether CUPTI must be kept out of its processes on standby, which no trial has gone before.
pub fn unsafe_users(sysroot: &Path) -> impl Fn(u32) -> bool + use<> {
    let safe_users = SafeUsers::find(&sensors::identify(sysroot), sysroot);
    move |uid| !safe_users.include(uid)
}

/// The users whose programs CUPTI cannot crash for lack of permission. From JetPack 7 on it crashes the others'.
#[derive(Clone, Copy)]
enum SafeUsers {
    All,
    RootAnd(u32),
    Root,
}

impl SafeUsers {
    fn find(node: &Node, sysroot: &Path) -> Self {
        let Some(chip) = node.chip else { return SafeUsers::All };
        if node.jetpack.is_some_and(|jetpack| jetpack < 7) {
            SafeUsers::All
        } else if may_open_profiler(sysroot) {
            SafeUsers::RootAnd(rustix::process::geteuid().as_raw())
        } else if !chip.has_nvgpu && driver_lets_all_profile(sysroot) {
            SafeUsers::All
        } else {
            SafeUsers::Root
        }
    }

    fn include(self, uid: u32) -> bool {
        match self {
            SafeUsers::All => true,
            SafeUsers::RootAnd(other) => uid == 0 || uid == other,
            SafeUsers::Root => uid == 0,
        }
    }
}

/// Whether the `nvidia` driver was loaded with `NVreg_RestrictProfilingToAdminUsers=0`.
fn driver_lets_all_profile(sysroot: &Path) -> bool {
    let parameters = std::fs::read_to_string(sysroot.join(DRIVER_PARAMETERS)).unwrap_or_default();
    parameters.lines().any(|line| line.trim() == "RmProfilingAdminOnly: 0")
}

fn may_open_profiler(sysroot: &Path) -> bool {
    profiler_devices(sysroot).iter().any(|device| may_open(device))
}

/// Whether this user may read and write the device.
pub fn may_open(device: &Path) -> bool {
    rustix::fs::access(device, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// The devices through which the nvgpu driver lets a process profile.
pub fn profiler_devices(sysroot: &Path) -> Vec<PathBuf> {
    let mut devices = Vec::new();
    for gpu in sysroot.join("dev/nvgpu").read_dir().into_iter().flatten().flatten() {
        for device in gpu.path().read_dir().into_iter().flatten().flatten() {
            if device.file_name().as_encoded_bytes().starts_with(b"prof") {
                devices.push(device.path());
            }
        }
    }
    devices
}

/// A line that runs this sampler with these arguments as root, in the present environment.
pub fn with_sudo(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> String {
    let mut line = String::from("sudo -E env");
    // Root may not use a folder that belongs to someone else.
    line.extend(std::env::var_os("GPTUI_DIR").map(|_| " -u GPTUI_DIR"));
    for (name, value) in LOST_BY_SUDO.iter().filter_map(|name| Some((name, std::env::var_os(name)?))) {
        line += &format!(" {name}={}", command::quoted(&[value]));
    }
    let sampler = std::env::current_exe().map_or_else(|_| "sampler".into(), OsString::from);
    let words: Vec<OsString> = [sampler].into_iter().chain(arguments.into_iter().map(Into::into)).collect();
    format!("{line} {}", secrets::hide(&command::quoted(&words)))
}

/// Under `sudo`, makes a file that the sampler writes the caller's. A file system without owners is no obstacle.
pub fn give_to_caller(file: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if is_root() && id("SUDO_UID").is_some() {
        let _ = std::os::unix::fs::fchown(file, id("SUDO_UID"), id("SUDO_GID"));
    }
}
