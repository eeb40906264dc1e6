//! Lays out the page of one kernel: the verdict, three panels, and the source with its hot lines.

use std::collections::BTreeMap;

use trace::StackEntry;

use super::profile::Profile;
use super::roofline;
use super::stalls::{HotLine, Samples, meaning, whole_percent};
use super::usage::Usage;
use crate::source_files::{NEWER_REMARK, SourceFiles};
use crate::text;

/// A panel has this many lines under its heading.
const PANEL_LINES: usize = 5;

/// Panels stand side by side for as long as each gets this many columns.
const MIN_PANEL_COLUMNS: usize = 25;
const MAX_PANEL_COLUMNS: usize = 44;
const PANEL_GAP: usize = 2;

/// The source is shown around this many lines, if each has this share of the samples.
const MAX_HOT_LINES: usize = 12;
const MIN_HOT_SHARE: f64 = 0.02;

/// How a line of a page stands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emphasis {
    Plain,
    Strong,
    Alert,
    Faint,
}

/// A line of a page. Its text is inert, and no wider than the page.
pub struct PageLine {
    pub text: String,
    pub emphasis: Emphasis,
}

struct Panel {
    heading: &'static str,
    lines: Vec<String>,
}

struct Page {
    columns: usize,
    lines: Vec<PageLine>,
}

/// Lays out what is known of a kernel under a `title`, for a screen with this many columns.
pub fn lay_out(title: &str, usage: &Usage, files: &SourceFiles, columns: usize) -> Vec<PageLine> {
    let profile = &usage.profile;
    let mut page = Page {
        columns,
        lines: Vec::new(),
    };
    page.line(&text::squeeze(title, columns), Emphasis::Strong);
    if let Some(verdict) = &profile.verdict {
        page.paragraph(verdict, Emphasis::Plain);
    }
    for fault in &profile.faults {
        page.paragraph(&fault.describe(), Emphasis::Alert);
        page.paragraph(
            &format!("Next: {}", fault.remedy_with_gain()),
            Emphasis::Plain,
        );
    }
    if profile.is_unasked() {
        page.paragraph(
            "Record with --counters default to learn what limits it, and on which line.",
            Emphasis::Plain,
        );
    }

    page.panels(profile);
    if let Some(samples) = &profile.samples {
        page.source(profile, samples, files);
    }
    for note in usage.notes() {
        page.paragraph(&note, Emphasis::Faint);
    }
    page.lines
}

impl Page {
    fn line(&mut self, line: &str, emphasis: Emphasis) {
        self.lines.push(PageLine {
            text: text::cut(line.trim_end(), self.columns),
            emphasis,
        });
    }

    fn paragraph(&mut self, paragraph: &str, emphasis: Emphasis) {
        for line in text::wrap(paragraph, self.columns) {
            self.line(&line, emphasis);
        }
    }

    fn panels(&mut self, profile: &Profile) {
        let per_row = ((self.columns + PANEL_GAP) / (MIN_PANEL_COLUMNS + PANEL_GAP)).clamp(1, 3);
        let width = ((self.columns + PANEL_GAP) / per_row)
            .saturating_sub(PANEL_GAP)
            .min(MAX_PANEL_COLUMNS);
        let mut panels = vec![
            Panel {
                heading: "share of the peak",
                lines: speed_of_light(profile, width),
            },
            Panel {
                heading: "roofline",
                lines: roofline::draw(profile, width, PANEL_LINES),
            },
            Panel {
                heading: "warps wait for",
                lines: profile
                    .samples
                    .as_ref()
                    .map(|samples| stalls(samples, width))
                    .unwrap_or_default(),
            },
        ];
        panels.retain(|panel| !panel.lines.is_empty());

        let gap = " ".repeat(PANEL_GAP);
        for row in panels.chunks(per_row) {
            let headings: Vec<_> = row.iter().map(|panel| rule(panel.heading, width)).collect();
            self.line(&headings.join(&gap), Emphasis::Faint);
            let height = row.iter().map(|panel| panel.lines.len()).max().unwrap_or(0);
            for index in 0..height {
                let cells = row
                    .iter()
                    .map(|panel| panel.lines.get(index).map_or("", String::as_str));
                let cells: Vec<_> = cells
                    .map(|cell| text::pad(&text::cut(cell, width), width, false))
                    .collect();
                self.line(&cells.join(&gap), Emphasis::Plain);
            }
        }
    }

    /// Shows the hot lines of each file in their order, between their neighbours. The file with
    /// the hottest line comes first.
    fn source(&mut self, profile: &Profile, samples: &Samples, files: &SourceFiles) {
        let is_faulty = |location: &StackEntry| {
            let mut stacks = profile
                .faults
                .iter()
                .filter_map(|fault| fault.stack.as_ref());
            stacks.any(|stack| **stack.location() == *location)
        };
        let mut hot: Vec<&HotLine> = Vec::new();
        for line in &samples.lines {
            let has_room =
                hot.len() < MAX_HOT_LINES && samples.share(line.weight()) >= MIN_HOT_SHARE;
            if has_room || is_faulty(&line.location) {
                hot.push(line);
            }
        }

        while let Some(first) = hot.first().map(|line| line.location.clone()) {
            self.line(&rule(first.file_name(), self.columns), Emphasis::Faint);
            let file = files.file_of(&first);
            if file.as_ref().is_some_and(|file| file.is_newer) {
                self.line(NEWER_REMARK, Emphasis::Faint);
            }
            let mut shown = BTreeMap::<u32, Option<&HotLine>>::new();
            for line in hot.extract_if(.., |line| line.location.file == first.file) {
                let number = line.location.line;
                if file.is_some() {
                    shown.entry(number.saturating_sub(1).max(1)).or_default();
                    shown.entry(number.saturating_add(1)).or_default();
                }
                shown.entry(number).or_default().get_or_insert(line);
            }

            let text_of = |number| file.as_ref().and_then(|file| file.lines(number, 1).pop());
            let texts: Vec<_> = shown
                .keys()
                .map(|&number| text_of(number).unwrap_or_default())
                .collect();
            let indent = common_indent(&texts);
            for ((number, line), source) in shown.into_iter().zip(&texts) {
                let emphasis = match line {
                    Some(line) if is_faulty(&line.location) => Emphasis::Alert,
                    Some(_) => Emphasis::Plain,
                    None => Emphasis::Faint,
                };
                let margin = line.map(|line| margin(line, samples)).unwrap_or_default();
                let source = source.get(indent..).unwrap_or_default();
                self.line(&format!("{margin:<20} {number:>4}  {source}"), emphasis);
            }
        }
    }
}

/// Says how many samples a line has, and what they mostly wait for.
fn margin(line: &HotLine, samples: &Samples) -> String {
    let own = line.reasons.total();
    if line.caused > own.saturating_mul(2) {
        return format!(
            "{:>4} is awaited",
            whole_percent(samples.share(line.caused))
        );
    }
    let ranked = line.reasons.ranked();
    let awaited = match (line.waits_for(), ranked.first()) {
        (Some(other), _) if other.file == line.location.file => format!("for line {}", other.line),
        (_, Some(&(reason, count))) if count >= own / 2 => meaning(reason).to_owned(),
        _ => "several reasons".to_owned(),
    };
    format!("{:>4} {awaited}", whole_percent(samples.share(own)))
}

/// Counts the spaces that all lines with any text begin with.
fn common_indent(lines: &[String]) -> usize {
    let filled = lines.iter().filter(|line| !line.is_empty());
    let indents = filled.map(|line| line.len() - line.trim_start_matches(' ').len());
    indents.min().unwrap_or(0)
}

fn rule(heading: &str, columns: usize) -> String {
    let start = text::cut(&format!("─ {heading} "), columns);
    let rest = columns.saturating_sub(text::width(&start));
    start + &"─".repeat(rest)
}

/// Lists the busiest units.
fn speed_of_light(profile: &Profile, columns: usize) -> Vec<String> {
    let loads = profile.loads.iter().take(PANEL_LINES);
    let rows = loads.map(|load| {
        gauge(
            load.short_name(),
            load.share(),
            &load.reading.whole_percent(),
            columns,
        )
    });
    rows.collect()
}

/// Lists the main reasons.
fn stalls(samples: &Samples, columns: usize) -> Vec<String> {
    let reasons = samples.reasons.ranked().into_iter().take(PANEL_LINES);
    let rows = reasons.map(|(reason, count)| {
        let share = samples.share(count);
        gauge(meaning(reason), share, &whole_percent(share), columns)
    });
    rows.collect()
}

/// Writes a label, a figure, and a bar in the columns that are left.
fn gauge(label: &str, share: f64, figure: &str, columns: usize) -> String {
    let start = format!("{label:<15}{figure:>4} ");
    let room = columns.saturating_sub(start.len());
    let filled = (share.clamp(0.0, 1.0) * room as f64).round() as usize;
    start + &"█".repeat(filled)
}
