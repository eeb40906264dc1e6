//! `gptui kernels`.

use std::io::{self, Write};
use std::sync::Arc;

use analysis::code::words;
use analysis::counters::{Counters, Profile};
use analysis::source_files::SourceFiles;
use analysis::table::Table;
use analysis::tables::kernels::{By, KernelTable};
use analysis::text;
use anyhow::Result;
use printable::inert;
use trace::Job;

use super::report::{Report, ReportOptions};
use crate::output::{self, Format};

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
    if (table.has_counters() || table.has_stalls()) && report.format == Format::Table {
        explain_counters(&table, &options.report.sources.source_files())?;
    }
    Ok(())
}

/// Prints each row's verdict or why it has none, its faults, its stalls, and the counters that
/// those do not speak for.
fn explain_counters(table: &KernelTable, files: &SourceFiles) -> io::Result<()> {
    let mut out = output::stdout();
    if table.has_counters() {
        writeln!(
            out,
            "\nSM and memory are shares of the peak. ~ marks an estimate, \
             and * a first launch, with cold caches."
        )?;
    }

    for row in table.rows() {
        writeln!(out, "\n{}", text::squeeze(&row.title(), 160))?;
        let profile = &row.usage().profile;
        for line in explanation(profile, files) {
            writeln!(out, "  {}", inert(&line))?;
        }
        for reading in profile.further_readings() {
            let label = text::pad(&inert(reading.label()), 52, false);
            writeln!(out, "    {label} {}", inert(&reading.in_full()))?;
        }
    }
    out.flush()
}

fn explanation(profile: &Profile, files: &SourceFiles) -> Vec<String> {
    let mut lines = Vec::from_iter(profile.verdict.clone());
    for fault in &profile.faults {
        lines.push(fault.describe());
        let source = fault
            .stack
            .as_ref()
            .and_then(|stack| files.line_of(stack.location()));
        lines.extend(source.map(|source| format!("    {source}")));
        lines.push(format!("  Next: {}", fault.remedy_with_gain()));
    }
    lines.extend(profile.describe_stalls());
    lines.extend(profile.describe_lines());
    lines.extend(profile.provenance());
    lines
}
