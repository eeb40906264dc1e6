//! Puts one running process on standby.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use inject::{Loader, Process, Program};
use local::attach::{self, ENTRY_POINT, SONAME};
use wire::probe::standby::FOLDER_VARIABLE;

use super::refusal::{self, Refusal};
use super::socket;
use crate::sources::probes::injection::CUDA_VARIABLE;
use crate::sources::probes::process_scan::{has_thread, uses_cuda};
use crate::system::procfs::FileId;
use crate::system::runtime_dir::{self, RuntimeDir};
use crate::system::{in_root, inherited, signals, sudo};

/// How long a probe gets to make its socket.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);
const SOCKET_POLL_PERIOD: Duration = Duration::from_millis(10);

/// What it takes to record a process.
pub enum Plan {
    /// Its probe runs.
    Wake,
    /// It was started on standby, and loads its probe when it starts CUDA.
    Await,
    Attach(Program),
}

impl Plan {
    /// Examines the process, without stopping or changing it.
    pub fn make(process: &Process) -> Result<Self, Refusal> {
        if has_thread(&process.path(""), "gptui-control") {
            return Ok(Plan::Wake);
        }
        if will_load_probe(process) {
            return Ok(Plan::Await);
        }
        // With CAP_SYS_PTRACE alone, the probe could be loaded but never reached.
        if !sudo::is_root() && refusal::is_other_users(process) {
            return Err(inject::Error::Denied.into());
        }
        let program = Program::read(process)?;
        if program.has_function("cuInit") {
            Ok(Plan::Attach(program))
        } else {
            Err(Refusal::NoDriver)
        }
    }

    pub fn carry_out(self, process: &Process, folder: &RuntimeDir) -> Result<(), Refusal> {
        match self {
            Plan::Wake => {}
            Plan::Await => return Ok(()),
            Plan::Attach(program) => load_probe(process, &program, folder)?,
        }
        let began = Instant::now();
        while socket::find(process).is_empty() {
            if began.elapsed() > SOCKET_TIMEOUT || process.has_ended() {
                return Err(Refusal::Unreachable);
            }
            std::thread::sleep(SOCKET_POLL_PERIOD.max(began.elapsed() / 8));
        }
        Ok(())
    }
}

fn will_load_probe(process: &Process) -> bool {
    let environment = environment_of(process);
    let Some(path) = attach::variable(&environment, CUDA_VARIABLE).map(Path::new) else {
        return false;
    };
    runtime_dir::is_our_probe(path)
        && in_root::find(&process.path("root"), path).is_ok()
        && !uses_cuda(&process.path(""))
}

fn load_probe(process: &Process, program: &Program, folder: &RuntimeDir) -> Result<(), Refusal> {
    // Ctrl+Z at the wrong moment would keep the borrowed thread waiting until `fg`.
    signals::set_ignored(libc::SIGTSTP, true);
    let loader = Loader::start(process, program);
    signals::set_ignored(libc::SIGTSTP, inherited::was_ignored(libc::SIGTSTP));
    let loader = loader?;

    // A forked child has its parent's library, and a sampler that was killed may have left one.
    let library = match loader.find(SONAME)? {
        Some(library) => library,
        None if program.has_library("libgptui-probe-") => return Err(Refusal::OlderProbe),
        None => loader.load(&runtime_dir::probe_library())?,
    };
    match loader.call(library, ENTRY_POINT, &settings(process, folder))? {
        attach::STARTED => Ok(()),
        attach::NO_DRIVER => Err(Refusal::NoDriver),
        attach::NO_FOLDER => Err(Refusal::NoFolder),
        _ => Err(Refusal::Unreachable),
    }
}

/// The probe's settings: our standby folder if the process sees that too, and the variables with
/// which the process was started, by which the probe looks for CUPTI.
fn settings(process: &Process, folder: &RuntimeDir) -> Vec<u8> {
    let folder_prefix = format!("{FOLDER_VARIABLE}=");
    let mut settings = Vec::new();
    if is_shared(process, &folder.standby) {
        settings = [
            folder_prefix.as_bytes(),
            folder.standby.as_os_str().as_bytes(),
            b"\0",
        ]
        .concat();
    }
    for entry in environment_of(process).split_inclusive(|&byte| byte == 0) {
        if !entry.starts_with(folder_prefix.as_bytes())
            && settings.len() + entry.len() <= Loader::MAX_ARGUMENT_BYTES
        {
            settings.extend(entry);
        }
    }
    settings
}

/// Whether `path` leads to the same place for the process as for us.
fn is_shared(process: &Process, path: &Path) -> bool {
    let theirs = in_root::find(&process.path("root"), path).and_then(|file| file.metadata());
    theirs.is_ok_and(|theirs| {
        path.metadata()
            .is_ok_and(|ours| FileId::of(&ours) == FileId::of(&theirs))
    })
}

fn environment_of(process: &Process) -> Vec<u8> {
    std::fs::read(process.path("environ")).unwrap_or_default()
}
