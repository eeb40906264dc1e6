//! `gptui kernels`.

use std::io::{self, Write};
use std::sync::Arc;

use analysis::code::words;
use analysis::counters::Counters;
use analysis::table::Table;
use analysis::tables::kernels::{By, KernelRow, KernelTable};
use analysis::text;
use anyhow::Result;
use printable::inert;
use trace::Job;

use super::report::{Report, ReportOptions};
use crate::output::{self, Format};

/// Every counter of this many first rows is printed below the table.
const ROWS_IN_FULL: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: ReportOptions,
    /// Give each name a row for every one of these
    #[arg(long, value_enum, default_value_t)]
    by: ByOption,
    /// List copies and memsets, with their bandwidth, in place of kernels
    #[arg(long)]
    copies: bool,
}

/// The values of `--by`.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ByOption {
    #[default]
    Name,
    /// The innermost NVTX range that it was launched in
    Range,
    Device,
    Process,
    /// Grid, block, registers and shared memory
    Shape,
    /// The line of your code that launched it
    Line,
}

impl From<ByOption> for By {
    fn from(option: ByOption) -> By {
        match option {
            ByOption::Name => By::Name,
            ByOption::Range => By::Range,
            ByOption::Device => By::Device,
            ByOption::Process => By::Process,
            ByOption::Shape => By::Shape,
            ByOption::Line => By::Line,
        }
    }
}

/// Prints the kernels or the copies of the window. People also get what the counters say.
pub fn run(options: &Options) -> Result<()> {
    options.report.for_each(|report| print(options, report))
}

fn print(options: &Options, report: &Report<'_>) -> Result<()> {
    let view = &report.view;
    let by = By::from(options.by);
    let totals = Arc::new(view.totals(report.window));
    if by == By::Line && totals.launched.is_empty() && !totals.work.is_empty() {
        report.say(&words::why_no_stacks(view, true));
    }
    if options.copies {
        return report.print(&KernelTable::copies(view, &totals, by));
    }

    let counters = Arc::new(Counters::new(view, totals.span, &Job::default()));
    let table = KernelTable::kernels(view, &totals, &counters, by);
    report.print(&table)?;
    if table.has_counters() && report.format == Format::Table {
        explain_counters(&table, by)?;
    }
    Ok(())
}

/// Prints each row's verdict, or why it has none, and all counters of the first rows.
fn explain_counters(table: &KernelTable, by: By) -> io::Result<()> {
    let mut out = output::stdout();
    writeln!(
        out,
        "\nSM and memory are shares of the peak. ~ marks an estimate, \
         and * a first launch, with cold caches."
    )?;

    for (index, row) in table.rows().enumerate() {
        writeln!(out, "\n{}", text::squeeze(&title(&row, by), 160))?;
        let profile = &row.usage().profile;
        if let Some(verdict) = &profile.verdict {
            writeln!(out, "  {}", inert(verdict))?;
        }
        if let Some(provenance) = profile.provenance() {
            writeln!(out, "  {}", inert(&provenance))?;
        }

        // Without a verdict, the counters were asked for by name and are the point.
        if index < ROWS_IN_FULL || profile.verdict.is_none() {
            for reading in &profile.readings {
                let label = text::pad(&inert(reading.label()), 52, false);
                writeln!(out, "    {label} {}", inert(&reading.in_full()))?;
            }
        }
    }
    out.flush()
}

fn title(row: &KernelRow, by: By) -> String {
    if by == By::Name {
        return row.short_name().to_owned();
    }
    format!(
        "{} ({})",
        row.short_name(),
        row.part_name().as_deref().unwrap_or("-")
    )
}
