//! Root: finding out whether a Jetson wants it for CUPTI, and what changes under `sudo`.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use rustix::fs::Access;

use crate::cli::Options;
use crate::command;
use crate::trial::Trial;

/// What `sudo -E` still drops or replaces.
const LOST_BY_SUDO: [&str; 7] = ["PATH", "HOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "TMPDIR"];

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
    let is_unsafe = || node.jetpack.is_none_or(|jetpack| jetpack >= 7) && !may_open_profiler(&options.sysroot);
    let why = match trial {
        Trial { may_be_denial: true, failure, .. } => failure,
        Trial { cupti: None, failure, gpus, .. } if !gpus.is_empty() && !is_root() && is_unsafe() => failure,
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
    let node = sensors::identify(sysroot);
    let can_crash = node.chip.is_some() && node.jetpack.is_none_or(|jetpack| jetpack >= 7);
    let allowed = may_open_profiler(sysroot).then(|| rustix::process::geteuid().as_raw());
    move |uid| can_crash && uid != 0 && Some(uid) != allowed
}

fn may_open_profiler(sysroot: &Path) -> bool {
    let list = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_profiler = |node: &Path| node.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"prof"));
    let mut nodes = list(&sysroot.join("dev/nvgpu")).flat_map(|gpu| list(&gpu).collect::<Vec<_>>());
    nodes.any(|node| is_profiler(&node) && rustix::fs::access(&node, Access::READ_OK | Access::WRITE_OK).is_ok())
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
