//! `gptui summary`.

use std::io::{IsTerminal, Write, stdout};

use analysis::Analysis;
use analysis::session::Recording;
use analysis::summary::{self, DeviceTable, Summary};
use analysis::table::Table;
use anyhow::{Context, Result, bail};
use trace::Job;

use super::report::{Opened, ReportOptions};
use crate::messages::warn_about;
use crate::output::{self, Format};

/// The width of the summary for people.
const COLUMNS: usize = 80;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub report: ReportOptions,
    /// List the steps that take longer than this from their first call to their last work, and why
    #[arg(long, value_name = "T", value_parser = parse_deadline)]
    pub deadline: Option<u64>,
}

fn parse_deadline(text: &str) -> Result<u64, &'static str> {
    let ns = quantity::nanoseconds(text).filter(|&ns| ns > 0);
    ns.ok_or("give a time above 0 with its unit, such as 33ms")
}

/// Prints the summary of the window.
pub fn run(options: &Options) -> Result<()> {
    let opened = options.report.open()?;
    let Opened { window, format, .. } = opened;
    let [Recording { name, view, .. }] = &opened.recordings[..] else {
        bail!("name one trace");
    };
    let analysis = Analysis::with_deadline(view, window, options.deadline, &Job::default())
        .context("the analysis was cancelled")?;
    if options.deadline.is_some() && analysis.latencies.deadline.is_none() {
        bail!("no step with GPU work repeats here, so --deadline has nothing to check");
    }
    match format {
        Format::Table => {
            let mut out = output::stdout();
            let files = options.report.sources.source_files();
            let text = summary::text(name, &analysis, &files, COLUMNS);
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
        warn_about(view);
    }
    Ok(())
}
