//! Runs the sampler again as a child that may crash or hang.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal};

/// Starting CUDA and compiling a kernel on a busy Nano takes a few seconds.
const LIMIT: Duration = Duration::from_secs(60);

pub struct Remains {
    pub stdout: Vec<u8>,
    pub stderr: String,
    /// Completes a sentence about the child, unless it exited with 0.
    pub failure: Option<String>,
}

/// For a child that loads CUPTI itself. It goes by the name of the `program` to be recorded, whose installation may
/// hold one.
pub fn in_place_of<'a>(child: &'a mut Command, program: Option<&OsStr>) -> &'a mut Command {
    child.arg0(program.unwrap_or("sampler".as_ref()));
    child.env_remove("CUDA_INJECTION64_PATH").env_remove("NVTX_INJECTION64_PATH")
}

/// Called by the child, whose crash is an answer and not worth a core file.
pub fn leave_no_core() {
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}

pub fn run(arrange: impl FnOnce(&mut Command) -> &mut Command) -> std::io::Result<Remains> {
    let mut command = Command::new(std::env::current_exe()?);
    // A group of its own, so that what it starts ends with it.
    arrange(&mut command).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn()?;
    let (stdout, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
    let deadline = Instant::now() + LIMIT;
    let failure = loop {
        match child.try_wait()? {
            Some(status) if status.success() => break None,
            Some(status) => match status.signal() {
                Some(signal) => break Some(format!("crashed with signal {signal}")),
                None => break Some(format!("failed with {status}")),
            },
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            // It is not waited for: inside a driver, even a killed process can stay.
            None => {
                let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
                break Some(format!("hung for {} s", LIMIT.as_secs()));
            }
        }
    };
    let all = |chunks: mpsc::Receiver<Vec<u8>>| -> Vec<u8> {
        std::iter::from_fn(|| chunks.recv_timeout(Duration::from_secs(2)).ok()).flatten().collect()
    };
    Ok(Remains { stdout: all(stdout), stderr: String::from_utf8_lossy(&all(stderr)).into_owned(), failure })
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<Vec<u8>> {
    const MAX_BYTES: u64 = 16 << 20;
    let (sender, chunks) = mpsc::channel();
    if let Some(mut pipe) = pipe.map(|pipe| pipe.take(MAX_BYTES)) {
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                let _ = sender.send(chunk[..length].to_vec());
            }
        });
    }
    chunks
}
