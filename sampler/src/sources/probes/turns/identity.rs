//! Tells whether two connections lead to the same process.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use local::Stat;
use wire::probe::Hello;

use crate::system::procfs::{self, FileId};

/// What is known of a probe that has said hello.
pub struct Caller {
    /// The pid as the process sees it.
    pub pid: u32,
    /// The pid as the sampler sees it, or 0 if it cannot see the process.
    pub node_pid: u32,
    /// The address at which the probe sleeps, if the sampler called it there.
    pub standby_socket: Option<PathBuf>,
    /// How many times CUPTI has been taken out of the process.
    pub finalizations: u32,
}

impl Caller {
    pub fn new(socket: &UnixStream, node_pid: u32, hello: &Hello) -> Self {
        let address = socket.peer_addr().ok();
        let standby_socket = address.and_then(|address| Some(address.as_pathname()?.to_owned()));
        Caller {
            pid: hello.pid,
            node_pid,
            standby_socket,
            finalizations: hello.finalizations,
        }
    }
}

/// What a process keeps for as long as it lives, and shares with no other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Identity {
    /// The process is in `/proc`. Its start tells it from a later one with its pid.
    Visible { node_pid: u32, start_ticks: u64 },
    /// The process is in another pid namespace, or `/proc` hides it.
    Hidden { standby_socket: PathBuf },
    /// The process had ended before it could be looked at.
    Gone,
}

impl Identity {
    pub fn of(caller: &Caller) -> Self {
        if let Some(process) = Stat::of(caller.node_pid) {
            return Identity::Visible {
                node_pid: caller.node_pid,
                start_ticks: process.start_ticks,
            };
        }
        match caller.standby_socket.clone() {
            Some(standby_socket) => Identity::Hidden { standby_socket },
            None => Identity::Gone,
        }
    }

    /// Whether the process is alive, or `None` if that cannot be seen.
    pub fn is_alive(&self) -> Option<bool> {
        match *self {
            Identity::Visible {
                node_pid,
                start_ticks,
            } => {
                let process =
                    Stat::of(node_pid).filter(|process| process.start_ticks == start_ticks);
                // A process whose main thread alone has ended looks like one that has ended.
                Some(process.is_some_and(|process| {
                    process.runs_a_program() || has_further_threads(node_pid)
                }))
            }
            Identity::Hidden { .. } => None,
            Identity::Gone => Some(false),
        }
    }

    /// The file that the process runs, if that can be seen.
    pub fn program(&self) -> Option<FileId> {
        let Identity::Visible { node_pid, .. } = self else {
            return None;
        };
        let file = std::fs::metadata(format!("/proc/{node_pid}/exe")).ok()?;
        Some(FileId::of(&file))
    }
}

fn has_further_threads(pid: u32) -> bool {
    procfs::entries(Path::new(&format!("/proc/{pid}/task")))
        .nth(1)
        .is_some()
}
