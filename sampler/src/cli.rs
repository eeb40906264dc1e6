//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  sampler --out trace.bin -- python infer.py   record a program and its children
  sampler --duration 30s                       record the sensors, and every program on standby
  gptui trace.bin                              look at the result

It exits as COMMAND did; with 125 for its own failure, and 126 or 127 if COMMAND cannot run.";

/// Records CUDA kernels, copies and board sensors into a trace that `gptui` shows.
#[derive(Parser)]
#[command(name = "sampler", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true, subcommand_value_name = "TOOL")]
pub struct Cli {
    #[command(subcommand)]
    pub tool: Option<Tool>,
    #[command(flatten)]
    pub options: Options,
}

/// A program of one of these names is recorded with `sampler -- NAME`.
#[derive(Subcommand)]
pub enum Tool {
    #[command(flatten)]
    Order(crate::control::client::Order),
    /// Run COMMAND with a sleeping probe, which any later `sampler` wakes
    Standby(crate::standby::Standby),
    /// Print the same as settings to paste, for a shell, systemd or Docker
    Env(crate::standby::Env),
    /// Check the board, driver, CUPTI, permissions and serial ports, and trace a real kernel
    Doctor(crate::doctor::Doctor),
    /// List the hardware counters that this GPU offers
    Counters(crate::counters::Listing),
    #[command(hide = true)]
    CountersChild(crate::counters::CountersChild),
    /// Run a small CUDA program that needs only the driver, as in: sampler -- sampler workload
    Workload(crate::workload::Workload),
    /// Write a new key for --listen and its viewers
    Keygen { file: PathBuf },
    #[command(hide = true)]
    TryCupti(crate::trial::TryCupti),
}

#[derive(Args, Clone)]
pub struct Options {
    /// Where to write, or - for stdout. An existing file moves aside to the first free trace.N.bin. %h is the host, %t the
    /// time, %j the job, %r the rank, %p the pid and %q{NAME} a variable
    #[arg(short, long, value_name = "FILE", default_value = crate::output_name::default())]
    #[arg(value_parser = OsStringValueParser::new().try_map(crate::output_name::expand))]
    pub out: PathBuf,

    /// Overwrite an existing file
    #[arg(long)]
    pub force: bool,

    /// Stop writing while the disk has less than this free [default: 200MB, or 2% of a small disk]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    pub min_free: Option<u64>,

    /// Close the trace after this long, such as 30s. COMMAND runs on
    #[arg(long, value_name = "T", value_parser = duration)]
    pub duration: Option<Duration>,

    /// The time between samples of the node's sensors
    #[arg(long, value_name = "T", default_value = "100ms", value_parser = duration)]
    pub interval: Duration,

    /// What to record of a CUDA graph. Whole graphs cost the program less
    #[arg(long, value_name = "HOW", default_value = "nodes")]
    pub graphs: Graphs,

    /// The CUPTI library to use, or a folder that holds it
    #[arg(long, value_name = "PATH")]
    pub cupti: Option<PathBuf>,

    /// Leave CUPTI alone, for a program with a profiler of its own. Ranges and sensors are still recorded
    #[arg(long, conflicts_with = "cupti")]
    pub no_cupti: bool,

    /// Read sys/, proc/, etc/ and var/ under this folder, or play back this report of `sampler doctor`
    #[arg(long, value_name = "PATH", default_value = "/", hide_default_value = true)]
    pub sysroot: PathBuf,

    /// No status line and no closing lines. Warnings are still shown
    #[arg(short, long)]
    pub quiet: bool,

    /// The program to record, with its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub links: crate::links::LinkOptions,

    #[command(flatten)]
    pub service: crate::service::ServiceOptions,

    #[command(flatten)]
    pub flight: crate::ring::RingOptions,

    #[command(flatten)]
    pub counters: crate::counters::CounterOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Graphs {
    /// Each kernel and copy in it
    Nodes,
    /// One event for each run of the graph (CUDA 11.7 on)
    Whole,
}

impl Cli {
    /// The error is the status to exit with, once help or the mistake has been printed.
    pub fn from_arguments() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            let _ = error.print();
            // Not clap's 2, which a script could take for the status of COMMAND.
            ExitCode::from(if error.use_stderr() { crate::OWN_FAILURE } else { 0 })
        })
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 86_400);
    let duration = quantity::duration(text)?;
    if !(Duration::from_millis(1)..=TEN_YEARS).contains(&duration) {
        return Err("it must lie between 1ms and ten years".to_owned());
    }
    Ok(duration)
}
