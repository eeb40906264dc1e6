//! `sampler standby` and `sampler env`: putting a sleeping probe into programs that no sampler starts.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use wire::probe::standby::USER_VARIABLE;

use crate::command::{self, CannotRun};
use crate::injection::{self, Injection};
use crate::report;
use crate::runtime_dir::RuntimeDir;

/// Where a container sees the host's files.
const IN_CONTAINER: &str = "/opt/gptui";

#[derive(Args)]
pub struct Standby {
    /// The program, with its arguments
    #[arg(trailing_var_arg = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Standby {
    /// Becomes the command, so that nothing stands between it and whatever supervises it.
    pub fn run(&self) -> Result<ExitCode> {
        let mut command = std::process::Command::new(&self.command[0]);
        command::inherited::pass_on(command.args(&self.command[1..]));
        // A service must come up even if it cannot be profiled.
        let warnings = match RuntimeDir::prepare() {
            Ok(folder) => {
                let injection = Injection::of(&folder, None);
                command.envs(injection.variables);
                injection.warnings
            }
            Err(error) => vec![format!("the command runs, but is not on standby: {error:#}")],
        };
        warnings.iter().chain(&injection::out_of_reach(&self.command)).for_each(|warning| report::say(warning));
        Err(CannotRun::new(&self.command[0], command.exec()).into())
    }
}

#[derive(Args)]
pub struct Env {
    /// As a drop-in for a systemd service
    #[arg(long, conflicts_with = "docker")]
    systemd: bool,

    /// As options for `docker run` or `podman run`, for a sampler on the host
    #[arg(long)]
    docker: bool,

    /// The host's CUPTI to mount, for an image that has none [default: the newest found]
    #[arg(long, value_name = "PATH", requires = "docker")]
    cupti: Option<PathBuf>,
}

impl Env {
    pub fn run(&self) -> Result<ExitCode> {
        let folder = RuntimeDir::prepare_lasting()?;
        let variables = injection::standby_variables(&folder.probe, &folder.standby);
        let text = if self.docker {
            self.docker_options(&folder)?
        } else if self.systemd {
            let lines =
                variables.iter().map(|variable| format!("Environment={}\n", for_systemd(&assignment(variable))));
            format!("[Service]\n{}ReadWritePaths=-{}\n", lines.collect::<String>(), escaped(folder.standby.as_ref()))
        } else {
            let line = |(name, value): &(&str, OsString)| format!("export {name}={}\n", quoted(value));
            variables.iter().map(line).collect()
        };
        std::io::stdout().write_all(text.as_bytes()).context("cannot write to stdout")?;
        Ok(ExitCode::SUCCESS)
    }

    fn docker_options(&self, folder: &RuntimeDir) -> Result<String> {
        let inside = |name| Path::new(IN_CONTAINER).join(name);
        let (probe, standby) = (inside("libgptui-probe-host.so"), inside("standby"));
        let mut mounts =
            vec![(folder.probe.clone(), probe.clone(), ":ro"), (folder.standby.clone(), standby.clone(), "")];
        let mut variables = injection::standby_variables(&probe, &standby);
        let uid = rustix::process::geteuid();
        variables.extend((!uid.is_root()).then(|| (USER_VARIABLE, uid.as_raw().to_string().into())));
        match host_cupti(self.cupti.as_deref())? {
            Some(cupti) => mounts.push((cupti, cupti::search::HOST_ROOT.into(), ":ro")),
            None => report::say("this host has no CUPTI, so the image must bring one, as those with PyTorch do"),
        }
        let mount = |(from, to, mode): (PathBuf, PathBuf, &str)| {
            ("-v", OsString::from_iter([from.as_os_str(), ":".as_ref(), to.as_os_str(), mode.as_ref()]))
        };
        let options =
            mounts.into_iter().map(mount).chain(variables.iter().map(|variable| ("-e", assignment(variable))));
        Ok(options.map(|(flag, value)| format!("{flag} {}", bare_if_plain(&value))).collect::<Vec<_>>().join(" ")
            + "\n")
    }
}

/// The folder, since counters need the libraries beside it.
fn host_cupti(chosen: Option<&Path>) -> Result<Option<PathBuf>> {
    let found = match chosen {
        Some(chosen) => cupti::search::chosen(chosen),
        None => cupti::search::Places::from_environment().candidates(&[]),
    };
    let folder = found.first().and_then(|library| Some(library.canonicalize().ok()?.parent()?.to_owned()));
    anyhow::ensure!(folder.is_some() || chosen.is_none(), "--cupti: no CUPTI is there. Name a libcupti.so file");
    Ok(folder)
}

fn assignment((name, value): &(&str, OsString)) -> OsString {
    OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()])
}

fn quoted(word: &OsStr) -> String {
    command::quoted(&[word.to_owned()])
}

/// A shell does not remove quotes from the output of `$(...)`, so there are none unless they are needed.
fn bare_if_plain(word: &OsStr) -> String {
    let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+=:@,".contains(&byte));
    word.to_str().filter(is_plain).map_or_else(|| quoted(word), str::to_owned)
}

fn for_systemd(word: &OsStr) -> String {
    format!("\"{}\"", escaped(word))
}

fn escaped(word: &OsStr) -> String {
    let escape = |&byte: &u8| match byte {
        b'%' => "%%".to_owned(),
        b'"' | b'\'' | b'\\' | ..=b' ' | 0x7f.. => format!("\\x{byte:02x}"),
        _ => char::from(byte).to_string(),
    };
    word.as_encoded_bytes().iter().map(escape).collect()
}
