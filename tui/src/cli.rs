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

/// What `-h` prints. It fits 80x24.
const BRIEF_HELP: &str = "\
{about}

Usage: sampler -- python infer.py     Record a program into trace.bin
       gptui trace.bin                Look at it; ? lists the keys
       gptui ssh://HOST -- COMMAND    Record there, and watch it here
       gptui COMMAND trace.bin        Print a report

Commands:
  summary  Say why the GPU waits, at which line, and what to change
  lines    List the GPU time and the idle time of each line of your code
  kernels  List the time of each kernel
  gaps     List the longest gaps in the GPU's work, with their causes
  memory   List the GPU memory that each line of your code holds
  ranks    Say which rank keeps the others waiting, and why
  diff     Compare two traces
  save     Record a link, cut a trace, or export it for Perfetto, pprof or SQL

Options:
  --from T, --to T    Keep to this time, such as 1.5s; `steady` skips start-up
  --format csv|json   Print a report for a program to read

`gptui --help` lists every command and option, and `gptui COMMAND -h` its own.
";

const EXAMPLES: &str = "\
Examples:
  sampler --out trace.bin -- python infer.py   Record a program
  gptui trace.bin                              Look at it; ? lists the keys
  gptui ssh://jetson -- python infer.py        Record there, and watch it here
  gptui summary trace.bin                      Ask why its GPU waits
  gptui ranks traces/                          Find the rank that is late
  gptui kernels trace.bin --from steady --format csv";

/// Shows which CUDA kernels take the time, and why the GPU waits between them.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
#[command(help_template = manual::unless_all_help_is_wanted(BRIEF_HELP))]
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
    /// Say why the GPU waits, at which line, and what to change
    Summary(summary::Options),
    /// List the time of each kernel
    Kernels(kernels::Options),
    /// List the longest gaps in the GPU's work, with their causes
    Gaps(gaps::Options),
    /// List the GPU time and the idle time of each line of your code
    Lines(lines::Options),
    /// List the GPU memory that each line of your code holds
    Memory(memory::Options),
    /// List the time, GPU time and energy of each NVTX range
    Ranges(ranges::Options),
    /// Say which rank keeps the others waiting, and why
    Ranks(ranks::Options),
    /// List every reading of load, clocks, power and temperature
    Metrics(ReportOptions),
    /// List every kernel, copy, call, range, mark and host sample
    Events(ReportOptions),
    /// Print one screen of the viewer as text
    Show(show::Options),
    /// Compare two traces
    Diff(diff::Options),
    /// Record a link, cut a trace, or export it for Perfetto, pprof or SQL
    Save(save::Arguments),
    /// Copy the sampler to a node with ssh, and check the node
    Deploy(deploy::Options),
}
