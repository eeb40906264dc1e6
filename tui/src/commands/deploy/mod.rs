//! `gptui deploy`: copies the right sampler to a node through one ssh connection, and runs `doctor`
//! there.

mod build;

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result, bail};
use printable::inert;

use crate::links::shell::{FOLDERS, bootstrap, quoted};
use crate::messages::say;

/// No more is read of what the node writes.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The node, as ssh knows it
    #[arg(value_name = "[USER@]HOST")]
    host: String,
    /// Copy this sampler [default: the newest one for the node's architecture near this program]
    #[arg(long, value_name = "FILE")]
    sampler: Option<PathBuf>,
    /// Put it in this folder on the node [default: ~/.local/bin, or the next place that works]
    #[arg(long, value_name = "DIR")]
    dir: Option<String>,
}

/// Deploys the sampler, by running `install.sh` on the node and answering it.
pub fn run(options: &Options) -> Result<()> {
    let host = &options.host;
    let script = install_script(options);
    let mut ssh = Command::new("ssh")
        // OpenSSH refuses a command for a host that has one in its configuration.
        .args([
            "-T",
            "-oRemoteCommand=none",
            "--",
            host,
            &bootstrap(&script),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run ssh; install an OpenSSH client")?;
    let mut input = ScriptInput(ssh.stdin.take());
    let output = ssh.stdout.take().context("ssh has no output")?;

    input.send(script.as_bytes());
    let installed_path = answer_script(
        options,
        input,
        BufReader::new(output.take(MAX_OUTPUT_BYTES)),
    );
    ssh.wait()?;

    let Some(path) = installed_path? else {
        bail!(
            "nothing was deployed: `ssh {host}` did not reach a Linux shell, or the connection \
                broke"
        );
    };
    say(&format!("next, on {host}: {path} -- COMMAND"));
    Ok(())
}

/// Gives the script, with the folders to try as its arguments.
fn install_script(options: &Options) -> String {
    let folders = match &options.dir {
        // The node's shell starts in the home folder.
        Some(dir) => quoted(dir.strip_prefix("~/").unwrap_or(dir)),
        None => FOLDERS.to_owned(),
    };
    format!(
        "set -- {folders}\n{}",
        include_str!("install.sh").replace('\r', "")
    )
}

/// Answers the script, shows what `doctor` says, and gives the sampler's path on the node.
fn answer_script(
    options: &Options,
    mut input: ScriptInput,
    output: impl BufRead,
) -> Result<Option<String>> {
    let host = &options.host;
    let mut installed_path = None;
    for line in output.split(b'\n') {
        let line = inert(&String::from_utf8_lossy(&line?)).into_owned();
        if installed_path.is_some() {
            let _ = writeln!(std::io::stdout(), "{line}");
            continue;
        }

        // A greeting from the login shell may not end its line.
        let Some((_, message)) = line.split_once("gptui-deploy ") else {
            continue;
        };
        match message.split_once(' ') {
            Some(("passed", why)) => say(&format!("on {host}, {why}")),
            Some(("failed", why)) => bail!("cannot deploy to {host}: {why}"),
            Some(("ready", system)) => {
                let sampler = build::for_system(system, options.sampler.as_deref(), host)?;
                say(&format!(
                    "copying {} to {host} ({system})",
                    sampler.path.display()
                ));
                input.send(format!("{}\n", sampler.bytes.len()).as_bytes());
                input.send(&sampler.bytes);
                input.close();
            }
            Some(("installed", path)) => {
                say(&format!("installed {path}"));
                installed_path = Some(path.to_owned());
            }
            _ => {}
        }
    }
    Ok(installed_path)
}

/// The standard input of the script on the node, until it is closed.
struct ScriptInput(Option<ChildStdin>);

impl ScriptInput {
    /// Writes to the script. That fails only if ssh or the script has ended, and they say why
    /// better than a broken pipe does.
    fn send(&mut self, bytes: &[u8]) {
        if let Some(stdin) = &mut self.0
            && stdin.write_all(bytes).is_err()
        {
            self.close();
        }
    }

    fn close(&mut self) {
        self.0 = None;
    }
}
