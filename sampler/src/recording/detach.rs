//! `--detach`: runs the same command line in a session of its own, and returns once that is
//! recording.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use crate::system::program::OWN_FAILURE;
use crate::system::{inherited, messages, sudo};

/// Starts the background sampler. That one shares this stderr until it is recording, so its
/// failures show here.
pub fn launch() -> Result<ExitCode> {
    let mut command =
        Command::new(std::env::current_exe().context("cannot find the sampler's own file")?);
    let mut child = inherited::pass_on_signals(&mut command)
        .arg("--detached")
        .args(std::env::args_os().skip(1))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start in the background")?;

    let mut ready = Vec::new();
    if let Some(mut pipe) = child.stdout.take() {
        pipe.read_to_end(&mut ready)?;
    }
    if ready.is_empty() {
        let status = child
            .wait()?
            .code()
            .and_then(|code| u8::try_from(code).ok());
        return Ok(ExitCode::from(status.unwrap_or(OWN_FAILURE)));
    }
    Ok(ExitCode::SUCCESS)
}

/// Has the background sampler leave the terminal, and lets [`launch`] return.
pub fn leave_terminal(name: &str, log: &Path) -> Result<()> {
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(log);
    let file = file.with_context(|| format!("cannot write {}", log.display()))?;
    sudo::give_to_caller(&file);

    rustix::process::setsid()?;
    messages::say(&format!(
        "recording in the background; messages go to {}",
        log.display()
    ));
    messages::say(&format!(
        "next: sampler status, or sampler stop --name {name}"
    ));

    rustix::stdio::dup2_stderr(&file)?;
    let _ = rustix::io::write(rustix::stdio::stdout(), b"ready");
    Ok(rustix::stdio::dup2_stdout(&file)?)
}
