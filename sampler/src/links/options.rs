//! The options for watching a recording as it is made.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use link::budget::MIN_BYTES_PER_SECOND;
use link::port::BITS_A_BYTE;

use crate::cli::Options;
use crate::report;

#[derive(Args, Clone)]
#[command(next_help_heading = "Live links")]
pub struct LinkOptions {
    /// Serve viewers over TCP. PORT alone is on loopback, for this user and root; others need --key
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,

    /// Admit only viewers with this key, and encrypt. `sampler keygen` makes one
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub key: Option<PathBuf>,

    /// Let anyone who can reach ADDR, other users of this machine too, read the recording
    #[arg(long, requires = "listen", conflicts_with = "key")]
    pub insecure: bool,

    /// Send to a serial port, or with `console` to this terminal, for `gptui DEVICE --console`
    #[arg(long, value_name = "DEVICE|console")]
    pub serial: Option<PathBuf>,

    /// The line's speed [default: 115200, or the console's own]
    #[arg(long, requires = "serial", value_parser = clap::value_parser!(u32).range(MIN_BAUD..))]
    pub baud: Option<u32>,

    /// Keep each link within this rate, such as 50kB, by sending less detail. The file keeps everything
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = budget)]
    pub budget: Option<u64>,

    /// Write no file, only to links
    #[arg(long, conflicts_with = "out")]
    pub no_file: bool,

    /// Start COMMAND only once a viewer has joined
    #[arg(long)]
    pub wait: bool,

    /// Put COMMAND's output in a log beside the file, and in the recording for viewers to show
    #[arg(long)]
    pub send_output: bool,

    /// Record nothing, and send this trace to the links. With --listen it waits for a viewer
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "detach"])]
    pub replay: Option<PathBuf>,

    /// How many times its own pace, or `max` for the whole file as fast as the link allows
    #[arg(long, value_name = "X|max", requires = "replay", value_parser = speed)]
    pub speed: Option<f64>,
}

pub const MIN_BAUD: i64 = (MIN_BYTES_PER_SECOND * BITS_A_BYTE as u64) as i64;

pub fn budget(text: &str) -> Result<u64, String> {
    match quantity::rate(text) {
        Ok(bytes @ MIN_BYTES_PER_SECOND..) => Ok(bytes),
        _ => Err(format!("write bytes a second, such as 50kB, from {MIN_BYTES_PER_SECOND} up")),
    }
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|factor| (0.001..=1e6).contains(factor));
    factor.or((text == "max").then_some(f64::INFINITY)).ok_or("write a factor such as 0.5 or 10, or max")
}

impl Options {
    pub(super) fn writes_to_stdout(&self) -> bool {
        self.out == Path::new("-")
    }

    pub fn writes_file(&self) -> bool {
        !self.links.no_file && !self.writes_to_stdout()
    }
}

impl LinkOptions {
    pub(super) fn uses_console(&self) -> bool {
        self.serial.as_deref() == Some(Path::new(super::serial::CONSOLE))
    }

    pub(super) fn check(&self, options: &Options) -> Result<()> {
        let has_link = self.listen.is_some() || self.serial.is_some() || options.writes_to_stdout();
        let advice = "Add --listen, --serial or --out -";
        ensure!(has_link || self.replay.is_none(), "--replay has nowhere to send the trace. {advice}");
        ensure!(has_link || self.budget.is_none(), "--budget is for links, and a file keeps everything. {advice}");
        let is_tied = options.writes_to_stdout() || self.uses_console();
        ensure!(!is_tied || !options.service.detached, "--detach leaves stdout and the console. Use --listen with it");
        Ok(())
    }
}

pub fn keygen(path: &Path) -> Result<ExitCode> {
    link::Key::generate(path)?;
    std::fs::File::open(path).iter().for_each(crate::permission::give_to_caller);
    let path = path.display();
    report::say(&format!("wrote a key to {path}. Copy it to the viewer's machine, and keep it secret"));
    report::say(&format!("next: sampler --listen 0.0.0.0:{} --key {path} -- COMMAND", link::DEFAULT_PORT));
    Ok(ExitCode::SUCCESS)
}
