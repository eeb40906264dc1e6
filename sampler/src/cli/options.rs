//! The options of a recording.
//!
//! A part with options of its own declares them, and they are flattened in here. Comments on the
//! fields are the text of `--help`. Each struct skips the group that clap would make of its options,
//! which nothing uses and which takes room in the binary.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use wire::probe::MemoryDetail;

use super::output_name;
use crate::sinks::links::LinkOptions;
use crate::sinks::prometheus::Target;
use crate::sinks::ring::RingOptions;
use crate::sources::counters::options::CounterOptions;
use crate::sources::probes::capture_range::CaptureRange;
use crate::system::arguments::{duration, trace_size};
use crate::tools::control;

#[derive(Args, Clone)]
#[group(skip)]
pub struct Options {
    /// Write to this file, or with - to stdout. An existing file moves aside to trace.N.bin. %h
    /// stands for the host, %t the time, %j the job, %r the rank, %p the pid and %q{NAME} a
    /// variable
    #[arg(short, long, value_name = "FILE", default_value = output_name::default())]
    #[arg(value_parser = OsStringValueParser::new().try_map(output_name::expand))]
    pub out: PathBuf,

    /// Record only these running CUDA processes, which need no preparation
    #[arg(long, value_name = "PID", num_args = 1.., value_delimiter = ',', conflicts_with_all = ["command", "replay"])]
    #[arg(value_parser = RangedU64ValueParser::<u32>::new().range(1..))]
    pub pid: Vec<u32>,

    /// Overwrite an existing file
    #[arg(long)]
    pub force: bool,

    /// Stop writing while the disk has less than this free [default: 200MB, or 2% of a small disk]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    pub min_free: Option<u64>,

    /// Stop recording after this long, such as 30s, and let COMMAND run on. With --every, this is
    /// the length of each turn
    #[arg(long, value_name = "T", value_parser = duration)]
    pub duration: Option<Duration>,

    /// Read the sensors at this interval
    #[arg(long, value_name = "T", default_value = "100ms", value_parser = duration)]
    pub interval: Duration,

    /// Choose what to record of a CUDA graph. Whole graphs cost less
    #[arg(long, value_name = "HOW", default_value = "nodes")]
    pub graphs: Graphs,

    /// Record the waits between streams in PyTorch programs too. A torch.profiler in the program
    /// then lists each synchronisation as well
    #[arg(long)]
    pub stream_events: bool,

    /// Record the stack of each call, and sample what the threads do
    #[arg(long, default_value = "on")]
    pub stacks: Switch,

    /// Choose what to record of the GPU's memory
    #[arg(long, value_name = "WHAT", default_value = "totals")]
    pub memory: MemoryOption,

    /// Use this CUPTI library, or the one in this folder
    #[arg(long, value_name = "PATH")]
    pub cupti: Option<PathBuf>,

    /// Leave CUPTI alone, for a program with a profiler of its own. Ranges and sensors are still
    /// recorded
    #[arg(long, conflicts_with = "cupti")]
    pub no_cupti: bool,

    /// Read sys/, proc/, etc/ and var/ under this folder, or play back this report of `sampler
    /// doctor`
    #[arg(
        long,
        value_name = "PATH",
        default_value = "/",
        hide_default_value = true
    )]
    pub sysroot: PathBuf,

    /// Print only warnings
    #[arg(short, long)]
    pub quiet: bool,

    /// The program to record, with its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub links: LinkOptions,

    #[command(flatten)]
    pub service: ServiceOptions,

    #[command(flatten)]
    pub flight: RingOptions,

    #[command(flatten)]
    pub counters: CounterOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Graphs {
    /// Each kernel and copy in it
    Nodes,
    /// One event for each run of the graph (CUDA 11.7 on)
    Whole,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum MemoryOption {
    /// What each line holds, and the page faults of managed memory
    Totals,
    /// Also an event for each allocation and release
    Allocations,
    /// Only the sensors
    Off,
}

impl From<MemoryOption> for MemoryDetail {
    fn from(option: MemoryOption) -> Self {
        match option {
            MemoryOption::Totals => MemoryDetail::Totals,
            MemoryOption::Allocations => MemoryDetail::Allocations,
            MemoryOption::Off => MemoryDetail::Off,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Services")]
pub struct ServiceOptions {
    /// Go on in the background, until `sampler stop`
    #[arg(long)]
    pub detach: bool,

    // --detach sets this for the sampler that it starts.
    #[arg(long, hide = true)]
    pub detached: bool,

    /// Give this sampler a name for the tools [default: its pid]
    #[arg(long, value_parser = control::parse_name)]
    pub name: Option<String>,

    /// Record for --duration once in each such period, until stopped
    #[arg(long, value_name = "T", value_parser = duration)]
    pub every: Option<Duration>,

    /// Serve metrics for Prometheus at PORT (on loopback) or ADDRESS:PORT, or keep them in a
    /// FILE.prom for its textfile collector
    #[arg(long, value_name = "ADDR|FILE", conflicts_with = "replay")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|value| Target::parse(output_name::expand(value)?)))]
    pub prometheus: Option<Target>,

    /// Wait this long before recording. --duration and --every count from then
    #[arg(long, value_name = "T", value_parser = duration)]
    pub delay: Option<Duration>,

    /// Record only between cudaProfilerStart and Stop (cudaProfilerApi), or within the ranges of
    /// one name (nvtx:NAME)
    #[arg(long, value_name = "RANGE", value_parser = CaptureRange::parse)]
    pub capture_range: Option<CaptureRange>,

    /// Begin a new file at about this size. Earlier ones become trace.partN.bin, and `gptui
    /// trace.bin` opens them all
    #[arg(long, value_name = "SIZE", value_parser = trace_size, group = "series", conflicts_with_all = ["no_file", "replay"])]
    pub rotate: Option<u64>,

    /// Keep only the newest N rotated files or snapshots, those of earlier runs included
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..), requires = "series")]
    pub keep: Option<usize>,
}

impl Options {
    pub fn writes_to_stdout(&self) -> bool {
        self.out == Path::new("-")
    }

    pub fn writes_file(&self) -> bool {
        !self.links.no_file && !self.writes_to_stdout()
    }

    /// Refuses the options for links that do not go with the other options.
    pub fn check_links(&self) -> Result<()> {
        const ADVICE: &str = "Add --listen, --serial or --out -";

        let links = &self.links;
        let has_link = links.listen.is_some() || links.serial.is_some() || self.writes_to_stdout();
        ensure!(
            has_link || links.replay.is_none(),
            "--replay has nowhere to send the trace. {ADVICE}"
        );
        ensure!(
            has_link || links.budget.is_none(),
            "--budget is for links, and a file keeps everything. {ADVICE}"
        );

        let needs_terminal = self.writes_to_stdout() || links.uses_console();
        ensure!(
            !needs_terminal || !self.service.detached,
            "--detach leaves stdout and the console. Use --listen with it"
        );
        Ok(())
    }
}
