//! `gptui summary`.

use std::io::{self, Write, stdout};
use std::sync::Arc;

use analysis::Analysis;
use analysis::findings::Stragglers;
use analysis::ranks::{Effort, RankTable, Ranks};
use analysis::session::Recording;
use analysis::summary::{self, DeviceTable, JobSummary, Summary};
use analysis::table::Table;
use anyhow::{Context, Result, bail};
use trace::Job;

use super::report::{Opened, ReportOptions};
use crate::messages::{Warnings, say};
use crate::output::{self, Format};

/// The width of the summary for people.
pub const COLUMNS: usize = 80;

/// Of more recordings than this, people get the summaries of the straggler and of one other.
const MAX_PAGES: usize = 4;

/// The columns of `gptui ranks` that fit into the summary.
const RANK_FIELDS: [&str; 9] = [
    "host",
    "rank",
    "source",
    "pid",
    "gpu_ns",
    "waiting_ns",
    "waiting_percent",
    "waiting_for",
    "late_ns",
];

const CANCELLED: &str = "the analysis was cancelled";
const NOTHING_TO_CHECK: &str =
    "no step with GPU work repeats here, so --deadline has nothing to check";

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
    if opened.is_several {
        print_several(options, &opened)
    } else {
        print_one(options, &opened)
    }
}

fn print_one(options: &Options, opened: &Opened) -> Result<()> {
    let recording = &opened.recordings[0];
    let job = Job::default();
    let analysis = Analysis::with_deadline(&recording.view, opened.window, options.deadline, &job)
        .context(CANCELLED)?;
    if options.deadline.is_some() && analysis.latencies.deadline.is_none() {
        bail!(NOTHING_TO_CHECK);
    }
    match opened.format {
        Format::Table => print_page(options, recording, &analysis)?,
        Format::Json => output::write_json_document(output::stdout(), &Summary::new(&analysis))?,
        Format::Csv => {
            let summary = Summary::new(&analysis);
            let table = DeviceTable(&summary);
            output::print(opened.format, table.columns(), table.rows())?;
        }
    }
    // The text for people has the warnings in it.
    if opened.format != Format::Table {
        opened.warn();
    }
    Ok(())
}

fn print_page(options: &Options, recording: &Recording, analysis: &Analysis) -> io::Result<()> {
    let files = options.report.sources.source_files();
    let mut out = output::stdout();
    out.write_all(summary::text(&recording.name, analysis, &files, COLUMNS).as_bytes())?;
    out.flush()
}

fn print_several(options: &Options, opened: &Opened) -> Result<()> {
    let job = Job::default();
    let ranks = Ranks::new(&opened.recordings, opened.window, Effort::Bounded, &job);
    let ranks = Arc::new(ranks.context(CANCELLED)?);
    let analyse = |recording: &Recording| -> Result<Analysis> {
        let deadline = options.deadline;
        let analysis = Analysis::among(recording, ranks.clone(), opened.window, deadline, &job)
            .context(CANCELLED)?;
        if deadline.is_some() && analysis.latencies.deadline.is_none() {
            opened.say_of(recording, NOTHING_TO_CHECK);
        }
        Ok(analysis)
    };

    match opened.format {
        Format::Table => {
            print_job(options, opened, &ranks)?;
            let shown = recordings_to_show(&opened.recordings, &ranks);
            for recording in &shown {
                let analysis = analyse(recording)?;
                writeln!(stdout(), "\n{}", "─".repeat(COLUMNS))?;
                print_page(options, recording, &analysis)?;
            }
            let without_page = opened
                .recordings
                .iter()
                .filter(|recording| shown.iter().all(|own| own.position != recording.position));
            Warnings::of(without_page).say(true);
            if shown.len() < opened.recordings.len() {
                say(&format!(
                    "these are the summaries of {} of the {} recordings; --format csv or json gives all",
                    shown.len(),
                    opened.recordings.len()
                ));
            }
            Ok(())
        }
        Format::Json => {
            let mut summary = JobSummary::new(&opened.recordings, &ranks)?;
            for recording in &opened.recordings {
                summary.add(recording, &analyse(recording)?)?;
            }
            output::write_json_document(output::stdout(), &summary)?;
            opened.warn();
            Ok(())
        }
        Format::Csv => opened.for_each(|report| {
            let analysis = analyse(report.recording)?;
            report.print_rows(&DeviceTable(&Summary::new(&analysis)), usize::MAX)?;
            Ok(())
        }),
    }
}

/// Prints what concerns the recordings together, and a line for each rank.
fn print_job(options: &Options, opened: &Opened, ranks: &Arc<Ranks>) -> io::Result<()> {
    let files = options.report.sources.source_files();
    let lines = summary::job_lines(&opened.recordings, ranks, &files, COLUMNS);
    let title = summary::job_title(&opened.recordings);
    writeln!(stdout(), "{title}\n\n{}\n", lines.join("\n"))?;

    let table = RankTable::new(ranks);
    let mut columns = table.columns();
    columns.retain(|column| RANK_FIELDS.contains(&column.field));
    output::print(Format::Table, columns, table.rows()).map(drop)
}

fn recordings_to_show<'a>(recordings: &'a [Recording], ranks: &Ranks) -> Vec<&'a Recording> {
    if recordings.len() <= MAX_PAGES {
        return recordings.iter().collect();
    }
    let stragglers = Stragglers::all(ranks).take(MAX_PAGES - 1);
    let late: Vec<usize> = stragglers
        .map(|own| own.latest().peer.recording.position)
        .collect();
    let (mut shown, others): (Vec<_>, Vec<_>) = recordings
        .iter()
        .partition(|recording| late.contains(&recording.position));
    shown.extend(others.first());
    shown
}
