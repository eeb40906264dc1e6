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

const EXAMPLES: &str = "\
Examples:
  sampler --out trace.bin -- python infer.py   record a program and its children
  sampler --duration 30s                       record the sensors, and every program on standby
  sampler --pid 4121 --duration 10s            record a program that is already running
  gptui trace.bin                              look at the result

It exits as COMMAND did; with 125 for its own failure, and 126 or 127 if COMMAND cannot run.";

/// Records CUDA kernels, copies and board sensors into a trace that `gptui` shows.
#[derive(Parser)]
#[command(name = "sampler", version, after_help = EXAMPLES)]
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
    /// Run COMMAND with a sleeping probe, which any later `sampler` wakes
    Standby(Standby),
    /// Print the same as settings to paste, for a shell, systemd or Docker
    Env(Env),
    /// Check the board, driver, CUPTI, permissions and serial ports, and trace a real kernel
    Doctor(Doctor),
    /// List the hardware counters that this GPU offers
    Counters(ListCounters),
    #[command(hide = true)]
    CountersChild(CountersChild),
    /// Run a small CUDA program that needs only the driver, as in: sampler -- sampler workload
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
