//! The summary for people.

use trace::{Cause, DeviceTotals, Total};
use wire::{DeviceId, Kind};

use super::levels;
use super::steps::{self, Entry, TIME_RESOLUTION_NS};
use super::together::finding_lines;
use crate::analysis::Analysis;
use crate::source_files::SourceFiles;
use crate::units::{self, counted, duration, percent, share};
use crate::{describe, findings, text};

const MAX_FINDINGS: usize = 5;
const MAX_HOST_ACTIVITIES: usize = 5;
const MAX_KERNELS: usize = 5;

/// A remark that has fewer columns than this is cut, and not wrapped.
const MIN_WRAPPED_COLUMNS: usize = 30;

/// Writes the summary of the trace called `source` as inert lines, for a width of 36 `columns` or
/// more.
pub fn text(source: &str, analysis: &Analysis, files: &SourceFiles, columns: usize) -> String {
    let mut page = Page {
        analysis,
        files,
        columns,
        text: String::new(),
    };
    page.title(source);
    page.findings();
    for (&id, device) in &analysis.totals.devices {
        page.device(id, device);
    }
    page.kernels();
    page.line("");
    page.steps();
    page.sensors();
    page.recorded();
    page.text
}

/// The summary while it is being written. Each method adds one section.
struct Page<'a> {
    analysis: &'a Analysis,
    files: &'a SourceFiles,
    columns: usize,
    text: String,
}

impl Page<'_> {
    fn line(&mut self, line: &str) {
        self.text += line.trim_end();
        self.text.push('\n');
    }

    /// Adds wrapped text after a `lead`. An empty text adds nothing.
    fn paragraph(&mut self, lead: &str, text: &str) {
        for line in text::hang(lead, text, self.columns) {
            self.line(&line);
        }
    }

    fn title(&mut self, source: &str) {
        let facts = self.analysis.view.facts();
        let span = self.analysis.totals.span;
        let time = if span == self.analysis.view.span() {
            duration(span.duration())
        } else {
            format!("{} to {}", units::time(span.start), units::time(span.end))
        };
        let recording = describe::dotted([describe::hardware(facts), time]);
        let title = describe::dotted([source.to_owned(), recording.clone()]);
        if text::width(&title) <= self.columns {
            self.paragraph("", &title);
        } else {
            self.paragraph("", source);
            self.paragraph("", &recording);
        }
        if !facts.header.command.is_empty() {
            let command = text::squeeze(&facts.header.command, self.columns - 2);
            self.line(&format!("$ {command}"));
        }
        self.line("");
    }

    fn findings(&mut self) {
        let Analysis {
            view,
            totals,
            findings,
            ..
        } = self.analysis;
        for (number, finding) in (1..).zip(findings.iter().take(MAX_FINDINGS)) {
            if number > 1 {
                self.line("");
            }
            for line in finding_lines(number, finding, self.files, self.columns) {
                self.line(&line);
            }
        }
        if let Some(more @ 1..) = findings.len().checked_sub(MAX_FINDINGS) {
            let more = counted(more as u64, "smaller finding");
            self.line("");
            self.paragraph("", &format!("The JSON summary also has {more}."));
        }
        if totals.work.is_empty() {
            self.why_no_work();
        } else if findings.is_empty() {
            let is_whole = view
                .unknown()
                .iter()
                .all(|hole| hole.clip(totals.span).is_empty());
            let scope = if is_whole {
                "this run"
            } else {
                "the time that is known"
            };
            self.line(&format!("No findings: nothing stands out in {scope}."));
        }
        let notes = self.analysis.notes();
        if !notes.is_empty() {
            self.line("");
        }
        for note in notes {
            self.paragraph(&format!("{}: ", note.level.name()), &note.text);
        }
    }

    fn why_no_work(&mut self) {
        let why = describe::why_empty(&self.analysis.view);
        if self.analysis.findings.is_empty() {
            let Some(verdict) = levels::verdict(self.analysis) else {
                self.paragraph("", &format!("Nothing to report: {why}."));
                return;
            };
            self.paragraph("", verdict);
        }
        if !self.analysis.has_finding(findings::UNUSED_GPU) {
            self.paragraph("note: ", &why);
        }
    }

    fn device(&mut self, id: DeviceId, device: &DeviceTotals) {
        let name = self
            .analysis
            .view
            .facts()
            .devices
            .get(&id)
            .map(|device| text::cut(&device.name, 40));
        let start = units::time_to(device.window.start, TIME_RESOLUTION_NS);
        let end = units::time_to(device.window.end, TIME_RESOLUTION_NS);
        let mut time = format!("{start} to {end}");
        if self.has_much_start_up(device) {
            time += ", start-up included";
        }
        let title = [format!("GPU {id}"), name.unwrap_or_default(), time];
        self.line("");
        self.paragraph("", &describe::dotted(title));
        self.device_line(device, "busy", device.busy_ns, "");
        if device.communication_ns > 0 {
            self.device_line(
                device,
                "",
                device.communication_ns,
                "  only communication kernels",
            );
        }
        for cause in Cause::ALL
            .into_iter()
            .filter(|&cause| device.idle.causes[cause] > 0)
        {
            let label = format!("idle: {}", cause.name());
            self.device_line(
                device,
                &label,
                device.idle.causes[cause],
                describe::cause(cause),
            );
            if cause == Cause::Host {
                let min_ns = device.recorded_ns() / 100;
                let activities =
                    describe::host_activities(&device.idle, &self.analysis.names, min_ns);
                for activity in activities.iter().take(MAX_HOST_ACTIVITIES) {
                    self.device_line(device, "", activity.ns, &format!("  {}", activity.name));
                }
            }
        }
    }

    /// Whether start-up sets a device's shares well apart from those of the findings, which are of
    /// the steady state.
    fn has_much_start_up(&self, device: &DeviceTotals) -> bool {
        self.analysis.steps.as_ref().is_some_and(|steps| {
            let start_up_ns = steps.steady.start.saturating_sub(device.window.start);
            start_up_ns > device.window.duration() / 10
        })
    }

    /// Adds a line for some of a device's time, with its share.
    fn device_line(&mut self, device: &DeviceTotals, label: &str, ns: u64, remark: &str) {
        let part = percent(share(ns, device.recorded_ns()));
        let lead = format!("  {label:<15}{:>8} {part:>6}  ", duration(ns));
        let remark_columns = self.columns - text::width(&lead);
        // An indented remark is a name, and the others are explanations.
        if remark.is_empty() || remark.starts_with(' ') || remark_columns < MIN_WRAPPED_COLUMNS {
            self.line(&(lead + &text::cut(remark, remark_columns)));
        } else {
            self.paragraph(&lead, remark);
        }
    }

    fn kernels(&mut self) {
        let by_name = self.analysis.totals.work_by(|key| Some(key.name));
        if by_name.is_empty() {
            return;
        }
        let all_ns = by_name
            .iter()
            .map(|(_, work)| work.durations.total_ns())
            .total();
        self.line("");
        self.line(&format!("Most GPU time{:>13}", "count"));
        for (name, work) in by_name.iter().take(MAX_KERNELS) {
            let part = percent(share(work.durations.total_ns(), all_ns));
            let total = duration(work.durations.total_ns());
            let count = units::count(work.durations.count());
            let name = text::squeeze(self.analysis.names.short(*name), self.columns - 28);
            self.line(&format!("  {part:>5} {total:>8} {count:>9}  {name}"));
        }
    }

    fn steps(&mut self) {
        for Entry { heading, text } in steps::entries(self.analysis) {
            self.paragraph(&format!("{heading:<10}"), &text);
        }
    }

    fn sensors(&mut self) {
        // Without GPU work, the sensors are all that there is to say of a GPU.
        if self.analysis.totals.devices.is_empty() {
            for id in self.analysis.view.facts().gpus_with_sensors() {
                self.paragraph(
                    &format!("GPU {id:<6}"),
                    &levels::describe_gpu(self.analysis, id),
                );
            }
        }
        self.paragraph("Node      ", &levels::describe_node(self.analysis));
    }

    fn recorded(&mut self) {
        let Analysis {
            view,
            totals,
            names,
            ..
        } = self.analysis;
        let facts = view.facts();
        let counts = [Kind::Kernel, Kind::Copy, Kind::Memset]
            .map(|kind| counted(totals.count(kind), kind.name()));
        let processes = counted(facts.processes.len() as u64, "process");
        let exit = facts.exit.map_or(String::new(), |exit| {
            format!("; the program {}", describe::exit(exit))
        });
        self.paragraph(
            "Recorded  ",
            &format!("{} in {processes}{exit}", counts.join(", ")),
        );
        if !self.analysis.has_finding(findings::FAILURE)
            && let Some(failure) = describe::failure(facts, totals, names)
        {
            self.paragraph("Errors    ", &failure);
        }
    }
}
