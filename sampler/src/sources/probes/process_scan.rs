//! Looks through the node's processes: for standby folders beyond this user's own, and for programs
//! that use CUDA but cannot be recorded.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::ProcessId;
use wire::codes::Level;
use wire::probe::{SOCKET_VARIABLE, standby};

use crate::hub::Hub;
use crate::system::procfs::{self, FileId};
use crate::system::runtime_dir;

const SCAN_PERIOD: Duration = Duration::from_millis(500);

/// The longest time between two checks of a process, which may start CUDA at any time. The time
/// doubles with each check, up to this.
const MAX_CHECK_PERIOD: Duration = Duration::from_secs(300);

/// How many processes the user is warned about.
const MAX_WARNINGS: usize = 16;
const MAX_FOLDERS: usize = 256;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct ProcessScan {
    hub: Arc<Hub>,
    proc_folder: PathBuf,
    processes: HashMap<u32, ScannedProcess>,
    next_scan: Instant,
    warnings: usize,
}

struct ScannedProcess {
    /// The folder in which the process's probe may sleep, by a path that this sampler can reach.
    standby_folder: Option<PathBuf>,
    /// When to check the process again. It is `None` once there is nothing more to find out.
    next_check: Option<Instant>,
    check_period: Duration,
    /// Whether an earlier check found that the process uses CUDA.
    had_cuda: bool,
}

impl ScannedProcess {
    fn new(now: Instant) -> Self {
        ScannedProcess {
            standby_folder: None,
            next_check: Some(now),
            check_period: SCAN_PERIOD,
            had_cuda: false,
        }
    }
}

impl ProcessScan {
    pub fn new(hub: Arc<Hub>, sysroot: &Path) -> Self {
        ProcessScan {
            hub,
            proc_folder: sysroot.join("proc"),
            processes: HashMap::new(),
            next_scan: Instant::now(),
            warnings: 0,
        }
    }

    /// The standby folders that processes name, each once.
    pub fn standby_folders(&self) -> Vec<PathBuf> {
        let paths: BTreeSet<_> = self
            .processes
            .values()
            .filter_map(|process| process.standby_folder.as_ref())
            .collect();
        let mut folders = Vec::new();
        let mut ids = HashSet::new();
        for path in paths {
            if folders.len() < MAX_FOLDERS
                && let Ok(folder) = path.metadata()
                && ids.insert(FileId::of(&folder))
            {
                folders.push(path.clone());
            }
        }
        folders
    }

    /// Scans if it is time to. The processes that are connected already need no checks.
    pub fn run_if_due(&mut self, connected_pids: &HashSet<u32>) {
        let now = Instant::now();
        for pid in connected_pids {
            self.processes
                .entry(*pid)
                .or_insert_with(|| ScannedProcess::new(now))
                .next_check = None;
        }
        if now < self.next_scan {
            return;
        }
        self.next_scan = now + SCAN_PERIOD;

        let mut pids = procfs::pids(&self.proc_folder);
        pids.remove(&std::process::id());
        self.processes.retain(|pid, _| pids.contains(pid));
        for pid in pids {
            // A whole scan takes a while on a large machine, and must not hold up waking or the
            // stop.
            if now.elapsed() > SCAN_PERIOD / 10 {
                self.next_scan = now;
                return;
            }
            let mut process = self
                .processes
                .remove(&pid)
                .unwrap_or_else(|| ScannedProcess::new(now));
            if process.next_check.is_some_and(|time| time <= now) {
                self.check(pid, &mut process);
            }
            self.processes.insert(pid, process);
        }
    }

    fn check(&mut self, pid: u32, process: &mut ScannedProcess) {
        let folder = self.proc_folder.join(pid.to_string());
        // The kernel's own threads, which on an idle machine are most, have no program.
        if folder
            .join("exe")
            .read_link()
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        {
            process.next_check = None;
            return;
        }

        let environment = Environment::of(&folder);
        if matches!(environment, Environment::Standby(_)) {
            runtime_dir::remind_probe(pid);
        }
        process.standby_folder = environment.standby_folder(&folder);
        process.next_check = Some(Instant::now() + process.check_period);
        process.check_period = MAX_CHECK_PERIOD.min(process.check_period * 2);
        if environment == Environment::OtherRuntimeDir
            || self.warnings >= MAX_WARNINGS
            || !uses_cuda(&folder)
        {
            return;
        }

        // A process that may be on standby gets the time for the sampler to reach it.
        let is_first_sight = !process.had_cuda;
        process.had_cuda = true;
        if is_first_sight && process.standby_folder.as_deref().is_some_and(Path::exists) {
            process.next_check = Some(Instant::now() + SCAN_PERIOD);
            return;
        }

        process.next_check = None;
        self.warnings += 1;
        let name = read(&folder.join("comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(&name);
        let text = format!(
            "{} (pid {pid}) uses CUDA, but {}",
            name.trim_end(),
            environment.remedy(pid)
        );
        self.hub
            .note_on(&text, ProcessId::NODE, Level::WARNING, &text);
    }
}

/// What a process's environment says about its probe.
#[derive(PartialEq)]
enum Environment {
    Unreadable,
    /// The process belongs to samplers with another `GPTUI_DIR`.
    OtherRuntimeDir,
    /// There is no sign of a probe.
    Plain,
    /// Another sampler has started the process.
    StartedBySampler,
    /// The probe sleeps in this folder, as the process sees it.
    Standby(PathBuf),
}

impl Environment {
    /// Reads the environment of the process with this folder in `/proc`.
    fn of(process: &Path) -> Self {
        let Some(environment) = read(&process.join("environ")) else {
            return Environment::Unreadable;
        };
        let their_runtime_dir = variable(&environment, runtime_dir::VARIABLE);
        let standby_folder = variable(&environment, standby::FOLDER_VARIABLE);

        let knows_gptui = standby_folder.is_some() || their_runtime_dir.is_some();
        if knows_gptui && their_runtime_dir != runtime_dir::chosen() {
            Environment::OtherRuntimeDir
        } else if let Some(folder) = standby_folder {
            Environment::Standby(folder)
        } else if variable(&environment, SOCKET_VARIABLE).is_some() {
            Environment::StartedBySampler
        } else {
            Environment::Plain
        }
    }

    /// Where the probe of the process with this folder in `/proc` may sleep.
    fn standby_folder(&self, process: &Path) -> Option<PathBuf> {
        match self {
            Environment::Standby(folder) => {
                Some(process.join("root").join(folder.strip_prefix("/").ok()?))
            }
            // A program that sets its title overwrites the environment that can be seen from
            // outside.
            Environment::Plain => runtime_dir::usual_standby_folder(process.metadata().ok()?.uid()),
            Environment::Unreadable
            | Environment::OtherRuntimeDir
            | Environment::StartedBySampler => None,
        }
    }

    /// The end of a sentence that says why a process is not recorded, and what to do about it.
    fn remedy(&self, pid: u32) -> String {
        match self {
            Environment::Unreadable => {
                format!(
                    "is another user's, so its kernels are not recorded. `sudo sampler --pid {pid}` records it"
                )
            }
            Environment::StartedBySampler => {
                "only the sampler that started it can record its kernels".to_owned()
            }
            Environment::Standby(_) => {
                "its probe cannot be reached. Check that the paths in its CUDA_INJECTION64_PATH \
                 and GPTUI_STANDBY exist where it runs, and that it may write to the second"
                    .to_owned()
            }
            Environment::Plain | Environment::OtherRuntimeDir => format!(
                "is not on standby, so its kernels are not recorded. Record it with `sampler --pid \
                 {pid}`, or start it as `sampler standby -- COMMAND`"
            ),
        }
    }
}

/// The value of a variable in the bytes of `/proc/PID/environ`, unless it is empty.
fn variable(environment: &[u8], name: &str) -> Option<PathBuf> {
    local::attach::variable(environment, name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Whether a process has the thread that the driver starts for a context, whose name anyone may
/// read. The driver itself and its other threads say too little, since NVML brings them into
/// programs that only watch the GPU.
pub(super) fn uses_cuda(process: &Path) -> bool {
    has_thread(process, "cuda-EvtHandlr")
}

/// Whether the process with this folder in `/proc` has a thread whose name begins so.
pub(super) fn has_thread(process: &Path, beginning: &str) -> bool {
    let mut names = procfs::entries(&process.join("task"))
        .filter_map(|thread| read(&thread.path().join("comm")));
    names.any(|name| name.starts_with(beginning.as_bytes()))
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .ok()?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}
