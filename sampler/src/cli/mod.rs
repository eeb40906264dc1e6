//! The command line.

mod options;
mod output_name;
mod turns;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

pub use self::options::{Graphs, Options, Switch};
use crate::sources::counters::child::CountersChild;
use crate::sources::probes::cupti_trial::TryCupti;
use crate::system::program::{CannotRun, OWN_FAILURE};
use crate::tools::control::client::ControlCommand;
use crate::tools::doctor::Doctor;
use crate::tools::env::Env;
use crate::tools::keygen;
use crate::tools::list_counters::ListCounters;
use crate::tools::standby::Standby;
use crate::tools::workload::Workload;

/// What `-h` prints. It fits 80x24.
const BRIEF_HELP: &str = "\
{about}

Usage: sampler [OPTIONS] -- python infer.py   Record a program and its children
       sampler [OPTIONS] --pid 4121           Record a program that is running
       sampler doctor                         Check that this machine can record
       gptui trace.bin                        Look at the result

Options:
  -o, --out FILE          Write to this file [default: trace.bin]
      --duration T        Stop recording after this long, such as 30s
      --delay T           Wait this long before recording
      --counters default  Measure why each kernel is slow
      --every T           Record for --duration once in each such period
      --ring T            Keep this much in memory, and write it on a --trigger
      --listen PORT       Let gptui watch the recording live
      --detach            Go on in the background, until `sampler stop`
  -q, --quiet             Print only warnings

`sampler --help` lists every option and tool.
";

const EXIT_STATUS: &str =
    "It exits as COMMAND did: with 126 or 127 if that cannot run, and 125 if it fails itself.";

/// Records what a CUDA program and its machine do, for `gptui` to show.
#[derive(Parser)]
#[command(name = "sampler", version, after_help = EXIT_STATUS)]
#[command(help_template = manual::unless_all_help_is_wanted(BRIEF_HELP))]
#[command(
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    subcommand_value_name = "TOOL"
)]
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
    Control(ControlCommand),
    /// Run COMMAND on standby, so that a later `sampler` can record it
    Standby(Standby),
    /// Print the settings that put a shell, service or container on standby
    Env(Env),
    /// Check that this machine can record, and say how to mend it
    Doctor(Doctor),
    /// List the hardware counters that this GPU offers
    Counters(ListCounters),
    #[command(hide = true)]
    CountersChild(CountersChild),
    /// Run a small CUDA program to try the sampler on
    Workload(Workload),
    /// Write a new key for --listen and its viewers
    Keygen { file: PathBuf },
    #[command(hide = true)]
    TryCupti(TryCupti),
}

impl Cli {
    /// Reads the command line. The error is the status to exit with, once help or the mistake has
    /// been printed.
    pub fn from_arguments() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            let _ = error.print();
            // A script could take clap's usual 2 for the status of COMMAND.
            if error.use_stderr() {
                ExitCode::from(OWN_FAILURE)
            } else {
                ExitCode::SUCCESS
            }
        })
    }
}

impl Tool {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Tool::Control(command) => command.run(),
            Tool::Standby(standby) => standby.run(),
            Tool::Env(env) => env.run(),
            Tool::Doctor(doctor) => doctor.run(),
            Tool::Counters(listing) => listing.run(),
            Tool::CountersChild(child) => Ok(child.run()),
            Tool::Workload(workload) => workload.run(),
            Tool::Keygen { file } => keygen::run(&file),
            Tool::TryCupti(trial) => Ok(trial.run()),
        }
    }
}

/// Says why a program cannot run. Its name may be that of a tool, misspelt.
pub fn explain(error: &CannotRun) -> String {
    if error.is_not_found()
        && let Some(meant) = manual::similar_subcommand::<Cli>(&error.program)
    {
        return format!(
            "there is no tool or program named {}. Did you mean: sampler {meant}",
            error.shown_name()
        );
    }
    error.to_string()
}
