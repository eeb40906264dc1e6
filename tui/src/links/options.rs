//! The options of links, and which kind of link a source is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::port::is_port;

const HEADING: &str = "Links (after an ssh:// SOURCE, -- COMMAND traces a command there)";

const DEFAULT_HISTORY_BYTES: u64 = 500_000_000;
const MIN_HISTORY_BYTES: u64 = 100_000;

#[derive(Args, Clone, Default)]
pub struct LinkOptions {
    /// Use this key for tcp://. The sampler must have the same
    #[arg(long, value_name = "FILE", help_heading = HEADING, hide_short_help = true)]
    pub key: Option<PathBuf>,
    /// Set a serial port's speed [default: 115200]
    #[arg(long, value_parser = clap::value_parser!(u32).range(300..), help_heading = HEADING, hide_short_help = true)]
    pub baud: Option<u32>,
    /// Be a terminal on a serial port, and open the viewer when `sampler --serial console` runs
    /// there
    #[arg(long, help_heading = HEADING, hide_short_help = true)]
    pub console: bool,
    /// Over ssh, watch the sampler with this name, or give it to the one that is started
    #[arg(long, help_heading = HEADING, hide_short_help = true)]
    pub name: Option<String>,
    /// Over ssh, run in this folder
    #[arg(long, value_name = "DIR", help_heading = HEADING, hide_short_help = true)]
    pub cd: Option<String>,
    /// Over ssh, set this variable for the command. It may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = HEADING, hide_short_help = true)]
    pub env: Vec<String>,
    /// Over ssh, run the sampler and the command as root
    #[arg(long, help_heading = HEADING, hide_short_help = true)]
    pub sudo: bool,
    /// Over ssh, keep within this rate, such as 50kB, by sending less detail
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = quantity::rate, help_heading = HEADING, hide_short_help = true)]
    pub budget: Option<u64>,
    /// Keep this much of a link's stream in the viewer, and forget older time [default: 500MB]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size, help_heading = HEADING, hide_short_help = true)]
    pub history: Option<u64>,
    /// The words after `--`, which [`arguments`] has turned into these
    #[arg(long = "remote-word", hide = true)]
    pub remote: Vec<String>,
    /// Whether `gptui --console` has started this viewer, and gives it frames on standard input
    #[arg(long, hide = true)]
    pub on_console: bool,
}

impl LinkOptions {
    pub fn baud(&self) -> u32 {
        self.baud.unwrap_or(link::port::DEFAULT_BAUD)
    }

    pub fn history_bytes(&self) -> u64 {
        self.history
            .unwrap_or(DEFAULT_HISTORY_BYTES)
            .max(MIN_HISTORY_BYTES)
    }

    /// Refuses options that are for another kind of source.
    pub(super) fn check(&self, scheme: Option<Scheme>, has_screen: bool) -> Result<()> {
        if scheme != Some(Scheme::Tcp) {
            ensure!(self.key.is_none(), "--key is for a tcp:// source");
        }
        if scheme != Some(Scheme::Ssh) {
            let has_ssh_option =
                self.name.is_some() || self.cd.is_some() || !self.env.is_empty() || self.sudo;
            ensure!(
                !has_ssh_option,
                "--name, --cd, --env and --sudo are for an ssh:// source"
            );
            ensure!(
                self.budget.is_none(),
                "--budget is for ssh://; for other links give it to the sampler"
            );
        }
        ensure!(
            has_screen || !self.console,
            "--console needs a terminal; to keep what arrives, add --save FILE to it"
        );
        Ok(())
    }
}

/// The kinds of link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Tcp,
    Ssh,
    Serial,
    /// Frames from a `gptui --console` that has started us.
    Console,
}

impl Scheme {
    /// The kind of link that a source is, or `None` if it is a file or standard input.
    pub fn of(path: &Path, options: &LinkOptions) -> Option<Self> {
        let text = path.to_string_lossy();
        if options.on_console {
            Some(Scheme::Console)
        } else if text.starts_with("tcp://") {
            Some(Scheme::Tcp)
        } else if text.starts_with("ssh://") {
            Some(Scheme::Ssh)
        } else if is_port(path) || options.baud.is_some() || options.console {
            Some(Scheme::Serial)
        } else {
            None
        }
    }
}

/// Checks that the value of `--env` has the form `NAME=VALUE`.
fn assignment(text: &str) -> Result<String, &'static str> {
    match text.split_once('=') {
        Some((name, _)) if is_variable_name(name) => Ok(text.to_owned()),
        _ => Err("write NAME=VALUE"),
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The command line, with what follows an ssh source's `--` kept from being read as a command's own
/// arguments.
pub fn arguments() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let Some(dashes) = words.iter().position(|word| word == "--") else {
        return words;
    };
    if !words[..dashes]
        .iter()
        .any(|word| word.as_encoded_bytes().starts_with(b"ssh://"))
    {
        return words;
    }
    words.remove(dashes);
    for word in &mut words[dashes..] {
        let mut option = OsString::from("--remote-word=");
        option.push(&*word);
        *word = option;
    }
    words
}
