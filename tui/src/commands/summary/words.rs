//! The summary for people.

use trace::{Cause, DeviceTotals, Total};
use wire::Kind;

use super::sensors;
use crate::analysis::Analysis;
use crate::units::{self, counted, duration, percent, share};
use crate::{describe, text};

const MAX_FINDINGS: usize = 5;
const MAX_KERNELS: usize = 5;

struct Page {
    text: String,
    columns: usize,
}

impl Page {
    fn line(&mut self, line: &str) {
        self.text = std::mem::take(&mut self.text) + line.trim_end() + "\n";
    }

    fn paragraph(&mut self, lead: &str, text: &str) {
        text::hang(lead, text, self.columns).iter().for_each(|line| self.line(line));
    }
}

/// Inert lines for a width of 36 or more.
pub fn text(source: &str, analysis: &Analysis, columns: usize) -> String {
    let mut page = Page { text: String::new(), columns };
    write(&mut page, source, analysis);
    page.text
}

fn write(out: &mut Page, source: &str, analysis: &Analysis) {
    let Analysis { view, totals, names, findings, .. } = analysis;
    let facts = view.facts();
    let time = match totals.span == view.span() {
        true => duration(totals.span.duration()),
        false => format!("{} to {}", units::time(totals.span.start), units::time(totals.span.end)),
    };
    let title = [source.to_owned(), text::cut(&facts.header.command, 60), describe::hardware(facts), time];
    out.paragraph("", &describe::dotted(title));
    out.line("");

    for (number, finding) in (1..).zip(findings.iter().take(MAX_FINDINGS)) {
        out.paragraph(&format!("{number}. "), &finding.text);
        out.paragraph("   Next: ", &finding.next_step);
    }
    if totals.work.is_empty() {
        write_without_work(out, analysis);
    } else if findings.is_empty() {
        let is_whole = !view.unknown().iter().any(|hole| !hole.clip(totals.span).is_empty());
        out.line(&format!(
            "No findings: nothing stands out in {}.",
            if is_whole { "this run" } else { "the time that is known" }
        ));
    }
    for (level, note) in analysis.notes() {
        out.paragraph(&format!("{}: ", level.name()), &note);
    }

    for (&id, device) in &totals.devices {
        write_device(out, analysis, id, device);
    }
    write_kernels(out, analysis);
    out.line("");
    if let Some(frames) = &analysis.frames {
        let figure = |percent| duration(frames.durations.percentile(percent).unwrap_or(0));
        let (count, name) = (counted(frames.durations.count(), "run"), describe::frames_name(frames, names));
        let (median, steady) =
            (duration(frames.durations.median().unwrap_or(0)), units::time_to(frames.steady.start, 1_000_000));
        let text = format!(
            "{count} of {name}: median {median}, p99 {}, max {}; steady from {steady}",
            figure(99),
            figure(100)
        );
        out.paragraph("Frames    ", &text);
    }
    for (id, readings) in sensors::gpus(analysis) {
        out.paragraph(&format!("GPU {id:<6}"), &readings);
    }
    out.paragraph("Node      ", &sensors::node(analysis));
    let counts = [(Kind::Kernel, "kernel"), (Kind::Copy, "copy"), (Kind::Memset, "memset")];
    let counts = counts.map(|(kind, noun)| counted(totals.count(kind), noun)).join(", ");
    let exit = facts.exit.map_or(String::new(), |exit| format!("; the program {}", describe::exit(exit)));
    out.paragraph("Recorded  ", &format!("{counts} in {}{exit}", counted(facts.processes.len() as u64, "process")));
    let is_a_finding = findings.iter().any(|finding| finding.kind == "failure");
    out.paragraph("Errors    ", &describe::failure(facts, totals, names).filter(|_| !is_a_finding).unwrap_or_default())
}

fn write_without_work(out: &mut Page, analysis: &Analysis) {
    let why = describe::why_empty(&analysis.view);
    if analysis.findings.is_empty() {
        let Some(verdict) = sensors::verdict(analysis) else {
            return out.paragraph("", &format!("Nothing to report: {why}."));
        };
        out.paragraph("", verdict);
    }
    if !analysis.findings.iter().any(|finding| finding.kind == "unused_gpu") {
        out.paragraph("note: ", &why);
    }
}

fn write_device(out: &mut Page, analysis: &Analysis, id: wire::DeviceId, device: &DeviceTotals) {
    let name = analysis.view.facts().devices.get(&id).map_or(String::new(), |device| text::cut(&device.name, 40));
    let (start, end) = (units::time_to(device.window.start, 1_000_000), units::time_to(device.window.end, 1_000_000));
    out.line(&format!("\n{}", describe::dotted([format!("GPU {id}"), name, format!("{start} to {end}")])));
    let mut line = |what: &str, ns: u64, why: &str| {
        let part = percent(share(ns, device.window.duration()));
        out.line(&format!("  {what:<15}{:>8} {part:>6}  {}", duration(ns), text::cut(why, out.columns - 34)))
    };
    line("busy", device.busy_ns, "");
    if device.communication_ns > 0 {
        line("", device.communication_ns, "  only communication kernels");
    }
    for cause in Cause::ALL.into_iter().filter(|&cause| device.idle.causes[cause] > 0) {
        line(&format!("idle: {}", cause.name()), device.idle.causes[cause], describe::cause(cause));
        let activities = describe::host_activities(&device.idle, &analysis.names, device.window.duration() / 100);
        for (what, ns) in activities.into_iter().filter(|_| cause == Cause::Host).take(5) {
            line("", ns, &format!("  {what}"));
        }
    }
}

fn write_kernels(out: &mut Page, analysis: &Analysis) {
    let work = analysis.totals.work_by(|key| Some(key.name));
    let all_ns = work.iter().map(|(_, work)| work.durations.total_ns()).total();
    if !work.is_empty() {
        out.line(&format!("\nMost GPU time{:>13}", "count"));
    }
    for (name, work) in work.iter().take(MAX_KERNELS) {
        let (tally, name) = (work.durations.tally(), text::squeeze(analysis.names.short(*name), out.columns - 28));
        let (part, total, count) =
            (percent(share(tally.total_ns, all_ns)), duration(tally.total_ns), units::count(tally.count));
        out.line(&format!("  {part:>5} {total:>8} {count:>9}  {name}"));
    }
}
