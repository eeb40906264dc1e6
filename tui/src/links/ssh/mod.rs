//! `ssh://`: through the user's own `ssh`. The sampler there runs detached, so it outlives any connection.

mod files;
mod script;
mod session;

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use crossterm::terminal;

use super::{Arrival, Link, LinkOptions, Setback, SourceHandle};
use files::Files;
use script::{Target, Task};
use session::Session;

/// A sampler sends something at least once a second. ssh itself can take many minutes to notice a dead connection.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

const RECONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Ssh {
    node: Node,
    session: Session,
    heard: Instant,
}

/// What outlasts a connection.
struct Node {
    target: Target,
    options: LinkOptions,
    follows_file: bool,
    password: Option<String>,
    /// Whether we started the sampler, and where it writes.
    is_ours: bool,
    file: String,
    files: Files,
}

impl Ssh {
    pub fn connect(url: &str, options: &LinkOptions, follows_file: bool) -> Result<Self> {
        let (target, options) = (Target::parse(url)?, options.clone());
        ensure!(
            target.path.is_none() || options.remote.is_empty(),
            "{url} names a file, so it takes no command; for a folder use --cd"
        );
        let mut node = Node {
            target,
            options,
            follows_file,
            password: None,
            is_ours: false,
            file: String::new(),
            files: Files::default(),
        };
        let task = if node.options.remote.is_empty() { Task::Watch } else { Task::Run };
        let session = node.open(task, true)?.ok_or_else(|| anyhow!("the sampler on {} has ended", node.target.host))?;
        Ok(Ssh { node, session, heard: Instant::now() })
    }
}

impl Node {
    /// `None` if the sampler has ended.
    fn open(&mut self, task: Task<'_>, is_first: bool) -> Result<Option<Session>> {
        self.files.restart();
        let read = Task::Read { files: &self.files, follow: self.follows_file };
        let script = script::script(if self.target.path.is_some() { read } else { task }, &self.target, &self.options);
        let (mut session, host) = (Session::start(&self.target, &script, is_first)?, self.target.host.clone());
        let deadline = (!is_first).then(|| Instant::now() + RECONNECT_TIMEOUT);
        while let Some(message) = session.message(deadline) {
            match message.split_once(' ').unwrap_or((&message, "")) {
                ("failed", why) => {
                    session.finish();
                    bail!("{host}: {}", why.replace("HOST", &host));
                }
                ("password", _) => {
                    if is_first {
                        self.password = Some(ask_password(&host)?);
                    }
                    session.send(&format!("{}\n", self.password.as_deref().unwrap_or("")));
                }
                ("started", name) => (self.is_ours, self.options.name) = (true, Some(name.to_owned())),
                ("file", path) => self.file = path.to_owned(),
                ("gone", _) => return Ok(None),
                ("ready", _) if session.wait_for_stream(STOP_TIMEOUT) || self.target.path.is_some() => {
                    return Ok(Some(session));
                }
                _ => {}
            }
        }
        match session.finish() {
            (Some(255) | None, said) => bail!("cannot reach {host} ({said}). Check that `ssh {host}` works"),
            (_, said) if said.is_empty() => {
                bail!("{host} did not run the sampler. Check that `ssh {host}` gives a shell")
            }
            (_, said) => bail!("{host}: {said}"),
        }
    }

    fn how_to_open_file(&self) -> Option<String> {
        let sudo = if self.options.sudo { " --sudo" } else { "" };
        (!self.file.is_empty())
            .then(|| format!("the node keeps all of it: gptui {}{}{sudo}", self.target.url, self.file))
    }
}

impl Ssh {
    /// Says whether it worked.
    fn stop_sampler(&mut self) -> bool {
        if self.session.send("stop\n") {
            let began = Instant::now();
            while began.elapsed() < STOP_TIMEOUT && self.session.read().is_some() {}
            if self.session.finish().0 == Some(0) {
                return true;
            }
        }
        // The connection was broken, or a signal to our whole group has ended ssh.
        matches!(self.node.open(Task::Stop, false), Ok(None))
    }
}

impl Link for Ssh {
    fn read(&mut self, _: &SourceHandle) -> Arrival {
        match self.session.read() {
            Some(bytes) if bytes.is_empty() && self.heard.elapsed() > SILENCE_TIMEOUT => {
                self.session.finish();
                Arrival::Broken(format!("{} has gone silent", self.node.target.host))
            }
            Some(bytes) => {
                if !bytes.is_empty() {
                    self.heard = Instant::now();
                }
                Arrival::Bytes(if self.is_live() { bytes } else { self.node.files.unwrap(&bytes) })
            }
            None if self.session.finish().0 == Some(0) && self.node.target.path.is_some() => Arrival::Over,
            None => Arrival::Broken(format!("the connection to {} dropped", self.node.target.host)),
        }
    }

    fn reconnect(&mut self) -> Result<(), Setback> {
        let session = self.node.open(Task::Attach, false).map_err(|error| Setback::ForNow(format!("{error:#}")))?;
        let ended = || Setback::ForGood(format!("the sampler on {} has ended meanwhile", self.node.target.host));
        (self.session, self.heard) = (session.ok_or_else(ended)?, Instant::now());
        Ok(())
    }

    fn is_live(&self) -> bool {
        self.node.target.path.is_none()
    }

    /// A sampler that was started only to be watched is stopped. One with a job is not ours to end.
    fn leave(&mut self, has_ended: bool) -> Vec<String> {
        let mut is_running = self.node.is_ours && !has_ended;
        if is_running && self.node.options.remote.is_empty() {
            is_running = !self.stop_sampler();
        }
        let node = &self.node;
        let advice = node.options.name.as_ref().filter(|_| is_running).map(|name| {
            let (url, sudo) = (&node.target.url, if node.options.sudo { " --sudo" } else { "" });
            format!("the sampler was left running. Watch it with `gptui {url} --name {name}{sudo}`, or end it there with `sampler stop --name {name}`")
        });
        advice.into_iter().chain(node.how_to_open_file()).collect()
    }
}

fn ask_password(host: &str) -> Result<String> {
    ensure!(std::io::stderr().is_terminal(), "sudo on {host} wants a password, and there is no terminal to ask on");
    terminal::enable_raw_mode()?;
    let _ = write!(std::io::stderr(), "[sudo] password on {host}: ");
    let mut password = String::new();
    let outcome = loop {
        match event::read() {
            Ok(Event::Key(key)) if key.kind != KeyEventKind::Release => match key.code {
                KeyCode::Enter => break Ok(password),
                _ if key.modifiers == KeyModifiers::CONTROL => break Err(anyhow!("stopped")),
                KeyCode::Backspace => drop(password.pop()),
                KeyCode::Char(letter) => password.push(letter),
                _ => {}
            },
            Ok(_) => {}
            Err(error) => break Err(error.into()),
        }
    };
    terminal::disable_raw_mode()?;
    let _ = writeln!(std::io::stderr());
    outcome
}
