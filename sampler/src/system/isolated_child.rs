//! Runs the sampler's own program as a child, for work that may crash or hang.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// How long a child may run. Starting CUDA and compiling a kernel on a busy Nano takes a few
/// seconds.
const RUN_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a pipe may stay open and silent once the child has ended.
const PIPE_TIMEOUT: Duration = Duration::from_secs(2);

const MAX_PIPE_BYTES: u64 = 16 << 20;

/// What a child wrote, and how it ended.
pub struct ChildOutput {
    pub stdout: Vec<u8>,
    pub stderr: String,
    /// The end of a sentence about the child, such as "crashed with signal 11". It is `None` if the
    /// child exited with 0.
    pub failure: Option<String>,
}

/// Prepares a child that loads CUPTI itself. The child goes by the name of the `program` to be
/// recorded, whose installation may hold a CUPTI.
pub fn in_place_of<'a>(child: &'a mut Command, program: Option<&OsStr>) -> &'a mut Command {
    child.arg0(program.unwrap_or("sampler".as_ref()));
    child
        .env_remove("CUDA_INJECTION64_PATH")
        .env_remove("NVTX_INJECTION64_PATH")
}

/// Runs a child to its end. `configure` gives it its arguments.
pub fn run(configure: impl FnOnce(&mut Command) -> &mut Command) -> io::Result<ChildOutput> {
    let mut command = Command::new(std::env::current_exe()?);
    configure(&mut command)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // The child gets a group of its own, so that what it starts ends with it.
    let mut child = command.process_group(0).spawn()?;
    let stdout = read_in_background(child.stdout.take());
    let stderr = read_in_background(child.stderr.take());

    let failure = wait_for(&mut child)?;
    Ok(ChildOutput {
        stdout: join_chunks(&stdout),
        stderr: String::from_utf8_lossy(&join_chunks(&stderr)).into_owned(),
        failure,
    })
}

/// Waits for the child's end, and returns how it failed, if it did.
fn wait_for(child: &mut Child) -> io::Result<Option<String>> {
    let deadline = Instant::now() + RUN_TIMEOUT;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(match status.signal() {
                Some(signal) => Some(format!("crashed with signal {signal}")),
                None if status.success() => None,
                None => Some(format!("failed with {status}")),
            });
        }
        if Instant::now() >= deadline {
            // The child is not waited for: inside a driver, even a killed process can stay.
            let _ = rustix::process::kill_process_group(Pid::from_child(child), Signal::KILL);
            return Ok(Some(format!("hung for {} s", RUN_TIMEOUT.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn read_in_background(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, chunks) = mpsc::channel();
    if let Some(pipe) = pipe {
        std::thread::spawn(move || {
            let mut pipe = pipe.take(MAX_PIPE_BYTES);
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                let _ = sender.send(chunk[..length].to_vec());
            }
        });
    }
    chunks
}

fn join_chunks(chunks: &Receiver<Vec<u8>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Ok(chunk) = chunks.recv_timeout(PIPE_TIMEOUT) {
        bytes.extend(chunk);
    }
    bytes
}
