//! `gptui ranks`.

use std::io::Write;
use std::sync::Arc;

use analysis::ranks::{Effort, LateStepTable, RankTable, Ranks};
use analysis::summary;
use analysis::table::Table;
use anyhow::{Context, Result};
use trace::Job;

use super::report::ReportOptions;
use super::summary::COLUMNS;
use crate::messages::say;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: ReportOptions,
    /// List each step in which a rank is late
    #[arg(long)]
    steps: bool,
}

/// Prints how each rank fares, or the late steps. People also get the finding.
pub fn run(options: &Options) -> Result<()> {
    let opened = options.report.open()?;
    let job = Job::default();
    let ranks = Ranks::new(&opened.recordings, opened.window, Effort::All, &job);
    let ranks = Arc::new(ranks.context("the comparison was cancelled")?);
    if options.steps {
        print(&LateStepTable(ranks.clone()), opened.format)?;
    } else {
        print(&RankTable::new(&ranks), opened.format)?;
    }

    let findings = summary::job_findings(&ranks);
    if findings.is_empty() {
        say(summary::why_no_straggler(&ranks));
    } else if opened.format == Format::Table && !options.steps {
        let files = options.report.sources.source_files();
        let mut out = output::stdout();
        writeln!(out)?;
        for (number, finding) in (1..).zip(&findings) {
            let lines = summary::finding_lines(number, finding, &files, COLUMNS);
            writeln!(out, "{}", lines.join("\n"))?;
        }
        out.flush()?;
    }
    opened.warn();
    for note in summary::job_notes(&opened.recordings, &ranks) {
        say(&note);
    }
    Ok(())
}

fn print(table: &impl Table, format: Format) -> Result<()> {
    if output::print(format, table.columns(), table.rows())? == 0 {
        say(&table.why_empty());
    }
    Ok(())
}
