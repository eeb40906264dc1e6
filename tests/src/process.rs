//! Programs that run in the background, and what they leave when they end.

use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::{wait_for, wait_until};

/// How long a program that is dropped has to pass SIGTERM on to its own command.
const TERMINATION_TIMEOUT: Duration = Duration::from_millis(100);

/// The status and the output of a program that has ended.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs the command to its end.
    pub fn of(command: &mut Command) -> Self {
        command.output().expect("the program starts").into()
    }

    /// Runs the command to its end, and expects it to succeed.
    #[track_caller]
    pub fn successfully(command: &mut Command) -> Self {
        let finished = Finished::of(command);
        assert!(
            finished.status.success(),
            "{command:?} ended with {}: {}",
            finished.status,
            finished.stderr
        );
        finished
    }

    /// The standard output, read as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Finished {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

/// A program in the background. Dropping it ends the program, so that none outlives its test.
pub struct Running {
    child: Child,
    /// What has been read from the two pipes so far.
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Running {
    /// Starts the command with no input, and with pipes for its output.
    pub fn start(command: &mut Command) -> Self {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Running {
            child: command.spawn().expect("the program starts"),
            stdout: Vec::new(),
            stderr: Vec::new(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    pub fn has_ended(&mut self) -> bool {
        self.status().is_some()
    }

    /// The status, once there is one. Asking empties the pipes, so that a program which says much
    /// is not held up.
    fn status(&mut self) -> Option<ExitStatus> {
        self.read_available();
        self.child.try_wait().expect("a child")
    }

    fn read_available(&mut self) {
        read_available(
            self.child.stdout.as_mut().expect("a pipe"),
            &mut self.stdout,
        );
        read_available(
            self.child.stderr.as_mut().expect("a pipe"),
            &mut self.stderr,
        );
    }

    /// The standard error so far.
    pub fn said(&mut self) -> String {
        self.read_available();
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    /// Waits until the standard error has `text`, and returns all of it so far.
    #[track_caller]
    pub fn until_said(&mut self, text: &str) -> String {
        wait_until(text, || self.has_ended() || self.said().contains(text));
        let said = self.said();
        assert!(
            said.contains(text),
            "it ended without saying {text:?}: {said}"
        );
        said
    }

    /// Waits for a sampler with `--listen` to say its address.
    #[track_caller]
    pub fn listening_address(&mut self) -> String {
        let said = self.until_said("; watch with");
        let (_, rest) = said.split_once("listening on ").expect("an address");
        rest.split(';').next().unwrap_or_default().to_owned()
    }

    /// Waits for the end of the program itself. Its descendants may run on.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a program's end", || self.status())
    }

    /// Waits for the program, and for the descendants that still hold its pipes.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = self.wait();
        let mut stdout = std::mem::take(&mut self.stdout);
        let mut stderr = std::mem::take(&mut self.stderr);
        self.child
            .stdout
            .as_mut()
            .expect("a pipe")
            .read_to_end(&mut stdout)
            .expect("the pipe can be read");
        self.child
            .stderr
            .as_mut()
            .expect("a pipe")
            .read_to_end(&mut stderr)
            .expect("the pipe can be read");
        Output {
            status,
            stdout,
            stderr,
        }
        .into()
    }

    /// Like [`finish`](Self::finish), but expects success, and returns the standard error.
    #[track_caller]
    pub fn succeed(self) -> String {
        let finished = self.finish();
        assert!(
            finished.status.success(),
            "{}: {}",
            finished.status,
            finished.stderr
        );
        finished.stderr
    }

    /// Sends SIGTERM, and then does as [`succeed`](Self::succeed).
    #[track_caller]
    pub fn terminate(self) -> String {
        self.signal(Signal::TERM);
        self.succeed()
    }

    /// Ends the program with SIGKILL.
    pub fn kill(mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.has_ended() {
            return;
        }
        self.signal(Signal::TERM);
        let began = Instant::now();
        while !self.has_ended() && began.elapsed() < TERMINATION_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads what is in the pipe now, without waiting for more.
fn read_available(pipe: &mut (impl Read + AsFd), bytes: &mut Vec<u8>) {
    let available = rustix::io::ioctl_fionread(&*pipe).expect("a pipe");
    pipe.take(available)
        .read_to_end(bytes)
        .expect("the pipe can be read");
}

pub fn send_signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).expect("a pid"), signal)
        .expect("the process exists");
}

pub fn send_signal_to_group(group: u32, signal: Signal) {
    let group = Pid::from_raw(group as i32).expect("a pid");
    rustix::process::kill_process_group(group, signal).expect("the group exists");
}

/// The pids of the children that a process's main thread has started or adopted.
pub fn children_of(pid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    listed
        .expect("the process exists")
        .split_whitespace()
        .map(|child| child.parse().expect("a pid"))
        .collect()
}
