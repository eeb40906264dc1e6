//! `gptui metrics`.

use analysis::tables::metrics;
use anyhow::Result;

use super::report::ReportOptions;

/// Prints every sample that was taken in the window.
pub fn run(options: &ReportOptions) -> Result<()> {
    options.for_each(|report| {
        let row_count = report.stream(
            metrics::columns(),
            |_| None,
            |out| metrics::for_each_row(&report.view, report.window.span(), |row| out.push(row)),
        )?;
        report.finish(row_count, || metrics::NO_SAMPLES.into());
        Ok(())
    })
}
