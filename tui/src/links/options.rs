//! The options of links.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::Scheme;

#[derive(Args, Clone, Default)]
pub struct LinkOptions {
    /// For tcp://: the key that the sampler has
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub key: Option<PathBuf>,
    /// For a serial port: its speed [default: 115200]
    #[arg(long, value_parser = clap::value_parser!(u32).range(300..), help_heading = HEADING)]
    pub baud: Option<u32>,
    /// For a serial port: be a terminal, and open the viewer when `sampler --serial console` runs there
    #[arg(long, help_heading = HEADING)]
    pub console: bool,
    /// For ssh://: which sampler to watch, or what to call the one that is started
    #[arg(long, help_heading = HEADING)]
    pub name: Option<String>,
    /// For ssh://: the folder to run in
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    pub cd: Option<String>,
    /// For ssh://: a variable for the command; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = HEADING)]
    pub env: Vec<String>,
    /// For ssh://: run the sampler, and so the command, as root
    #[arg(long, help_heading = HEADING)]
    pub sudo: bool,
    /// For ssh://: keep within this rate, such as 50kB, by sending less detail
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = quantity::rate, help_heading = HEADING)]
    pub budget: Option<u64>,
    /// How much of a link's stream the viewer keeps; older time is forgotten [default: 500MB]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size, help_heading = HEADING)]
    pub history: Option<u64>,
    /// The words after `--`, which [`arguments`] has turned into these
    #[arg(long = "remote-word", hide = true)]
    pub remote: Vec<String>,
    #[arg(long, hide = true)]
    pub on_console: bool,
}

const HEADING: &str = "Links (after an ssh:// SOURCE, -- COMMAND traces a command there)";

fn assignment(text: &str) -> Result<String, &'static str> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    text.split_once('=').filter(|(name, _)| is_name(name)).map(|_| text.to_owned()).ok_or("write NAME=VALUE")
}

/// The command line, with what follows an ssh source's `--` kept from being read as a command's own arguments.
pub fn arguments() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let source = words.iter().position(|word| word.as_encoded_bytes().starts_with(b"ssh://"));
    if let Some(dashes) = words.iter().position(|word| word == "--").filter(|&at| source.is_some_and(|it| it < at)) {
        words.remove(dashes);
        words[dashes..].iter_mut().for_each(|word| *word = ["--remote-word=".as_ref(), &**word].join("".as_ref()));
    }
    words
}

impl LinkOptions {
    pub fn baud(&self) -> u32 {
        self.baud.unwrap_or(link::port::DEFAULT_BAUD)
    }

    pub fn history_bytes(&self) -> u64 {
        self.history.map_or(500_000_000, |bytes| bytes.max(100_000))
    }

    pub(super) fn check(&self, scheme: Option<Scheme>, has_screen: bool) -> Result<()> {
        let for_ssh = self.name.is_some() || self.cd.is_some() || !self.env.is_empty() || self.sudo;
        let is = |wanted| scheme == Some(wanted);
        ensure!(is(Scheme::Tcp) || self.key.is_none(), "--key is for a tcp:// source");
        ensure!(is(Scheme::Ssh) || !for_ssh, "--name, --cd, --env and --sudo are for an ssh:// source");
        ensure!(
            is(Scheme::Ssh) || self.budget.is_none(),
            "--budget is for ssh://; for other links give it to the sampler"
        );
        ensure!(has_screen || !self.console, "--console needs a terminal; to keep what arrives, add --save FILE to it");
        Ok(())
    }
}
