//! The commands that talk to a running sampler.

use std::io::{BufReader, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};

use super::protocol::{self, Reply, Request, SOCKET_SUFFIX, Verb};
use crate::sinks::links;
use crate::system::{messages, procfs, runtime_dir};

const STATUS_TIMEOUT: Option<Duration> = Some(Duration::from_secs(3));

/// The limit for a reply that may have to wait for a slow disk.
const DISK_TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));

/// The exit status with which `systemctl status` reports a service that does not run.
const NONE_RUNNING: u8 = 3;

#[derive(Subcommand)]
pub enum ControlCommand {
    /// List this user's running samplers, or exit with 3 if there is none
    Status(Selection),
    /// Stop a running sampler, and let its COMMAND run on
    Stop(Selection),
    /// Write what a sampler with --ring holds, and print the file's path
    Snapshot(Selection),
    /// Put a mark on the timeline of a running sampler
    Mark {
        text: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Write a running sampler's recording to stdout, from now on
    Attach {
        #[command(flatten)]
        selection: Selection,
        /// Keep within this rate, such as 50kB, by sending less detail
        #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = links::parse_budget)]
        budget: Option<u64>,
    },
}

#[derive(Args)]
#[group(skip)]
pub struct Selection {
    /// Pick this one of several samplers
    #[arg(long, value_parser = super::parse_name)]
    name: Option<String>,
}

impl ControlCommand {
    pub fn run(&self) -> Result<ExitCode> {
        match self {
            ControlCommand::Status(selection) => return print_status(selection),
            ControlCommand::Stop(selection) => {
                let lines = selection
                    .connect_to_one()?
                    .ask(Verb::Stop, "", DISK_TIMEOUT)?;
                messages::say_all(&lines);
            }
            ControlCommand::Snapshot(selection) => {
                let path = selection
                    .connect_to_one()?
                    .ask(Verb::Snapshot, "", None)?
                    .concat();
                ignoring_closed_pipe(writeln!(std::io::stdout(), "{path}"))?;
            }
            ControlCommand::Mark { text, selection } => {
                let lines = selection.connect_to_one()?.ask(
                    Verb::Mark,
                    wire::limits::clip(text),
                    STATUS_TIMEOUT,
                )?;
                messages::say_all(&lines);
            }
            ControlCommand::Attach { selection, budget } => {
                attach(selection.connect_to_one()?, *budget)?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Selection {
    /// Connects to every running sampler that is selected, and sorts them by name.
    fn connect_to_all(&self) -> Vec<RunningSampler> {
        let mut samplers = Vec::new();
        for folder in runtime_dir::existing() {
            for entry in procfs::entries(&folder) {
                let file_name = entry.file_name();
                let Some(name) = file_name
                    .to_str()
                    .and_then(|name| name.strip_suffix(SOCKET_SUFFIX))
                else {
                    continue;
                };
                if self.name.as_ref().is_none_or(|wanted| wanted == name)
                    && let Ok(socket) = runtime_dir::connect(&entry.path())
                {
                    samplers.push(RunningSampler {
                        name: name.to_owned(),
                        socket: BufReader::new(socket),
                    });
                }
            }
        }
        samplers.sort_by(|one, other| one.name.cmp(&other.name));
        samplers
    }

    /// Fails unless exactly one running sampler is selected.
    fn connect_to_one(&self) -> Result<RunningSampler> {
        let mut samplers = self.connect_to_all();
        if samplers.len() > 1 {
            let names: Vec<_> = samplers
                .iter()
                .map(|sampler| sampler.name.as_str())
                .collect();
            bail!(
                "several samplers are running ({}). Choose one with --name",
                names.join(", ")
            );
        }
        samplers.pop().with_context(|| self.explain_none_running())
    }

    fn explain_none_running(&self) -> String {
        let named = self
            .name
            .as_ref()
            .map(|name| format!(" named {name}"))
            .unwrap_or_default();
        format!(
            "no sampler{named} is running for this user. Start one with `sampler --detach`, or use \
             sudo for root's"
        )
    }
}

struct RunningSampler {
    name: String,
    socket: BufReader<UnixStream>,
}

impl RunningSampler {
    /// Sends a request, and returns the lines of the reply.
    fn ask(&mut self, verb: Verb, text: &str, timeout: Option<Duration>) -> Result<Vec<String>> {
        self.socket.get_ref().set_read_timeout(timeout)?;
        // A sampler that refuses a client says why and hangs up, perhaps before the request has
        // gone.
        let _ = protocol::write(self.socket.get_ref(), &Request::new(verb, text));

        let name = &self.name;
        match protocol::read::<Reply>(&mut self.socket) {
            Ok(reply) if reply.failed => bail!("sampler {name}: {}", reply.lines.join("; ")),
            Ok(reply) => Ok(reply.lines),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("sampler {name} does not answer. If it is suspended, resume it")
            }
            Err(error) => bail!("sampler {name} went away without an answer ({error})"),
        }
    }
}

fn print_status(selection: &Selection) -> Result<ExitCode> {
    let samplers = selection.connect_to_all();
    if samplers.is_empty() {
        messages::say(&selection.explain_none_running());
        return Ok(ExitCode::from(NONE_RUNNING));
    }

    let mut text = String::new();
    for mut sampler in samplers {
        let lines = sampler
            .ask(Verb::Status, "", STATUS_TIMEOUT)
            .unwrap_or_else(|error| vec![error.to_string()]);
        text += &format!("{}\n", printable::inert(&sampler.name));
        for line in lines {
            text += &format!("  {}\n", printable::inert(&line));
        }
    }
    ignoring_closed_pipe(std::io::stdout().write_all(text.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}

fn attach(mut sampler: RunningSampler, budget: Option<u64>) -> Result<()> {
    ensure!(
        !std::io::stdout().is_terminal(),
        "a recording is not text. Send it to a file, or pipe it to `gptui -`"
    );
    let budget = budget.map(|rate| rate.to_string()).unwrap_or_default();
    sampler.ask(Verb::Attach, &budget, STATUS_TIMEOUT)?;
    sampler.socket.get_ref().set_read_timeout(None)?;

    // `Stdout` would hold back whatever follows a newline.
    let mut out = std::fs::File::from(rustix::stdio::stdout().try_clone_to_owned()?);
    ignoring_closed_pipe(std::io::copy(&mut sampler.socket, &mut out))
}

fn ignoring_closed_pipe<T>(written: std::io::Result<T>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to stdout")
        }
        _ => Ok(()),
    }
}
