//! `gptui summary`.

mod fields;
mod json;
mod sensors;
mod words;

use std::io::Write;

use anyhow::{Context, Result};
use trace::Job;

pub use words::text;

use crate::analysis::Analysis;
use crate::cli::Report;
use crate::output::{self, Format};

pub fn run(report: &Report) -> Result<()> {
    let (view, window) = report.open()?;
    let analysis = Analysis::new(&view, window, &Job::default()).context("the analysis was cancelled")?;
    let mut out = output::stdout();
    match report.format {
        Format::Table => out.write_all(text(&report.source.name(), &analysis, 80).as_bytes())?,
        Format::Json => json::write(&mut out, &analysis)?,
        Format::Csv => fields::write_csv(&mut out, &analysis)?,
    }
    out.flush()?;
    // A table that a person is looking at has its warnings in it.
    if report.format != Format::Table || !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        super::warn(&view);
    }
    Ok(())
}
