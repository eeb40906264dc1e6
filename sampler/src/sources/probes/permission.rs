//! Finds out whether CUPTI needs root here, as it does on many Jetsons.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::cupti_trial::Trial;
use crate::system::{procfs, sudo};

/// The file in which the `nvidia` driver lists the options that it was loaded with.
pub const DRIVER_PARAMETERS: &str = "proc/driver/nvidia/params";

/// The command that lets a container on a Jetson trace.
pub const CONTAINER_REMEDY: &str = "docker run --runtime nvidia --privileged ...";

/// Why the command must be kept away from CUPTI, and what to do about it.
pub struct Denial {
    /// The warning for the trace, which never holds the environment.
    pub note: String,
    /// The command that would work, which is only for the terminal.
    pub command: String,
}

/// Says whether `program` must be kept away from CUPTI. Only Jetsons restrict tracing, so only they
/// pay for a trial.
pub fn check(program: &OsStr, cupti: Option<&Path>, sysroot: &Path) -> Option<Denial> {
    let is_jetson = sensors::identify(sysroot).chip.is_some();
    if !is_jetson || (sudo::is_root() && local::container::kind(sysroot).is_none()) {
        return None;
    }

    let trial = Trial::run(cupti, Some(program));
    // The program may bring a CUPTI that the trial did not find, and CUDA 13's is the one that
    // crashes.
    let is_untried = trial.cupti.is_none() && !trial.gpus.is_empty();
    let may_crash = is_untried && !SafeUsers::find(sysroot).include(sudo::own_uid());
    if !trial.may_be_denial && !may_crash {
        return None;
    }

    let remedy = if sudo::is_root() {
        "a privileged container"
    } else {
        "root"
    };
    let command = if sudo::is_root() {
        CONTAINER_REMEDY.to_owned()
    } else {
        sudo::command_line(std::env::args_os().skip(1))
    };
    let note = format!(
        "kernels are not recorded: tracing them on this Jetson needs {remedy} ({})",
        trial.failure
    );
    Some(Denial { note, command })
}

/// The users whose programs CUPTI cannot crash for lack of permission. From JetPack 7 on it crashes
/// the others' programs.
#[derive(Clone, Copy)]
pub enum SafeUsers {
    All,
    RootAnd(u32),
    Root,
}

impl SafeUsers {
    pub fn find(sysroot: &Path) -> Self {
        let node = sensors::identify(sysroot);
        let Some(chip) = node.chip else {
            return SafeUsers::All;
        };
        if node.jetpack.is_some_and(|jetpack| jetpack < 7) {
            SafeUsers::All
        } else if may_open_profiler(sysroot) {
            SafeUsers::RootAnd(sudo::own_uid())
        } else if !chip.has_nvgpu && driver_lets_all_profile(sysroot) {
            SafeUsers::All
        } else {
            SafeUsers::Root
        }
    }

    pub fn include(self, uid: u32) -> bool {
        match self {
            SafeUsers::All => true,
            SafeUsers::RootAnd(other) => uid == 0 || uid == other,
            SafeUsers::Root => uid == 0,
        }
    }
}

/// Whether the `nvidia` driver was loaded with `NVreg_RestrictProfilingToAdminUsers=0`.
fn driver_lets_all_profile(sysroot: &Path) -> bool {
    let parameters = procfs::read_text(&sysroot.join(DRIVER_PARAMETERS));
    parameters
        .lines()
        .any(|line| line.trim() == "RmProfilingAdminOnly: 0")
}

fn may_open_profiler(sysroot: &Path) -> bool {
    profiler_devices(sysroot)
        .iter()
        .any(|device| may_open(device))
}

/// Whether this user may read and write the device.
pub fn may_open(device: &Path) -> bool {
    rustix::fs::access(device, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// The devices through which the nvgpu driver lets a process profile.
pub fn profiler_devices(sysroot: &Path) -> Vec<PathBuf> {
    let mut devices = Vec::new();
    for gpu in procfs::entries(&sysroot.join("dev/nvgpu")) {
        for device in procfs::entries(&gpu.path()) {
            if device.file_name().as_encoded_bytes().starts_with(b"prof") {
                devices.push(device.path());
            }
        }
    }
    devices
}
