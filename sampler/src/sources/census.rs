//! Looks through the node's processes: for standby folders beyond our own, and for CUDA that cannot be seen into.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::ProcessId;
use wire::codes::Level;
use wire::probe::{SOCKET_VARIABLE, standby};

use crate::hub::Hub;
use crate::runtime_dir;

const PERIOD: Duration = Duration::from_millis(500);

/// A process may start CUDA at any time. It is looked at again after twice as long each time, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

const MAX_NAMED: usize = 16;
const MAX_FOLDERS: usize = 256;
const FILE_BYTES: u64 = 1 << 20;

pub struct Census {
    hub: Arc<Hub>,
    proc: PathBuf,
    processes: HashMap<u32, Known>,
    due: Instant,
    named: usize,
}

struct Known {
    folder: Option<PathBuf>,
    /// `None` once there is nothing more to find out.
    next_look: Option<Instant>,
    pause: Duration,
    had_cuda: bool,
}

/// What a process's environment says about it.
#[derive(PartialEq)]
enum Setting {
    Unreadable,
    /// It belongs to samplers with another `GPTUI_DIR`.
    Apart,
    Plain,
    Started,
    Standby(PathBuf),
}

impl Census {
    pub fn new(hub: Arc<Hub>, sysroot: &Path) -> Self {
        Census { hub, proc: sysroot.join("proc"), processes: HashMap::new(), due: Instant::now(), named: 0 }
    }

    /// Standby folders that processes name, as this sampler can reach them.
    pub fn folders(&self) -> Vec<PathBuf> {
        let (mut folders, mut identities) = (Vec::new(), HashSet::new());
        for folder in self.processes.values().filter_map(|known| known.folder.as_ref()).collect::<BTreeSet<_>>() {
            if folders.len() < MAX_FOLDERS && folder.metadata().is_ok_and(|it| identities.insert((it.dev(), it.ino())))
            {
                folders.push(folder.clone());
            }
        }
        folders
    }

    pub fn take_if_due(&mut self, reached: &HashSet<u32>) {
        let now = Instant::now();
        for pid in reached {
            self.processes.entry(*pid).or_insert_with(|| Known::new(now)).next_look = None;
        }
        if now < self.due {
            return;
        }
        self.due = now + PERIOD;
        let entries = self.proc.read_dir().into_iter().flatten().flatten();
        let mut pids: HashSet<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        pids.remove(&std::process::id());
        self.processes.retain(|pid, _| pids.contains(pid));
        // A look at everything takes a while on a large machine, and must not hold up calls or the stop.
        for pid in pids {
            if now.elapsed() > PERIOD / 10 {
                self.due = now;
                return;
            }
            let mut known = self.processes.remove(&pid).unwrap_or_else(|| Known::new(now));
            if known.next_look.is_some_and(|time| time <= now) {
                self.look_at(pid, &mut known);
            }
            self.processes.insert(pid, known);
        }
    }

    fn look_at(&mut self, pid: u32, known: &mut Known) {
        let process = self.proc.join(pid.to_string());
        // The kernel's own threads, which on an idle machine are most, have no program.
        if process.join("exe").read_link().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            known.next_look = None;
            return;
        }
        let setting = Setting::of(&process);
        if matches!(setting, Setting::Standby(_)) {
            runtime_dir::remind_probe(pid);
        }
        known.folder = match &setting {
            Setting::Standby(folder) => folder.strip_prefix("/").ok().map(|folder| process.join("root").join(folder)),
            // A program that sets its title overwrites the environment that can be seen from outside.
            Setting::Plain => process.metadata().ok().and_then(|it| runtime_dir::usual_standby_folder(it.uid())),
            _ => None,
        };
        known.next_look = Some(Instant::now() + known.pause);
        known.pause = LONGEST_PAUSE.min(known.pause * 2);
        if setting == Setting::Apart || self.named >= MAX_NAMED || !uses_cuda(&process) {
            return;
        }
        // One that may be on standby gets the time for a call to reach it.
        if !std::mem::replace(&mut known.had_cuda, true) && (known.folder.as_ref()).is_some_and(|it| it.exists()) {
            known.next_look = Some(Instant::now() + PERIOD);
            return;
        }
        (known.next_look, self.named) = (None, self.named + 1);
        let name = String::from_utf8_lossy(&read(&process.join("comm")).unwrap_or_default()).trim_end().to_owned();
        let text = format!("{name} (pid {pid}) uses CUDA, but {}", setting.remedy());
        self.hub.note_on(&text, ProcessId::NODE, Level::WARNING, &text);
    }
}

impl Known {
    fn new(now: Instant) -> Self {
        Known { folder: None, next_look: Some(now), pause: PERIOD, had_cuda: false }
    }
}

impl Setting {
    fn of(process: &Path) -> Self {
        let Some(environment) = read(&process.join("environ")) else { return Setting::Unreadable };
        let variable = |name: &str| {
            let mut entries = environment.split(|&byte| byte == 0);
            let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            value.filter(|value| !value.is_empty()).map(|value| PathBuf::from(OsStr::from_bytes(value)))
        };
        let (theirs, ours) = (variable(runtime_dir::VARIABLE), runtime_dir::chosen());
        match variable(standby::FOLDER_VARIABLE) {
            Some(_) if theirs != ours => Setting::Apart,
            _ if theirs.is_some() && theirs != ours => Setting::Apart,
            Some(folder) => Setting::Standby(folder),
            None if variable(SOCKET_VARIABLE).is_some() => Setting::Started,
            None => Setting::Plain,
        }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Setting::Unreadable => {
                "is another user's, so its kernels are not recorded. If it is on standby, `sudo sampler` records it"
            }
            Setting::Started => "only the sampler that started it can record its kernels",
            Setting::Standby(_) => {
                "its probe cannot be reached. Check that the paths in its CUDA_INJECTION64_PATH and GPTUI_STANDBY \
                 exist where it runs, and that it may write to the second"
            }
            Setting::Plain | Setting::Apart => {
                "is not on standby, so its kernels are not recorded. Restart it as `sampler standby -- COMMAND`, \
                 or with the settings from `sampler env`"
            }
        }
    }
}

/// The driver starts this thread for a context, and anyone may read its name. The driver itself and its other
/// threads say too little, since NVML brings them into programs that only watch the GPU.
fn uses_cuda(process: &Path) -> bool {
    let threads = process.join("task").read_dir().into_iter().flatten().flatten();
    let mut names = threads.filter_map(|thread| read(&thread.path().join("comm")));
    names.any(|name| name.starts_with(b"cuda-EvtHandlr"))
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES).read_to_end(&mut bytes)).ok().map(|_| bytes)
}
