//! The command line.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};

use crate::commands::{deploy, diff, gaps, kernels, ranges, save, show};
use crate::output::Format;
use crate::source::Source;
use crate::ui::Look;
use crate::window::Bounds;

const EXAMPLES: &str = "\
Examples:
  sampler --out trace.bin -- python infer.py    record a program
  gptui trace.bin                               look at its timeline; ? lists the keys
  gptui ssh://jetson -- python infer.py         record it there, and watch it here
  gptui summary trace.bin                       why its GPU waits, in plain words
  gptui kernels trace.bin --from steady --format csv";

/// Shows which CUDA kernels take the time, and why the GPU waits between them.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub source: Option<Source>,
    #[command(flatten)]
    pub bounds: Bounds,
    #[command(flatten)]
    pub look: Look,
    /// Also write all that arrives to this file
    #[arg(long, value_name = "FILE")]
    pub save: Option<std::path::PathBuf>,
}

impl Cli {
    /// Exits after printing help, or a mistake that clap can explain.
    pub fn from_arguments() -> Result<Self> {
        let arguments = crate::links::arguments();
        // Clap takes any unknown word for SOURCE, and would blame the word after it.
        if let Some(word) = arguments.get(1).filter(|word| is_bare_word(Path::new(word))) {
            let shown = word.display();
            if let Some(meant) = manual::similar_subcommand::<Cli>(word) {
                bail!("there is no command or file named {shown}. Did you mean: gptui {meant}");
            }
            if arguments.get(2).is_some_and(|next| Path::new(next).exists()) {
                bail!("there is no command named {shown}. `gptui --help` lists them");
            }
        }
        Ok(Cli::parse_from(arguments))
    }
}

/// Whether `word` is all letters and names neither a file nor a command.
fn is_bare_word(word: &Path) -> bool {
    let is_letters = word.to_str().filter(|word| word.chars().all(char::is_alphabetic));
    is_letters.is_some_and(|word| word != "help" && !Command::has_subcommand(word)) && !word.exists()
}

#[derive(Subcommand)]
pub enum Command {
    /// Findings, busy and idle time by cause, frames, and the top kernels
    Summary(Report),
    /// Time per kernel, with percentiles
    Kernels(kernels::Options),
    /// The longest gaps in GPU work, with their causes
    Gaps(gaps::Options),
    /// Time, GPU time and energy per NVTX range
    Ranges(ranges::Options),
    /// Every sample of load, clocks, power and temperature
    Metrics(Report),
    /// Every kernel, copy, call, range and mark, in order of start
    Events(Report),
    /// One frame of the viewer, as text
    Show(show::Options),
    /// Compare two traces per kernel and per range
    Diff(diff::Options),
    /// Record a link, cut a span, shrink another tool's trace, or export for Perfetto
    Save(save::Options),
    /// Copy the sampler to a node with ssh, and check the node
    Deploy(deploy::Deploy),
}

/// What all reports take.
#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub bounds: Bounds,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}
