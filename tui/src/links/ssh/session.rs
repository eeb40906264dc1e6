//! One run of the user's `ssh`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::address::SshAddress;
use crate::links::pipe::Pipe;
use crate::links::shell;

const MAX_LINE_BYTES: usize = 4096;

/// How long `ssh` gets to end by itself.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// Whether a connection is the first to its node. Only the first may ask the user anything, or
/// print.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    First,
    Later,
}

/// How `ssh` ended.
pub struct SshExit {
    /// The exit status, or `None` if a signal ended it.
    pub status: Option<i32>,
    /// The last line that `ssh` or the node wrote to stderr.
    pub last_message: String,
}

impl SshExit {
    pub fn is_success(&self) -> bool {
        self.status == Some(0)
    }
}

/// A running `ssh`, which is ended when this is dropped.
pub struct Session {
    ssh: Child,
    output: Pipe,
    /// Bytes that were read from `output`, and not yet taken.
    unread: Vec<u8>,
    stderr: Arc<Stderr>,
    stderr_reader: JoinHandle<()>,
}

impl Session {
    /// Starts `ssh`, and has it run a script on the node.
    pub fn start(address: &SshAddress, script: &str, attempt: Attempt) -> Result<Self> {
        let mut options = vec!["-T", "-oRemoteCommand=none"];
        if may_limit_connecting(address) {
            options.push("-oConnectTimeout=4");
        }
        if attempt == Attempt::Later {
            options.push("-oBatchMode=yes");
        }
        let mut command = ssh_command(address, &options);
        command
            .arg(shell::bootstrap(script))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        outlive_terminal(&mut command);
        let mut ssh = command
            .spawn()
            .context("cannot run ssh; install an OpenSSH client")?;
        let output = ssh.stdout.take().context("ssh has no output")?;
        let messages = ssh.stderr.take().context("ssh has no output")?;
        let stderr = Arc::new(Stderr {
            is_shown: AtomicBool::new(attempt == Attempt::First),
            last_line: Mutex::default(),
        });
        let shared = stderr.clone();
        let stderr_reader = std::thread::spawn(move || shared.read(BufReader::new(messages)));
        let mut session = Session {
            ssh,
            output: Pipe::of(output),
            unread: Vec::new(),
            stderr,
            stderr_reader,
        };
        session.send(script);
        Ok(session)
    }

    /// Writes to the node, and returns whether that worked. It fails only if ssh has ended, which
    /// reading finds out.
    pub fn send(&mut self, text: &str) -> bool {
        self.ssh
            .stdin
            .as_mut()
            .is_some_and(|input| input.write_all(text.as_bytes()).is_ok())
    }

    /// The script's next line for us, passing over what login files print. It is `None` if the
    /// script ends, or at the deadline.
    pub fn message(&mut self, deadline: Option<Instant>) -> Option<String> {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(message) = line[..end].strip_prefix(b"gptui-link ") {
                    return Some(String::from_utf8_lossy(message).into_owned());
                }
            }
            self.unread.truncate(MAX_LINE_BYTES);
            self.unread.extend(self.output.next()?);
        }
        None
    }

    /// Waits for the stream's first bytes, and then stops showing stderr. It returns false if ssh
    /// ends first.
    pub fn wait_for_stream(&mut self, timeout: Duration) -> bool {
        let began = Instant::now();
        while self.unread.is_empty() && began.elapsed() < timeout {
            let Some(bytes) = self.output.next() else {
                return false;
            };
            self.unread = bytes;
        }
        self.stderr.is_shown.store(false, Relaxed);
        true
    }

    /// The next bytes from the node, which are none if nothing came in time. It gives `None` at
    /// their end.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        if self.unread.is_empty() {
            self.output.next()
        } else {
            Some(std::mem::take(&mut self.unread))
        }
    }

    /// Ends ssh, unless it ends by itself at once.
    pub fn finish(&mut self) -> SshExit {
        let began = Instant::now();
        while !self.has_ended() && began.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.ssh.kill();
        let status = self.ssh.wait().ok().and_then(|status| status.code());
        let last_message = self
            .stderr
            .last_line
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        SshExit {
            status,
            last_message,
        }
    }

    fn has_ended(&mut self) -> bool {
        self.stderr_reader.is_finished() && !matches!(self.ssh.try_wait(), Ok(None))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.ssh.kill();
        let _ = self.ssh.wait();
    }
}

/// What ssh and the node say. It is shown until the stream begins, after which it would spoil the
/// screen.
struct Stderr {
    is_shown: AtomicBool,
    last_line: Mutex<String>,
}

impl Stderr {
    fn read(&self, mut messages: impl BufRead) {
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut messages)
                .take(MAX_LINE_BYTES as u64)
                .read_until(b'\n', &mut line)
            else {
                return;
            };
            let text = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
            if self.is_shown.load(Relaxed) {
                let _ = writeln!(std::io::stderr(), "{}", printable::inert(&text));
            }
            *self
                .last_line
                .lock()
                .unwrap_or_else(PoisonError::into_inner) = text;
        }
    }
}

fn ssh_command(address: &SshAddress, options: &[&str]) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(options);
    if let Some(port) = address.port {
        ssh.arg(format!("-p{port}"));
    }
    ssh.args(["--", &address.host]);
    ssh
}

/// Whether we may put a time limit on connecting. It must not replace the user's own, or run out
/// while a jump host asks for a password.
fn may_limit_connecting(address: &SshAddress) -> bool {
    let Ok(settings) = ssh_command(address, &["-G"]).stdin(Stdio::null()).output() else {
        return true;
    };
    !String::from_utf8_lossy(&settings.stdout)
        .lines()
        .any(sets_timeout_or_proxy)
}

fn sets_timeout_or_proxy(setting: &str) -> bool {
    let (name, value) = setting.split_once(' ').unwrap_or_default();
    ["connecttimeout", "proxyjump", "proxycommand"].contains(&name) && value != "none"
}

/// Has `ssh` ignore Ctrl+C and a closed terminal. Both signal it along with us, but we still need
/// it to stop what we started on the node. It leaves signals ignored that it finds so, and ends
/// when we do.
#[cfg(unix)]
#[allow(unsafe_code)]
fn outlive_terminal(ssh: &mut Command) {
    fn ignore_terminal_signals() -> std::io::Result<()> {
        for signal in [libc::SIGHUP, libc::SIGINT] {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    }
    // SAFETY: between fork and exec the function calls only `signal`, which is safe there.
    unsafe { std::os::unix::process::CommandExt::pre_exec(ssh, ignore_terminal_signals) };
}

#[cfg(not(unix))]
fn outlive_terminal(_: &mut Command) {}
