//! The link to `ssh://`, through the user's own `ssh`. The sampler there runs detached, so it
//! outlives any connection.

mod address;
mod files;
mod script;
mod session;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::connection::{Arrival, Link, ReconnectError};
use super::handle::SourceHandle;
use super::options::LinkOptions;
use address::SshAddress;
use files::Files;
use script::SamplerTask;
use session::{Attempt, Session, SshExit};

/// A sampler sends something at least once a second. ssh itself can take many minutes to notice a
/// dead connection.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

const RECONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// How long the stream's first bytes are waited for, during which the node's messages are still
/// shown.
const STREAM_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a sampler may take to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// The status with which `ssh` says that it failed itself.
const SSH_FAILED: i32 = 255;

/// A link to a sampler or a trace file on another machine.
pub struct Ssh {
    node: Node,
    session: Session,
    last_heard: Instant,
}

impl Ssh {
    pub fn connect(url: &str, options: &LinkOptions, follows_file: bool) -> Result<Self> {
        let address = SshAddress::parse(url)?;
        ensure!(
            address.path.is_none() || options.remote.is_empty(),
            "{url} names a file, so it takes no command; for a folder use --cd"
        );
        let mut node = Node {
            address,
            options: options.clone(),
            follows_file,
            password: None,
            started_sampler: false,
            trace_path: String::new(),
            files: Files::default(),
        };
        let task = if options.remote.is_empty() {
            SamplerTask::Watch
        } else {
            SamplerTask::Run
        };
        let Some(session) = node.open(task, Attempt::First)? else {
            bail!("the sampler on {} has ended", node.address.host);
        };
        Ok(Ssh {
            node,
            session,
            last_heard: Instant::now(),
        })
    }

    /// Stops the node's sampler, and returns whether that worked.
    fn stop_sampler(&mut self) -> bool {
        if self.session.send("stop\n") {
            let began = Instant::now();
            while began.elapsed() < STOP_TIMEOUT && self.session.read().is_some() {}
            if self.session.finish().is_success() {
                return true;
            }
        }
        // The connection was broken, or a signal to our whole group has ended ssh.
        matches!(self.node.open(SamplerTask::Stop, Attempt::Later), Ok(None))
    }
}

impl Link for Ssh {
    fn read(&mut self, _: &SourceHandle) -> Arrival {
        let host = &self.node.address.host;
        let Some(bytes) = self.session.read() else {
            let exit = self.session.finish();
            if exit.is_success() && !self.is_live() {
                return Arrival::End;
            }
            return Arrival::Broken(format!("the connection to {host} dropped"));
        };
        if !bytes.is_empty() {
            self.last_heard = Instant::now();
        } else if self.last_heard.elapsed() > SILENCE_TIMEOUT {
            self.session.finish();
            return Arrival::Broken(format!("{host} has gone silent"));
        }
        Arrival::Bytes(if self.is_live() {
            bytes
        } else {
            self.node.files.extract(&bytes)
        })
    }

    fn reconnect(&mut self) -> Result<(), ReconnectError> {
        match self.node.open(SamplerTask::Attach, Attempt::Later) {
            Ok(Some(session)) => {
                self.session = session;
                self.last_heard = Instant::now();
                Ok(())
            }
            Ok(None) => {
                let host = &self.node.address.host;
                Err(ReconnectError::Permanent(format!(
                    "the sampler on {host} has ended meanwhile"
                )))
            }
            Err(error) => Err(ReconnectError::Temporary(format!("{error:#}"))),
        }
    }

    fn is_live(&self) -> bool {
        self.node.address.path.is_none()
    }

    /// Stops a sampler that was started only to be watched. One with a job is not ours to end.
    fn close(&mut self, recording_has_ended: bool) -> Vec<String> {
        let mut is_running = self.node.started_sampler && !recording_has_ended;
        if is_running && self.node.options.remote.is_empty() {
            is_running = !self.stop_sampler();
        }
        self.node.advice(is_running)
    }
}

/// What is known about the node, which outlasts a connection.
struct Node {
    address: SshAddress,
    options: LinkOptions,
    follows_file: bool,
    /// The password for `sudo`, which is kept for later connections.
    password: Option<String>,
    started_sampler: bool,
    /// Where the node's sampler writes its trace. It is empty if that is not known.
    trace_path: String,
    files: Files,
}

impl Node {
    /// Connects, and answers the script until the stream begins. It gives `None` if the sampler has
    /// ended.
    ///
    /// If the address names a file, that is read and `task` is not used.
    fn open(&mut self, task: SamplerTask, attempt: Attempt) -> Result<Option<Session>> {
        self.files.restart();
        let script = match &self.address.path {
            Some(path) => script::for_file(path, &self.files, self.follows_file, &self.options),
            None => script::for_sampler(task, &self.options),
        };
        let mut session = Session::start(&self.address, &script, attempt)?;
        let host = &self.address.host;
        let deadline = match attempt {
            Attempt::First => None,
            Attempt::Later => Some(Instant::now() + RECONNECT_TIMEOUT),
        };
        while let Some(message) = session.message(deadline) {
            let (word, rest) = message.split_once(' ').unwrap_or((&message, ""));
            match word {
                "failed" => {
                    session.finish();
                    bail!("{host}: {}", rest.replace("HOST", host));
                }
                "password" => {
                    if attempt == Attempt::First {
                        self.password = Some(ask_password(host)?);
                    }
                    session.send(&format!("{}\n", self.password.as_deref().unwrap_or("")));
                }
                "started" => {
                    self.started_sampler = true;
                    self.options.name = Some(rest.to_owned());
                }
                "file" => self.trace_path = rest.to_owned(),
                "gone" => return Ok(None),
                "ready" => {
                    let is_open = session.wait_for_stream(STREAM_TIMEOUT);
                    // A file may have nothing more to send.
                    if is_open || self.address.path.is_some() {
                        return Ok(Some(session));
                    }
                }
                _ => {}
            }
        }
        Err(explain(host, session.finish()))
    }

    /// Lines that tell the user how to get back to the sampler and to its file.
    fn advice(&self, sampler_is_running: bool) -> Vec<String> {
        let url = &self.address.url;
        let sudo = if self.options.sudo { " --sudo" } else { "" };
        let mut lines = Vec::new();
        if sampler_is_running && let Some(name) = &self.options.name {
            lines.push(format!(
                "the sampler was left running. Watch it with `gptui {url} --name {name}{sudo}`, \
                 or end it there with `sampler stop --name {name}`"
            ));
        }
        if !self.trace_path.is_empty() {
            lines.push(format!(
                "the node keeps all of it: gptui {url}{}{sudo}",
                self.trace_path
            ));
        }
        lines
    }
}

/// The error for an `ssh` that ended before the stream began.
fn explain(host: &str, exit: SshExit) -> anyhow::Error {
    let said = exit.last_message;
    match exit.status {
        Some(SSH_FAILED) | None => {
            anyhow!("cannot reach {host} ({said}). Check that `ssh {host}` works")
        }
        Some(_) if said.is_empty() => {
            anyhow!("{host} did not run the sampler. Check that `ssh {host}` gives a shell")
        }
        Some(_) => anyhow!("{host}: {said}"),
    }
}

fn ask_password(host: &str) -> Result<String> {
    ensure!(
        std::io::stderr().is_terminal(),
        "sudo on {host} wants a password, and there is no terminal to ask on"
    );
    rpassword::prompt_password(format!("[sudo] password on {host}: "))
        .context("cannot read the password")
}
