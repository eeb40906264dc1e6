//! The commands that talk to a running sampler.

use std::io::{BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};

use super::protocol::{self, Reply, Request, verb};
use crate::{report, runtime_dir};

const STATUS_TIMEOUT: Option<Duration> = Some(Duration::from_secs(3));

/// A reply can have to wait for a slow disk.
const DISK_TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));

/// As `systemctl status` reports a service that does not run.
const NONE_RUNNING: u8 = 3;

#[derive(Subcommand)]
pub enum Order {
    /// Show this user's running samplers. Exits with 3 if there is none
    Status(Which),
    /// Have a running sampler close its trace. Its COMMAND runs on
    Stop(Which),
    /// Have a sampler that runs with --ring write what it holds, and print the file's path
    Snapshot(Which),
    /// Put a mark on the timeline of a running sampler
    Mark {
        text: String,
        #[command(flatten)]
        which: Which,
    },
    /// Write a running sampler's recording to stdout, from now on
    Attach {
        #[command(flatten)]
        which: Which,
        /// Keep within this rate, such as 50kB, by sending less detail
        #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = crate::links::budget)]
        budget: Option<u64>,
    },
}

#[derive(Args)]
pub struct Which {
    /// Which sampler, where several run
    #[arg(long, value_parser = super::name)]
    name: Option<String>,
}

pub fn run(order: &Order) -> Result<ExitCode> {
    let lines = match order {
        Order::Status(which) => return status(which),
        Order::Stop(which) => the_one(which)?.ask(verb::STOP, "", DISK_TIMEOUT)?,
        Order::Snapshot(which) => {
            let path = the_one(which)?.ask(verb::SNAPSHOT, "", None)?.concat();
            return ignoring_closed_pipe(writeln!(std::io::stdout(), "{path}")).map(|()| ExitCode::SUCCESS);
        }
        Order::Mark { text, which } => the_one(which)?.ask(verb::MARK, wire::limits::clip(text), STATUS_TIMEOUT)?,
        Order::Attach { which, budget } => return attach(the_one(which)?, *budget).map(|()| ExitCode::SUCCESS),
    };
    lines.iter().for_each(|line| report::say(line));
    Ok(ExitCode::SUCCESS)
}

struct Running {
    name: String,
    socket: BufReader<UnixStream>,
}

impl Running {
    fn ask(&mut self, verb: u32, text: &str, patience: Option<Duration>) -> Result<Vec<String>> {
        self.socket.get_ref().set_read_timeout(patience)?;
        // A sampler that refuses us says why and hangs up, perhaps before the request has gone.
        let _ = protocol::write(self.socket.get_ref(), &Request { verb, text: text.to_owned() });
        let name = &self.name;
        let reply: Reply = protocol::read(&mut self.socket).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => anyhow!("sampler {name} does not answer. If it is suspended, resume it"),
            _ => anyhow!("sampler {name} went away without an answer ({error})"),
        })?;
        if reply.failed {
            bail!("sampler {name}: {}", reply.lines.join("; "));
        }
        Ok(reply.lines)
    }
}

fn running(which: &Which) -> Vec<Running> {
    let entries = runtime_dir::existing().into_iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let connect = |entry: std::fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(super::SUFFIX)?.to_owned();
        which.name.as_ref().is_none_or(|wanted| *wanted == name).then_some(())?;
        Some(Running { name, socket: BufReader::new(runtime_dir::connect(&entry.path()).ok()?) })
    };
    let mut running: Vec<_> = entries.filter_map(connect).collect();
    running.sort_by(|a, b| a.name.cmp(&b.name));
    running
}

fn none_running(which: &Which) -> String {
    let named = which.name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
    format!("no sampler{named} is running for this user. Start one with `sampler --detach`, or use sudo for root's")
}

fn the_one(which: &Which) -> Result<Running> {
    let mut running = running(which);
    if running.len() > 1 {
        let names: Vec<_> = running.iter().map(|running| running.name.as_str()).collect();
        bail!("several samplers are running ({}). Choose one with --name", names.join(", "));
    }
    running.pop().with_context(|| none_running(which))
}

fn status(which: &Which) -> Result<ExitCode> {
    let running = running(which);
    if running.is_empty() {
        report::say(&none_running(which));
        return Ok(ExitCode::from(NONE_RUNNING));
    }
    let mut text = String::new();
    for mut sampler in running {
        let lines = sampler.ask(verb::STATUS, "", STATUS_TIMEOUT).unwrap_or_else(|error| vec![error.to_string()]);
        text += &format!("{}\n", report::visible(&sampler.name));
        text.extend(lines.iter().map(|line| format!("  {}\n", report::visible(line))));
    }
    ignoring_closed_pipe(std::io::stdout().write_all(text.as_bytes())).map(|()| ExitCode::SUCCESS)
}

fn attach(mut sampler: Running, budget: Option<u64>) -> Result<()> {
    if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        bail!("a recording is not text. Send it to a file, or pipe it to `gptui -`");
    }
    sampler.ask(verb::ATTACH, &budget.map(|rate| rate.to_string()).unwrap_or_default(), STATUS_TIMEOUT)?;
    sampler.socket.get_ref().set_read_timeout(None)?;
    // Not through `Stdout`, which would hold back whatever follows a newline.
    let mut out = std::fs::File::from(rustix::stdio::stdout().try_clone_to_owned()?);
    ignoring_closed_pipe(std::io::copy(&mut sampler.socket, &mut out).map(drop))
}

fn ignoring_closed_pipe(written: std::io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to stdout"),
        _ => Ok(()),
    }
}
