//! `gptui lines`.

use analysis::code::Measure;
use analysis::steps::Phase;
use analysis::table::Table;
use analysis::tables::lines::LineTable;
use analysis::units;
use anyhow::Result;
use trace::Job;

use super::report::{Report, ReportOptions};
use crate::output::Format;

const DEFAULT_LIMIT_FOR_PEOPLE: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: ReportOptions,
    /// Sort by this [default: the line most worth changing comes first]
    #[arg(long, value_enum)]
    sort: Option<SortOption>,
    /// Print at most this many lines [default: 20 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

/// The values of `--sort`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum SortOption {
    /// The most GPU idle time caused
    Idle,
    /// The most GPU time launched
    Gpu,
}

impl From<SortOption> for Measure {
    fn from(option: SortOption) -> Measure {
        match option {
            SortOption::Idle => Measure::IdleTime,
            SortOption::Gpu => Measure::GpuTime,
        }
    }
}

/// Prints the costliest lines of the window, and then what has no stack.
pub fn run(options: &Options) -> Result<()> {
    options.report.for_each(|report| print(options, report))
}

fn print(options: &Options, report: &Report<'_>) -> Result<()> {
    let limit = match options.limit {
        Some(limit) => limit,
        None if report.format == Format::Table => DEFAULT_LIMIT_FOR_PEOPLE,
        None => usize::MAX,
    };

    let totals = report.view.totals(report.window);
    let asked = options.sort.map(Measure::from);
    let mut steady = None;
    if asked.is_none() && report.view.has_stacks() {
        let job = Job::default();
        let steps = report.view.steps(&totals, &job);
        steady = Phase::steady(&report.view, &totals, steps.as_ref(), &job);
    }
    let steady_totals = steady.as_ref().map(|steady| &steady.totals);
    let mut table = LineTable::new(&report.view, &totals, steady_totals, asked);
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
    if report.view.has_left_out_stacks() {
        report.say(
            "the trace has more distinct stacks than are kept, so the later ones are unattributed",
        );
    }
    if report.format == Format::Table && options.sort.is_none() && !table.is_empty() {
        report.hint(match table.measure() {
            Measure::IdleTime => {
                "lines are in order of the idle time that they cause after start-up, which is an \
                 estimate where it has samples. gptui summary says what a change would gain"
            }
            Measure::GpuTime => {
                "the most GPU time comes first, as the lines cause little idle time"
            }
        });
    }
    Ok(())
}
