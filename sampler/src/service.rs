//! The options for programs that never exit.

use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;

use crate::cli::duration;
use crate::sources::capture::CaptureRange;

#[derive(Args, Clone)]
#[command(next_help_heading = "Services")]
pub struct ServiceOptions {
    /// Go on in the background. `sampler status` and `sampler stop` reach it there
    #[arg(long)]
    pub detach: bool,

    /// Set by --detach for the sampler that it starts
    #[arg(long, hide = true)]
    pub detached: bool,

    /// What other commands and samplers call this one [default: its pid]
    #[arg(long, value_parser = crate::control::name)]
    pub name: Option<String>,

    /// Record nothing for this long at first. --duration counts from then
    #[arg(long, value_name = "T", value_parser = duration)]
    pub delay: Option<Duration>,

    /// Record only within cudaProfilerStart and Stop (cudaProfilerApi), or within each range so named (nvtx:NAME)
    #[arg(long, value_name = "RANGE", value_parser = CaptureRange::parse)]
    pub capture_range: Option<CaptureRange>,

    /// Begin a new file at about this size. Earlier ones become trace.partN.bin, and `gptui trace.bin` opens them all
    #[arg(long, value_name = "SIZE", value_parser = size, group = "series", conflicts_with_all = ["no_file", "replay"])]
    pub rotate: Option<u64>,

    /// Keep only the newest N rotated files or snapshots, those of earlier runs included
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..), requires = "series")]
    pub keep: Option<usize>,
}

pub fn size(text: &str) -> Result<u64, String> {
    match quantity::size(text) {
        Ok(bytes @ 16_000..) => Ok(bytes),
        _ => Err("write a size of at least 16kB, such as 100MB".to_owned()),
    }
}
