//! `gptui gaps`.

use std::sync::Arc;

use analysis::table::Table;
use analysis::tables::gaps::GapTable;
use analysis::units;
use anyhow::Result;

use super::report::{Report, ReportOptions};
use crate::output::Format;

const DEFAULT_LIMIT_FOR_PEOPLE: usize = 20;
const DEFAULT_LIMIT_FOR_PROGRAMS: usize = 1_000_000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: ReportOptions,
    /// Sum up the gaps between the same two kernels
    #[arg(long)]
    repeating: bool,
    /// Print at most this many rows [default: 20 in a table, else 1000000]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

/// Prints the longest gaps of the window, or those that repeat.
pub fn run(options: &Options) -> Result<()> {
    options.report.for_each(|report| print(options, report))
}

fn print(options: &Options, report: &Report<'_>) -> Result<()> {
    let limit = match options.limit {
        Some(limit) => limit,
        None if report.format == Format::Table => DEFAULT_LIMIT_FOR_PEOPLE,
        None => DEFAULT_LIMIT_FOR_PROGRAMS,
    };

    let gaps_to_keep = if options.repeating { 0 } else { limit };
    let totals = Arc::new(report.view.totals_with_gaps(report.window, gaps_to_keep));
    let table = if options.repeating {
        GapTable::repeating(&report.view, &totals)
    } else {
        GapTable::longest(&report.view, &totals)
    };
    report.print_first(&table, limit)?;

    let available = if options.repeating {
        table.len() as u64
    } else {
        table.gap_count()
    };
    if available > limit as u64 && options.limit.is_none() {
        let shown = units::count(limit as u64);
        report.say(&format!(
            "these are the first {shown} of {}; --limit gives more",
            units::count(available)
        ));
    }
    Ok(())
}
