//! The options for watching a recording as it is made.

use std::path::{Path, PathBuf};

use clap::Args;
use link::budget::MIN_BYTES_PER_SECOND;

use super::serial::{CONSOLE, MIN_BAUD};

#[derive(Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Live links")]
pub struct LinkOptions {
    /// Serve viewers over TCP. A PORT alone admits this user and root, on loopback. Others need
    /// --key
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

    /// Set the port's speed [default: 115200, or the console's own]
    #[arg(long, requires = "serial", value_parser = clap::value_parser!(u32).range(MIN_BAUD..))]
    pub baud: Option<u32>,

    /// Keep each link within this rate, such as 50kB, by sending less detail. The file keeps
    /// everything
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = parse_budget)]
    pub budget: Option<u64>,

    /// Write no file, and feed only links and --prometheus
    #[arg(long, conflicts_with = "out")]
    pub no_file: bool,

    /// Start COMMAND only once a viewer has joined
    #[arg(long)]
    pub wait: bool,

    /// Show COMMAND's output to viewers, and keep it in a log beside the file
    #[arg(long)]
    pub send_output: bool,

    /// Record nothing, and send this trace to the links. With --listen it waits for a viewer
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "detach"])]
    pub replay: Option<PathBuf>,

    /// Replay this many times as fast, or with `max` as fast as the link allows
    #[arg(long, value_name = "X|max", requires = "replay", value_parser = parse_speed)]
    pub speed: Option<f64>,
}

impl LinkOptions {
    /// Whether the stream goes to the terminal that the sampler was started from.
    pub fn uses_console(&self) -> bool {
        self.serial.as_deref() == Some(Path::new(CONSOLE))
    }
}

/// Reads a link's budget, in bytes a second.
pub fn parse_budget(text: &str) -> Result<u64, String> {
    match quantity::rate(text) {
        Ok(bytes @ MIN_BYTES_PER_SECOND..) => Ok(bytes),
        _ => Err(format!(
            "write bytes a second, such as 50kB, from {MIN_BYTES_PER_SECOND} up"
        )),
    }
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    if text == "max" {
        return Ok(f64::INFINITY);
    }
    match text.parse() {
        Ok(factor) if (0.001..=1e6).contains(&factor) => Ok(factor),
        _ => Err("write a factor such as 0.5 or 10, or max"),
    }
}
