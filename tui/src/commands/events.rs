//! `gptui events`.

use analysis::describe;
use analysis::tables::events;
use anyhow::Result;

use super::report::{Report, ReportOptions};
use crate::output::{self, RowWriter};

/// Prints every event that starts in the window.
pub fn run(options: &ReportOptions) -> Result<()> {
    let report = Report::open(options)?;
    let mut writer = RowWriter::new(
        output::stdout(),
        report.format,
        events::columns(&report.view),
    )?;
    events::for_each_row(&report.view, report.window.span(), |row| writer.push(row))?;
    let row_count = writer.finish()?;
    report.finish(row_count, || describe::why_empty(&report.view));
    Ok(())
}
