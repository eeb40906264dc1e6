//! The processes that outlive the command, and whether the recording should wait for them.
//!
//! They are found by the variable that leads their probes to this sampler. Adopting them as a
//! subreaper would be simpler, but then an orphan's parent would not be the one that it has without
//! the sampler.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use local::Stat;

use crate::hub::Hub;
use crate::system::procfs;

/// A process that has started CUDA is waited for until nothing has happened for this long.
const GPU_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The same limit for a process that only makes NVTX calls, and for a script between two programs
/// that use CUDA.
const TRACED_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long it takes to tell whether a process is using the CPU.
pub const CPU_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// A busy process that is younger than this may be on its way to CUDA, as while it imports PyTorch.
const MAX_START_UP: Duration = Duration::from_secs(30);

pub struct Descendants {
    hub: Arc<Hub>,
    /// The entry that a descendant's environment has, as `NAME=VALUE`.
    marker: Vec<u8>,
    /// When the sampler started. No descendant started earlier.
    sampler_start_ticks: u64,
    command_ended: Instant,
    last_scan: Instant,
    /// When a descendant that has started CUDA was last waited for.
    last_gpu_user: Option<Instant>,
    running: BTreeMap<u32, Descendant>,
    unrelated: HashSet<u32>,
}

struct Descendant {
    stat: Stat,
    last_busy: Option<Instant>,
}

impl Descendants {
    /// Finds the descendants of a command that has just ended.
    pub fn find(hub: Arc<Hub>, socket: &OsStr) -> Self {
        let now = Instant::now();
        let mut descendants = Descendants {
            hub,
            marker: [
                wire::probe::SOCKET_VARIABLE.as_bytes(),
                socket.as_encoded_bytes(),
            ]
            .join(&b'='),
            sampler_start_ticks: Stat::own().map_or(0, |sampler| sampler.start_ticks),
            command_ended: now,
            last_scan: now,
            last_gpu_user: None,
            running: BTreeMap::new(),
            unrelated: HashSet::new(),
        };
        descendants.scan();
        descendants
    }

    /// Brings the list up to date.
    pub fn scan(&mut self) {
        let traced = self.traced_pids();
        let pids = procfs::pids(Path::new("/proc"));
        self.unrelated
            .retain(|pid| pids.contains(pid) && !traced.contains(pid));

        let mut before = std::mem::take(&mut self.running);
        for pid in pids {
            if self.unrelated.contains(&pid) {
                continue;
            }
            let Some(stat) = Stat::of(pid).filter(Stat::runs_a_program) else {
                continue;
            };
            let known = before.remove(&pid);
            if known.is_none() && !traced.contains(&pid) && !self.has_marker(pid, &stat) {
                self.unrelated.insert(pid);
                continue;
            }
            let last_busy = match known {
                Some(known) if was_busy(&known.stat, &stat, self.last_scan.elapsed()) => {
                    Some(Instant::now())
                }
                Some(known) => known.last_busy,
                None => None,
            };
            self.running.insert(pid, Descendant { stat, last_busy });
        }
        self.last_scan = Instant::now();
    }

    fn traced_pids(&self) -> HashSet<u32> {
        self.hub
            .lock()
            .live_processes()
            .map(|process| process.node_pid)
            .collect()
    }

    /// Whether a process's environment shows that it descends from the command.
    fn has_marker(&self, pid: u32, stat: &Stat) -> bool {
        if stat.start_ticks < self.sampler_start_ticks {
            return false;
        }
        // In the middle of an `exec` a process has no environment, and a launcher's child is often
        // just there.
        for _ in 0..10 {
            match std::fs::read(format!("/proc/{pid}/environ")) {
                Ok(bytes)
                    if bytes.is_empty() && Stat::of(pid).is_some_and(|now| now.is_running()) =>
                {
                    std::thread::sleep(Duration::from_millis(2));
                }
                // `setproctitle` overwrites the environment, and `env -i` leaves none. Then the
                // process group is the best sign that is left. A script shares its group with other
                // jobs, so there it takes an overwritten one.
                Ok(bytes) if !bytes.contains(&b'=') => {
                    let is_own_group = stat.group == std::process::id() as i32;
                    let is_shared_group =
                        Stat::own().is_some_and(|sampler| sampler.group == stat.group);
                    return is_own_group
                        || (is_shared_group && !bytes.is_empty() && !self.is_another_job(stat));
                }
                Ok(bytes) => {
                    return bytes
                        .split(|&byte| byte == 0)
                        .any(|entry| entry == self.marker);
                }
                Err(_) => return false,
            }
        }
        false
    }

    /// Whether a process in the sampler's group descends from an older one there, such as the
    /// script that started the sampler. What the command left behind does not: it has been adopted
    /// by `init`, or by a process outside the group.
    fn is_another_job(&self, stat: &Stat) -> bool {
        let mut pid = stat.parent;
        while pid > 1
            && let Some(ancestor) = Stat::of(pid)
            && ancestor.group == stat.group
        {
            if ancestor.start_ticks <= self.sampler_start_ticks {
                return true;
            }
            pid = ancestor.parent;
        }
        false
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether any descendant works, or looks as if it is about to. Helpers that only linger do not
    /// count.
    pub fn are_working(&mut self) -> bool {
        let last_busy = self
            .running
            .values()
            .filter_map(|process| process.last_busy)
            .max();
        let mut is_working = false;
        for activity in self
            .hub
            .lock()
            .activities()
            .filter(|activity| self.running.contains_key(&activity.node_pid))
        {
            if !activity.uses_cuda {
                is_working |= is_within(Some(activity.last_event), TRACED_IDLE_TIMEOUT);
            } else if is_within(last_busy.max(Some(activity.last_event)), GPU_IDLE_TIMEOUT) {
                is_working = true;
                self.last_gpu_user = Some(Instant::now());
            }
        }
        let is_between_programs =
            !self.is_empty() && is_within(self.last_gpu_user, TRACED_IDLE_TIMEOUT);
        is_working || is_between_programs || self.is_any_starting()
    }

    fn is_any_starting(&self) -> bool {
        // Without this limit, a helper that keeps starting busy children would be waited for
        // without end.
        if self.last_gpu_user.unwrap_or(self.command_ended).elapsed() >= MAX_START_UP {
            return false;
        }
        let now_ticks = self.sampler_start_ticks + to_ticks(self.hub.clock.origin.elapsed());
        self.running.values().any(|process| {
            let is_young = process.stat.start_ticks + to_ticks(MAX_START_UP) > now_ticks;
            is_young && is_within(process.last_busy, CPU_IDLE_TIMEOUT)
        })
    }

    /// Whether any descendant that is still running has started CUDA.
    pub fn include_cuda_user(&self) -> bool {
        self.hub
            .lock()
            .activities()
            .any(|activity| activity.uses_cuda && self.running.contains_key(&activity.node_pid))
    }

    /// Names the descendants, as in "python (pid 812) and 3 more".
    pub fn names(&self) -> String {
        let traced = self.traced_pids();
        let Some((pid, first)) = self
            .running
            .iter()
            .min_by_key(|(pid, _)| !traced.contains(pid))
        else {
            return String::new();
        };
        match self.running.len() - 1 {
            0 => format!("{} (pid {pid})", first.stat.name),
            others => format!("{} (pid {pid}) and {others} more", first.stat.name),
        }
    }
}

/// Whether a process used a fifth of a CPU between two scans, or wanted to run at both.
fn was_busy(before: &Stat, after: &Stat, elapsed: Duration) -> bool {
    let used_ticks = after.cpu_ticks.saturating_sub(before.cpu_ticks);
    used_ticks >= (to_ticks(elapsed) / 5).max(2) || (before.is_running() && after.is_running())
}

fn is_within(moment: Option<Instant>, limit: Duration) -> bool {
    moment.is_some_and(|moment| moment.elapsed() < limit)
}

fn to_ticks(duration: Duration) -> u64 {
    duration.as_millis() as u64 * Stat::TICKS_PER_SECOND / 1000
}
