//! `gptui summary`.

use std::io::{IsTerminal, Write, stdout};

use analysis::Analysis;
use analysis::summary::{self, DeviceTable, Summary};
use analysis::table::Table;
use anyhow::{Context, Result};
use trace::Job;

use super::report::{Report, ReportOptions};
use crate::messages::warn_about;
use crate::output::{self, Format};

/// The width of the summary for people.
const COLUMNS: usize = 80;

/// Prints the summary of the window.
pub fn run(options: &ReportOptions) -> Result<()> {
    let Report {
        view,
        window,
        format,
    } = Report::open(options)?;
    let analysis =
        Analysis::new(&view, window, &Job::default()).context("the analysis was cancelled")?;
    match format {
        Format::Table => {
            let mut out = output::stdout();
            let files = options.source.source_files();
            let text = summary::text(&options.source.name(), &analysis, &files, COLUMNS);
            out.write_all(text.as_bytes())?;
            out.flush()?;
        }
        Format::Json => output::write_json_document(output::stdout(), &Summary::new(&analysis))?,
        Format::Csv => {
            let summary = Summary::new(&analysis);
            let table = DeviceTable(&summary);
            output::print(format, table.columns(), table.rows())?;
        }
    }

    // The text that a person is looking at has the warnings in it.
    if format != Format::Table || !stdout().is_terminal() {
        warn_about(&view);
    }
    Ok(())
}
