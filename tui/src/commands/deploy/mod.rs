//! `gptui deploy`: copies the right sampler to a node through one ssh connection, and runs `doctor` there.

mod build;

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::links::shell::{FOLDERS, bootstrap, quoted};
use crate::{say, text};

const MAX_OUTPUT: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Deploy {
    /// The node, as ssh knows it
    #[arg(value_name = "[USER@]HOST")]
    host: String,
    /// The sampler to copy [default: the newest one for the node's architecture near this program]
    #[arg(long, value_name = "FILE")]
    sampler: Option<PathBuf>,
    /// Where to put it on the node [default: ~/.local/bin, or the next place that works]
    #[arg(long, value_name = "DIR")]
    dir: Option<String>,
}

impl Deploy {
    pub fn run(&self) -> Result<()> {
        let script = self.script();
        let mut ssh = Command::new("ssh");
        // OpenSSH refuses a command for a host that has one in its configuration.
        ssh.args(["-T", "-oRemoteCommand=none", "--", &self.host, &bootstrap(&script)]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut ssh = ssh.spawn().context("cannot run ssh; install an OpenSSH client")?;
        let (mut input, output) = (ssh.stdin.take(), ssh.stdout.take().context("ssh has no output")?);
        send(&mut input, script.as_bytes());
        let installed = self.converse(input, BufReader::new(output.take(MAX_OUTPUT)));
        ssh.wait()?;
        let Some(path) = installed? else {
            bail!("nothing was deployed: `ssh {}` did not reach a Linux shell, or the connection broke", self.host);
        };
        say(&format!("next, on {}: {path} -- COMMAND", self.host));
        Ok(())
    }

    fn script(&self) -> String {
        let folders = match &self.dir {
            // The node's shell starts in the home folder.
            Some(dir) => quoted(dir.strip_prefix("~/").unwrap_or(dir)),
            None => FOLDERS.to_owned(),
        };
        format!("set -- {folders}\n{}", include_str!("install.sh").replace('\r', ""))
    }

    /// Answers the script, shows what `doctor` says, and gives the sampler's path on the node.
    fn converse(&self, mut input: Option<ChildStdin>, output: impl BufRead) -> Result<Option<String>> {
        let mut installed = None;
        for line in output.split(b'\n') {
            let line = text::inert(&String::from_utf8_lossy(&line?)).into_owned();
            // A greeting from the login shell may not end its line.
            match line.split_once("gptui-deploy ").and_then(|(_, message)| message.split_once(' ')) {
                _ if installed.is_some() => drop(writeln!(std::io::stdout(), "{line}")),
                Some(("passed", why)) => say(&format!("on {}, {why}", self.host)),
                Some(("failed", why)) => bail!("cannot deploy to {}: {why}", self.host),
                Some(("ready", system)) => {
                    let (path, bytes) = build::for_system(system, self.sampler.as_deref(), &self.host)?;
                    say(&format!("copying {} to {} ({system})", path.display(), self.host));
                    send(&mut input, format!("{}\n", bytes.len()).as_bytes());
                    send(&mut input, &bytes);
                    input = None;
                }
                Some(("installed", path)) => {
                    say(&format!("installed {path}"));
                    installed = Some(path.to_owned());
                }
                _ => {}
            }
        }
        Ok(installed)
    }
}

/// A write fails only if ssh or the script has ended, and they say why better than a broken pipe does.
fn send(input: &mut Option<ChildStdin>, bytes: &[u8]) {
    if input.as_mut().is_some_and(|input| input.write_all(bytes).is_err()) {
        *input = None;
    }
}
