//! `--pid`: records the processes that the user has named, and loads the probe into those that
//! lack it.
//!
//! ```text
//! attach: puts a process on standby ─ socket: finds its probe ─ watcher: wakes it
//! ```

mod attach;
mod refusal;
mod socket;
mod watcher;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use inject::Process;

use self::attach::Plan;
use self::refusal::Refusal;
use super::connection::ConnectionSettings;
use super::server::ProbeServer;
use crate::system::runtime_dir::RuntimeDir;

/// The processes that `--pid` names. Without that option there are none.
#[derive(Clone)]
pub struct NamedProcesses(Arc<[Process]>);

impl NamedProcesses {
    /// Puts each of the processes on standby, unless it is. All are examined before any is changed.
    pub fn prepare(pids: &[u32], folder: &RuntimeDir) -> Result<Self> {
        let mut processes = Vec::new();
        let mut plans = Vec::new();
        for &pid in BTreeSet::from_iter(pids) {
            let process = Process::open(pid)
                .map_err(|error| anyhow!("--pid {pid}: {}", Refusal::from(error).explain(None)))?;
            plans.push(Plan::make(&process).map_err(|refusal| failure(&process, &refusal))?);
            processes.push(process);
        }
        for (process, plan) in processes.iter().zip(plans) {
            plan.carry_out(process, folder)
                .map_err(|refusal| failure(process, &refusal))?;
        }
        Ok(NamedProcesses(processes.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether processes were named, and all of them have ended.
    pub fn have_ended(&self) -> bool {
        !self.is_empty() && self.0.iter().all(Process::has_ended)
    }

    /// Starts the thread that wakes their probes.
    pub fn watch(&self, settings: ConnectionSettings) -> std::io::Result<ProbeServer> {
        let processes = self.0.clone();
        ProbeServer::spawn(move |stop| watcher::run_until(stop, &processes, &Arc::new(settings)))
    }
}

fn failure(process: &Process, refusal: &Refusal) -> anyhow::Error {
    let pid = process.pid;
    if process.has_ended() {
        return anyhow!("--pid {pid}: the process has ended");
    }
    let name = process.read_text("comm");
    anyhow!(
        "cannot record {} (pid {pid}): {}",
        name.trim_end(),
        refusal.explain(Some(process))
    )
}
