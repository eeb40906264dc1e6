//! What this machine lets the sampler do with `ptrace`, and how to get more.

use std::ffi::OsString;
use std::path::Path;

use inject::Status;

use super::{procfs, sudo};

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// The way to record a program where `ptrace` cannot be had.
pub const WITHOUT_PTRACE: &str = "sampler standby -- COMMAND";

const FOR_CONTAINER: &str = "docker run --cap-add SYS_PTRACE ...";

/// Which processes the sampler may attach to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// It has CAP_SYS_PTRACE.
    All,
    OwnUser,
    /// Yama's `ptrace_scope` is 1 or 2, as given, and so asks for that capability.
    BarredByYama(u8),
    /// Yama's `ptrace_scope` is 3, which cannot be lowered.
    Disabled,
    /// The call itself fails, as under the filter of an older container engine.
    Unavailable,
}

impl Reach {
    pub fn find(sysroot: &Path) -> Self {
        let scope = procfs::read_text(&sysroot.join("proc/sys/kernel/yama/ptrace_scope"));
        match scope.trim().parse().unwrap_or(0) {
            3.. => Reach::Disabled,
            _ if !inject::is_ptrace_available() => Reach::Unavailable,
            _ if Status::own().bits("CapEff") & CAP_SYS_PTRACE != 0 => Reach::All,
            0 => Reach::OwnUser,
            scope => Reach::BarredByYama(scope),
        }
    }

    /// Why no process at all can be attached to, if that is so.
    pub fn obstacle(self) -> Option<String> {
        match self {
            Reach::All | Reach::OwnUser => None,
            Reach::BarredByYama(scope) => Some(format!(
                "kernel.yama.ptrace_scope is {scope}, so ptrace needs CAP_SYS_PTRACE"
            )),
            Reach::Disabled => Some(
                "kernel.yama.ptrace_scope is 3, which forbids ptrace until a reboot".to_owned(),
            ),
            Reach::Unavailable => Some("the ptrace call is filtered out here".to_owned()),
        }
    }

    /// The line that reaches further, for a sampler that was to run with these arguments.
    pub fn remedy(self, arguments: Vec<OsString>) -> String {
        let can_gain_capability = Status::own().bits("CapBnd") & CAP_SYS_PTRACE != 0;
        match self {
            Reach::Disabled => WITHOUT_PTRACE.to_owned(),
            _ if !can_gain_capability => FOR_CONTAINER.to_owned(),
            _ if !sudo::is_root() && self != Reach::Unavailable => sudo::command_line(arguments),
            _ => WITHOUT_PTRACE.to_owned(),
        }
    }
}
