//! Reads the command line, and runs the command that it names.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};

use crate::commands::look::LookOptions;
use crate::commands::report::ReportOptions;
use crate::commands::{
    deploy, diff, events, gaps, kernels, lines, memory, metrics, ranges, ranks, save, show,
    summary, view,
};
use crate::links;
use crate::sources::Sources;
use crate::window::Bounds;

const EXAMPLES: &str = "\
Examples:
  sampler --out trace.bin -- python infer.py    record a program
  gptui trace.bin                               look at its timeline; ? lists the keys
  gptui ssh://jetson -- python infer.py         record it there, and watch it here
  gptui summary trace.bin                       why its GPU waits, in plain words
  gptui lines trace.bin                         the lines of your code that are to blame
  gptui ranks traces/                           the rank that the others wait for
  gptui kernels trace.bin --from steady --format csv";

/// Shows which CUDA kernels take the time, and why the GPU waits between them.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    sources: Option<Sources>,
    #[command(flatten)]
    bounds: Bounds,
    #[command(flatten)]
    look: LookOptions,
    /// Also write all that arrives to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

impl Cli {
    /// Reads the program's arguments. It exits after printing help, or a mistake that clap can
    /// explain.
    pub fn from_arguments() -> Result<Self> {
        let arguments = links::arguments();
        // Clap takes any unknown word for SOURCE, and would blame the word after it.
        if let Some(word) = arguments.get(1)
            && is_bare_word(Path::new(word))
        {
            let shown = word.display();
            if let Some(meant) = manual::similar_subcommand::<Cli>(word) {
                bail!("there is no command or file named {shown}. Did you mean: gptui {meant}");
            }
            if arguments
                .get(2)
                .is_some_and(|next| Path::new(next).exists())
            {
                bail!("there is no command named {shown}. `gptui --help` lists them");
            }
        }
        Ok(Cli::parse_from(arguments))
    }

    /// Runs the command, or the viewer if there is none.
    pub fn run(self) -> Result<ExitCode> {
        let Some(command) = self.command else {
            let sources = self
                .sources
                .context("name a trace, as in: gptui trace.bin")?;
            return view::run(sources, self.bounds, self.look, self.save.as_deref());
        };
        match command {
            Command::Summary(options) => summary::run(&options)?,
            Command::Kernels(options) => kernels::run(&options)?,
            Command::Gaps(options) => gaps::run(&options)?,
            Command::Lines(options) => lines::run(&options)?,
            Command::Memory(options) => memory::run(&options)?,
            Command::Ranges(options) => ranges::run(&options)?,
            Command::Ranks(options) => ranks::run(&options)?,
            Command::Metrics(options) => metrics::run(&options)?,
            Command::Events(options) => events::run(&options)?,
            Command::Show(options) => show::run(&options)?,
            Command::Diff(options) => return diff::run(&options),
            Command::Save(arguments) => save::run(arguments)?,
            Command::Deploy(options) => deploy::run(&options)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether a word is all letters and names neither a file nor a command.
fn is_bare_word(word: &Path) -> bool {
    let Some(text) = word.to_str() else {
        return false;
    };
    let is_command = text == "help" || Command::has_subcommand(text);
    text.chars().all(char::is_alphabetic) && !is_command && !word.exists()
}

#[derive(Subcommand)]
enum Command {
    /// Findings, busy and idle time by cause, steps, and the top kernels
    Summary(summary::Options),
    /// Time per kernel, with percentiles
    Kernels(kernels::Options),
    /// The longest gaps in GPU work, with their causes
    Gaps(gaps::Options),
    /// GPU time launched and idle time caused, per line of your code
    Lines(lines::Options),
    /// GPU memory held, at the peak and grown, per line of your code or per layer
    Memory(memory::Options),
    /// Time, GPU time and energy per NVTX range
    Ranges(ranges::Options),
    /// Which rank keeps the others waiting, by how much, in which steps, and why
    Ranks(ranks::Options),
    /// Every sample of load, clocks, power and temperature
    Metrics(ReportOptions),
    /// Every kernel, copy, call, range, mark and host sample, in order of start
    Events(ReportOptions),
    /// One screen of the viewer, as text
    Show(show::Options),
    /// Compare two traces: their pace, lines, kernels and ranges
    Diff(diff::Options),
    /// Record a link, cut a span, shrink another tool's trace, or export for Perfetto, pprof or SQL
    Save(save::Arguments),
    /// Copy the sampler to a node with ssh, and check the node
    Deploy(deploy::Options),
}
