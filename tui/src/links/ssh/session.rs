//! One run of the user's `ssh`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::script::Target;
use crate::links::pipe::Pipe;
use crate::links::shell;

const LONGEST_LINE: usize = 4096;

pub struct Session {
    ssh: Child,
    output: Pipe,
    /// Read from `output`, and not yet taken.
    unread: Vec<u8>,
    stderr: Arc<Stderr>,
    stderr_reader: JoinHandle<()>,
}

/// What ssh and the node say is shown until the stream begins. After that it would spoil the screen.
struct Stderr {
    is_shown: AtomicBool,
    last_line: Mutex<String>,
}

fn ssh(target: &Target, options: &[&str]) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(options).args(target.port.map(|port| format!("-p{port}"))).args(["--", &target.host]);
    ssh
}

/// A limit of ours must not replace the user's own, or run out while a jump host asks for a password.
fn may_limit_connecting(target: &Target) -> bool {
    let settings = ssh(target, &["-G"]).stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    let is_theirs = |line: &str| {
        let (name, value) = line.split_once(' ').unwrap_or_default();
        ["connecttimeout", "proxyjump", "proxycommand"].contains(&name) && value != "none"
    };
    !String::from_utf8_lossy(&settings).lines().any(is_theirs)
}

/// Ctrl+C and a closed terminal signal ssh along with us, but we still need it to stop what we started on the node.
/// It leaves signals ignored that it finds so, and ends when we do.
#[cfg(unix)]
#[allow(unsafe_code)]
fn outlive_terminal(ssh: &mut Command) {
    let ignore = || {
        for signal in [libc::SIGHUP, libc::SIGINT] {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure calls only `signal`, which is safe there.
    unsafe { std::os::unix::process::CommandExt::pre_exec(ssh, ignore) };
}

#[cfg(not(unix))]
fn outlive_terminal(_: &mut Command) {}

impl Session {
    /// Only a first connection may ask the user anything.
    pub fn start(target: &Target, script: &str, is_first: bool) -> Result<Self> {
        let mut options = vec!["-T", "-oRemoteCommand=none"];
        options.extend(may_limit_connecting(target).then_some("-oConnectTimeout=4"));
        options.extend((!is_first).then_some("-oBatchMode=yes"));
        let mut command = ssh(target, &options);
        command.arg(shell::bootstrap(script)).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        outlive_terminal(&mut command);
        let mut ssh = command.spawn().context("cannot run ssh; install an OpenSSH client")?;
        let (output, messages) = ssh.stdout.take().zip(ssh.stderr.take()).context("ssh has no output")?;
        let stderr = Arc::new(Stderr { is_shown: is_first.into(), last_line: Mutex::default() });
        let shared = stderr.clone();
        let stderr_reader = std::thread::spawn(move || shared.read(BufReader::new(messages)));
        let mut session = Session { ssh, output: Pipe::of(output), unread: Vec::new(), stderr, stderr_reader };
        session.send(script);
        Ok(session)
    }

    /// A write fails only if ssh has ended, which reading finds out.
    pub fn send(&mut self, text: &str) -> bool {
        self.ssh.stdin.as_mut().is_some_and(|input| input.write_all(text.as_bytes()).is_ok())
    }

    /// The script's next line for us, passing over what login files print. `None` if it ends or takes too long.
    pub fn message(&mut self, deadline: Option<Instant>) -> Option<String> {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(message) = line[..end].strip_prefix(b"gptui-link ") {
                    return Some(String::from_utf8_lossy(message).into_owned());
                }
            }
            self.unread.truncate(LONGEST_LINE);
            self.unread.extend(self.output.next()?);
        }
        None
    }

    /// Returns whether the stream has begun.
    pub fn wait_for_stream(&mut self, patience: Duration) -> bool {
        let began = Instant::now();
        while self.unread.is_empty() && began.elapsed() < patience {
            let Some(bytes) = self.output.next() else { return false };
            self.unread = bytes;
        }
        self.stderr.is_shown.store(false, Relaxed);
        true
    }

    /// Empty if nothing came in time, and `None` at the end.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        if self.unread.is_empty() { self.output.next() } else { Some(std::mem::take(&mut self.unread)) }
    }

    /// Ends ssh if it does not end at once. Returns its status, and the last thing that it or the node said.
    pub fn finish(&mut self) -> (Option<i32>, String) {
        let began = Instant::now();
        let is_over =
            |session: &mut Self| session.stderr_reader.is_finished() && !matches!(session.ssh.try_wait(), Ok(None));
        while !is_over(self) && began.elapsed() < Duration::from_millis(500) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.ssh.kill();
        let status = self.ssh.wait().ok().and_then(|status| status.code());
        (status, self.stderr.last_line.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = (self.ssh.kill(), self.ssh.wait());
    }
}

impl Stderr {
    fn read(&self, mut messages: impl BufRead) {
        let mut line = Vec::new();
        while (&mut messages).take(LONGEST_LINE as u64).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let text = String::from_utf8_lossy(std::mem::take(&mut line).trim_ascii_end()).into_owned();
            if self.is_shown.load(Relaxed) {
                let _ = writeln!(std::io::stderr(), "{}", crate::text::inert(&text));
            }
            *self.last_line.lock().unwrap_or_else(PoisonError::into_inner) = text;
        }
    }
}
