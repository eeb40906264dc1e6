//! `gptui metrics`.

use analysis::tables::metrics;
use anyhow::Result;

use super::report::{Report, ReportOptions};
use crate::output::{self, RowWriter};

/// Prints every sample that was taken in the window.
pub fn run(options: &ReportOptions) -> Result<()> {
    let report = Report::open(options)?;
    let mut writer = RowWriter::new(output::stdout(), report.format, metrics::columns())?;
    metrics::for_each_row(&report.view, report.window.span(), |row| writer.push(row))?;
    let row_count = writer.finish()?;
    report.finish(row_count, || metrics::NO_SAMPLES.into());
    Ok(())
}
