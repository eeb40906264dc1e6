//! `sampler env`: prints the settings that put a sleeping probe into programs that no sampler
//! starts.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use wire::probe::standby::USER_VARIABLE;

use crate::sources::probes::injection::{self, Variable};
use crate::system::runtime_dir::RuntimeDir;
use crate::system::{messages, program, sudo};

/// The folder in which a container sees the host's files.
const IN_CONTAINER: &str = "/opt/gptui";

#[derive(Args)]
#[group(skip)]
pub struct Env {
    /// Print a drop-in for a systemd service
    #[arg(long, conflicts_with = "docker")]
    systemd: bool,

    /// Print options for `docker run` or `podman run`
    #[arg(long)]
    docker: bool,

    /// Mount this CUPTI of the host's into the container [default: the newest found]
    #[arg(long, value_name = "PATH", requires = "docker")]
    cupti: Option<PathBuf>,
}

impl Env {
    pub fn run(&self) -> Result<ExitCode> {
        let folder = RuntimeDir::prepare_lasting()?;
        let text = if self.docker {
            docker_options(&folder, self.cupti.as_deref())?
        } else if self.systemd {
            systemd_drop_in(&folder)
        } else {
            shell_exports(&folder)
        };
        std::io::stdout()
            .write_all(text.as_bytes())
            .context("cannot write to stdout")?;
        Ok(ExitCode::SUCCESS)
    }
}

fn shell_exports(folder: &RuntimeDir) -> String {
    let mut text = String::new();
    for variable in injection::standby_variables(&folder.probe, &folder.standby) {
        text += &format!(
            "export {}={}\n",
            variable.name,
            program::quote_word(variable.value)
        );
    }
    text
}

fn systemd_drop_in(folder: &RuntimeDir) -> String {
    let mut text = String::from("[Service]\n");
    for variable in injection::standby_variables(&folder.probe, &folder.standby) {
        text += &format!(
            "Environment=\"{}\"\n",
            escape_for_systemd(&assignment(&variable))
        );
    }
    text + &format!(
        "ReadWritePaths=-{}\n",
        escape_for_systemd(folder.standby.as_ref())
    )
}

fn escape_for_systemd(word: &OsStr) -> String {
    let mut escaped = String::new();
    for &byte in word.as_encoded_bytes() {
        match byte {
            b'%' => escaped += "%%",
            b'"' | b'\'' | b'\\' | ..=b' ' | 0x7f.. => escaped += &format!("\\x{byte:02x}"),
            _ => escaped.push(char::from(byte)),
        }
    }
    escaped
}

fn docker_options(folder: &RuntimeDir, chosen_cupti: Option<&Path>) -> Result<String> {
    let probe = Path::new(IN_CONTAINER).join("libgptui-probe-host.so");
    let standby = Path::new(IN_CONTAINER).join("standby");
    let mut options = vec![
        mount_option(&folder.probe, &probe, ":ro"),
        mount_option(&folder.standby, &standby, ""),
    ];
    match host_cupti_folder(chosen_cupti)? {
        Some(cupti) => options.push(mount_option(
            &cupti,
            Path::new(cupti::search::HOST_ROOT),
            ":ro",
        )),
        None => messages::say(
            "this host has no CUPTI, so the image must bring one, as those with PyTorch do",
        ),
    }

    let mut variables = injection::standby_variables(&probe, &standby);
    if !sudo::is_root() {
        variables.push(Variable::new(USER_VARIABLE, sudo::own_uid().to_string()));
    }
    for variable in &variables {
        options.push(format!("-e {}", quote_if_needed(&assignment(variable))));
    }
    Ok(options.join(" ") + "\n")
}

fn mount_option(on_host: &Path, in_container: &Path, mode: &str) -> String {
    let mount = OsString::from_iter([
        on_host.as_os_str(),
        ":".as_ref(),
        in_container.as_os_str(),
        mode.as_ref(),
    ]);
    format!("-v {}", quote_if_needed(&mount))
}

/// Finds the folder of the host's CUPTI. Counters need the libraries beside it too.
fn host_cupti_folder(chosen: Option<&Path>) -> Result<Option<PathBuf>> {
    let found = match chosen {
        Some(chosen) => cupti::search::chosen(chosen),
        None => cupti::search::Places::from_environment().candidates(&[]),
    };
    let folder = found
        .first()
        .and_then(|library| Some(library.canonicalize().ok()?.parent()?.to_owned()));
    ensure!(
        folder.is_some() || chosen.is_none(),
        "--cupti: no CUPTI is there. Name a libcupti.so file"
    );
    Ok(folder)
}

fn assignment(variable: &Variable) -> OsString {
    OsString::from_iter([
        variable.name.as_ref(),
        "=".as_ref(),
        variable.value.as_os_str(),
    ])
}

/// Quotes a word only if it needs that, because a shell does not remove quotes from the output of
/// `$(...)`.
fn quote_if_needed(word: &OsStr) -> String {
    let is_plain = word
        .as_encoded_bytes()
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._-+=:@,".contains(byte));
    if is_plain {
        word.to_string_lossy().into_owned()
    } else {
        program::quote_word(word)
    }
}
