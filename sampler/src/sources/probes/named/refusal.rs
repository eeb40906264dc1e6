//! Says why a named process cannot be recorded, and what would work.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use inject::{Error, Process, Status};
use local::attach::SPARE_FOLDERS;

use crate::system::ptrace_policy::{Reach, WITHOUT_PTRACE};
use crate::system::sudo;

pub enum Refusal {
    Injection(Error),
    NoDriver,
    NoFolder,
    /// The process has the library of a release that could not attach, and that is not running.
    OlderProbe,
    /// The process has a probe, whose socket we cannot get at.
    Unreachable,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Refusal::Injection(error)
    }
}

impl Refusal {
    /// The cause and the remedy. There is no `process` if it could not even be opened.
    pub fn explain(&self, process: Option<&Process>) -> String {
        let restart = format!("Start it as `{WITHOUT_PTRACE}`");
        match self {
            Refusal::Injection(error) => explain_injection(error, process, &restart),
            Refusal::NoDriver => {
                "it has not loaded the CUDA driver. Try again once it has, or name the \
                process that uses the GPU: a plain `sampler --duration 2s` lists those"
                    .to_owned()
            }
            Refusal::NoFolder => {
                format!(
                    "it may write to none of {}, and its probe needs a socket there",
                    SPARE_FOLDERS.join(", ")
                )
            }
            Refusal::OlderProbe => {
                format!("it has loaded the probe of an earlier release. {restart}")
            }
            Refusal::Unreachable if !sudo::is_root() && process.is_some_and(is_closed_to_us) => {
                format!(
                    "only root can reach its probe. Run: {}",
                    sudo::command_line(own_arguments())
                )
            }
            Refusal::Unreachable => {
                format!(
                    "its probe has no socket that can be reached, as when its folder is gone. {restart}"
                )
            }
        }
    }
}

fn explain_injection(error: &Error, process: Option<&Process>, restart: &str) -> String {
    let remedy = match (error, process) {
        (Error::Denied, Some(process)) => return explain_denial(process),
        (Error::Gone, Some(_)) => {
            return "it has just started another program. Try again".to_owned();
        }
        (Error::Gone, None) => {
            "In a container, a process has another pid than on its host".to_owned()
        }
        (Error::IsThread(pid), _) => format!("Run: sampler --pid {pid}"),
        (Error::Stopped, Some(process)) => format!("First run: kill -CONT {}", process.pid),
        (Error::Traced(_), _) => "Detach that first".to_owned(),
        (Error::UnknownFilter, _) if !sudo::is_root() => {
            format!(
                "Root can read it. Run: {}",
                sudo::command_line(own_arguments())
            )
        }
        (Error::NoSafeMoment { .. } | Error::Timeout, _) => {
            format!("Try again, or start it as `{WITHOUT_PTRACE}`")
        }
        _ => restart.to_owned(),
    };
    format!("{error}. {remedy}")
}

fn explain_denial(process: &Process) -> String {
    let reach = Reach::find(Path::new("/"));
    let has_more_capabilities =
        process.status().bits("CapPrm") & !Status::own().bits("CapEff") != 0;
    let cause = if let Some(obstacle) = reach.obstacle() {
        obstacle
    } else if is_other_users(process) && (reach != Reach::All || !sudo::is_root()) {
        "it is another user's".to_owned()
    } else if reach != Reach::All && has_more_capabilities {
        "it has capabilities that the sampler lacks".to_owned()
    } else if reach != Reach::All && is_closed_to_us(process) {
        "it is not dumpable, as after a change of its user or group".to_owned()
    } else {
        "a security module such as AppArmor or SELinux forbids it".to_owned()
    };
    format!(
        "ptrace is refused, because {cause}. This works: {}",
        reach.remedy(own_arguments())
    )
}

pub fn is_other_users(process: &Process) -> bool {
    process
        .status()
        .numbers("Uid")
        .iter()
        .any(|&uid| uid != u64::from(sudo::own_uid()))
}

/// Whether the kernel keeps the process's files in `/proc` from us. Those of a process that is not
/// dumpable belong to root, and its links cannot be read.
fn is_closed_to_us(process: &Process) -> bool {
    let is_ours = process
        .path("mem")
        .metadata()
        .is_ok_and(|file| file.uid() == sudo::own_uid());
    !is_ours || process.path("root").read_link().is_err()
}

/// The arguments that the user gave, without the one that `--detach` adds.
fn own_arguments() -> Vec<OsString> {
    std::env::args_os()
        .skip(1)
        .filter(|word| word != "--detached")
        .collect()
}
