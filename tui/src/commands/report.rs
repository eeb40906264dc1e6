//! The options and the steps that all reports share.

use analysis::table::Table;
use analysis::turns;
use anyhow::Result;
use trace::{View, Window};

use crate::messages::{say, warn_about};
use crate::output::{self, Format};
use crate::source::Source;
use crate::window::Bounds;

/// The options that all reports take.
#[derive(clap::Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub bounds: Bounds,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// A trace that has been read for a report.
pub struct Report {
    pub view: View,
    pub window: Window,
    pub format: Format,
}

impl Report {
    /// Reads the source, and finds the window in it.
    pub fn open(options: &ReportOptions) -> Result<Report> {
        let view = options.source.load_for(&options.bounds)?;
        let window = options.bounds.resolve(&view)?;
        Ok(Report {
            view,
            window,
            format: options.format,
        })
    }

    /// Prints a table, and [finishes](Self::finish) the report.
    pub fn print(&self, table: &impl Table) -> Result<()> {
        self.print_first(table, usize::MAX)
    }

    /// Prints up to `max_rows` of a table, and [finishes](Self::finish) the report.
    pub fn print_first(&self, table: &impl Table, max_rows: usize) -> Result<()> {
        let row_count = output::print(self.format, table.columns(), table.rows().take(max_rows))?;
        self.finish(row_count, || table.why_empty());
        Ok(())
    }

    /// Ends the report with the trace's warnings, and with the reason if it has no rows.
    pub fn finish(&self, row_count: u64, why_empty: impl FnOnce() -> String) {
        warn_about(&self.view);
        if let Some(note) = turns::note(&self.view, self.window.span()) {
            say(&note);
        }
        if row_count == 0 {
            say(&why_empty());
        }
    }
}
