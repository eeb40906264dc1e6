//! `gptui ranges`.

use std::sync::Arc;

use analysis::tables::ranges::{InstanceTable, RangeRow, RangeTable};
use anyhow::Result;
use trace::Job;

use super::report::{Report, ReportOptions};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: ReportOptions,
    /// List the slowest instances of each range
    #[arg(long)]
    slowest: bool,
}

/// Prints the ranges of the window, or their slowest instances.
pub fn run(options: &Options) -> Result<()> {
    options.report.for_each(|report| print(options, report))
}

fn print(options: &Options, report: &Report<'_>) -> Result<()> {
    let view = &report.view;
    let job = Job::default();
    view.expect_steps(report.window, &job);
    let totals = Arc::new(view.totals(report.window));
    let step_row = view
        .steps(&totals, &job)
        .and_then(|steps| RangeRow::of_steps(view, &totals, &steps, &job));

    let ranges = RangeTable::new(view, &totals, step_row);
    if options.slowest {
        report.print(&InstanceTable::new(ranges))
    } else {
        report.print(&ranges)
    }
}
