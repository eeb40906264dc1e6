//! The summary of several recordings: what concerns them together, before the summary of each.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use trace::Span;

use super::fields::{FindingFields, Summary};
use crate::analysis::Analysis;
use crate::findings::{Finding, Gain, Stragglers};
use crate::ranks::{RankTable, Ranks};
use crate::session::{self, Recording};
use crate::source_files::SourceFiles;
use crate::table::Table;
use crate::units::{counted, duration};
use crate::{describe, text};

/// Lists the findings about whole jobs.
pub fn job_findings(ranks: &Ranks) -> Vec<Finding> {
    let stragglers = Stragglers::all(ranks);
    stragglers.map(|own| own.finding()).collect()
}

/// Writes a numbered finding with its line and its advice as inert lines.
pub fn finding_lines(
    number: usize,
    finding: &Finding,
    files: &SourceFiles,
    columns: usize,
) -> Vec<String> {
    let gain = finding.gain.map(Gain::describe).unwrap_or_default();
    [
        text::hang(&format!("{number}. "), &finding.text, columns),
        text::hang("   At ", &finding.place(files).unwrap_or_default(), columns),
        text::hang("   Next: ", &finding.advice, columns),
        text::hang("   Gain: ", &gain, columns),
    ]
    .concat()
}

/// Says what is known of a job's ranks when nobody is late enough for a finding.
pub fn why_no_straggler(ranks: &Ranks) -> &'static str {
    if ranks.comparisons.iter().any(|own| own.has_meetings()) {
        "no rank keeps the others waiting for long"
    } else {
        "no process was seen to wait for another, in a collective kernel or on the host"
    }
}

/// Lists what the reader should know of several recordings together.
pub fn job_notes(recordings: &[Recording], ranks: &Ranks) -> Vec<String> {
    [session::clock_notes(recordings), ranks.notes()].concat()
}

/// Writes the findings and the notes of several recordings as inert lines.
pub fn job_lines(
    recordings: &[Recording],
    ranks: &Ranks,
    files: &SourceFiles,
    columns: usize,
) -> Vec<String> {
    let mut lines = Vec::new();
    let findings = job_findings(ranks);
    for (number, finding) in (1..).zip(&findings) {
        lines.extend(finding_lines(number, finding, files, columns));
    }
    if findings.is_empty() {
        let why = format!("No straggler: {}.", why_no_straggler(ranks));
        lines.extend(text::wrap(&why, columns));
    }
    for note in job_notes(recordings, ranks) {
        lines.extend(text::hang("note: ", &note, columns));
    }
    lines
}

/// Says what several recordings are of, as inert text.
pub fn job_title(recordings: &[Recording]) -> String {
    let views = recordings.iter().map(|recording| &recording.view);
    let hosts: BTreeSet<&str> = recordings.iter().filter_map(Recording::host).collect();
    let jobs: BTreeSet<&str> = views.clone().filter_map(|own| own.facts().job()).collect();
    let span = views.map(|view| view.span()).reduce(Span::hull);
    let name_or_count = |names: BTreeSet<&str>, noun: &str| match names.first() {
        Some(only) if names.len() == 1 => format!("{noun} {}", text::cut(only, 40)),
        Some(_) => counted(names.len() as u64, noun),
        None => String::new(),
    };
    describe::dotted([
        counted(recordings.len() as u64, "recording"),
        name_or_count(jobs, "job"),
        name_or_count(hosts, "host"),
        duration(span.unwrap_or_default().duration()),
    ])
}

/// The summary of several recordings for programs. The names and the order of its fields are released
/// output.
#[derive(Serialize)]
pub struct JobSummary {
    complete: bool,
    kernels: u64,
    copies: u64,
    memsets: u64,
    lost_events: u64,
    notes: Vec<String>,
    devices: Vec<Value>,
    findings: Vec<Value>,
    ranks: Vec<Map<String, Value>>,
    recordings: Vec<Value>,
}

impl JobSummary {
    /// Begins with what concerns the recordings together.
    pub fn new(recordings: &[Recording], ranks: &Arc<Ranks>) -> serde_json::Result<Self> {
        let mut findings = Vec::new();
        for stragglers in Stragglers::all(ranks) {
            let peer = &stragglers.latest().peer;
            let finding = stragglers.finding();
            let fields = FindingFields::new(&finding);
            findings.push(with_origin(&fields, &peer.recording, peer.rank)?);
        }

        let table = RankTable::new(ranks);
        let mut columns = table.columns();
        columns.retain(|column| column.is_for_programs);
        let mut rows = Vec::new();
        for row in table.rows() {
            let mut fields = Map::new();
            for column in &columns {
                fields.insert(
                    column.field.into(),
                    serde_json::to_value(column.cell(&row))?,
                );
            }
            rows.push(fields);
        }

        Ok(JobSummary {
            complete: true,
            kernels: 0,
            copies: 0,
            memsets: 0,
            lost_events: 0,
            notes: job_notes(recordings, ranks),
            devices: Vec::new(),
            findings,
            ranks: rows,
            recordings: Vec::new(),
        })
    }

    /// Adds the analysis of the next recording.
    pub fn add(&mut self, recording: &Recording, analysis: &Analysis) -> serde_json::Result<()> {
        let summary = Summary::new(analysis);
        let rank = recording.rank();
        self.complete &= summary.complete;
        self.kernels += summary.kernels;
        self.copies += summary.copies;
        self.memsets += summary.memsets;
        self.lost_events = self.lost_events.saturating_add(summary.lost_events);
        for device in &summary.devices {
            self.devices.push(with_origin(device, recording, rank)?);
        }
        for finding in &analysis.findings {
            let is_of_job = |known: &Value| known["text"] == finding.text.as_str();
            let is_straggler = finding.kind == crate::findings::STRAGGLER;
            if !is_straggler || !self.findings.iter().any(is_of_job) {
                let fields = FindingFields::new(finding);
                self.findings.push(with_origin(&fields, recording, rank)?);
            }
        }

        let mut fields = with_origin(&summary, recording, rank)?;
        fields["offset_ns"] = recording.clock.offset_ns.into();
        fields["clock"] = recording.clock.basis.name().into();
        fields["skew_ns"] = recording.clock.skew_ns.into();
        fields["doubt_ns"] = recording.clock.doubt_ns.into();
        self.recordings.push(fields);
        Ok(())
    }
}

/// Turns a struct into an object, and adds the fields that say where it is from.
fn with_origin(
    fields: &impl Serialize,
    recording: &Recording,
    rank: Option<u32>,
) -> serde_json::Result<Value> {
    let mut object = serde_json::to_value(fields)?;
    object["host"] = recording.host().into();
    object["rank"] = rank.into();
    object["source"] = recording.name.as_str().into();
    Ok(object)
}
