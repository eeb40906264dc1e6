//! `gptui events`.

use analysis::describe;
use analysis::tables::events;
use anyhow::Result;

use super::report::ReportOptions;

/// Prints every event that starts in the window.
pub fn run(options: &ReportOptions) -> Result<()> {
    options.for_each(|report| {
        let row_count = report.stream(
            events::columns(&report.view),
            |row| Some(row.item.process),
            |out| events::for_each_row(&report.view, report.window.span(), |row| out.push(row)),
        )?;
        report.finish(row_count, || describe::why_empty(&report.view));
        Ok(())
    })
}
