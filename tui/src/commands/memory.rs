//! `gptui memory`.

use analysis::memory::Statement;
use analysis::steps;
use analysis::tables::memory::{MemoryOrder, MemoryReport};
use analysis::units;
use anyhow::Result;

use super::report::{Report, ReportOptions};
use crate::output::Format;

const DEFAULT_LIMIT_FOR_PEOPLE: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: ReportOptions,
    /// Give each of these a row
    #[arg(long, value_enum, default_value = "line")]
    by: Grouping,
    /// Sort the lines by this
    #[arg(long, value_enum, default_value = "peak")]
    sort: SortOption,
    /// Print at most this many lines [default: 20 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

/// The values of `--by`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Grouping {
    /// The line of your code that allocated
    Line,
    /// The process, the driver's allocations and PyTorch's tensors
    Layer,
}

/// The values of `--sort`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum SortOption {
    /// Those that held most when the most memory was in use
    Peak,
    /// Those that hold most at the end
    Live,
    /// Those that grew most
    Growth,
}

impl From<SortOption> for MemoryOrder {
    fn from(option: SortOption) -> MemoryOrder {
        match option {
            SortOption::Peak => MemoryOrder::Peak,
            SortOption::Live => MemoryOrder::Live,
            SortOption::Growth => MemoryOrder::Growth,
        }
    }
}

/// Prints who holds the GPU's memory in the window.
pub fn run(options: &Options) -> Result<()> {
    options.report.for_each(|report| print(options, report))
}

fn print(options: &Options, report: &Report<'_>) -> Result<()> {
    let view = &report.view;
    let has_tables = view.memory().next().is_some();
    let mut steady_start = None;
    if report.window.from.is_none() && has_tables {
        steady_start = steps::steady_start(view);
    }
    let statements = Statement::all(view, report.window, steady_start.unwrap_or(0));

    if options.by == Grouping::Layer {
        report.print(&MemoryReport::by_layer(view, &statements))?;
    } else {
        print_lines(options, report, &statements)?;
    }
    if report.format == Format::Table
        && let Some(largest) = statements.first()
    {
        let since = if steady_start.is_some() {
            "after start-up"
        } else {
            "in the window"
        };
        report.say(&format!(
            "live is at {}, the peak of {} in use at {}, and growth {since}",
            units::time_to(largest.now.time_ns(), 1_000_000),
            units::bytes(largest.peak.bytes_in_use()),
            units::time_to(largest.peak.time_ns(), 1_000_000),
        ));
    }
    let lost = statements.iter().map(|own| own.history.lost_ns(own.span));
    if let Some(lost_ns @ 1..) = lost.max() {
        report.say(&format!(
            "the tables of {} were lost, so peaks and allocations may have been higher",
            units::duration(lost_ns)
        ));
    }
    if view.left_out_memory_tables() > 0 {
        report.say(
            "the trace has more tables of memory than are kept, so the later ones are missing",
        );
    }
    Ok(())
}

fn print_lines(options: &Options, report: &Report<'_>, statements: &[Statement<'_>]) -> Result<()> {
    let limit = match options.limit {
        Some(limit) => limit,
        None if report.format == Format::Table => DEFAULT_LIMIT_FOR_PEOPLE,
        None => usize::MAX,
    };
    let mut table = MemoryReport::by_line(&report.view, statements, options.sort.into());
    let line_count = table.line_count();
    table.keep_first(limit);
    report.print(&table)?;

    if line_count > limit && options.limit.is_none() {
        let shown = units::count(limit as u64);
        let all = units::count(line_count as u64);
        report.say(&format!(
            "these are the first {shown} of {all}; --limit gives more"
        ));
    }
    Ok(())
}
