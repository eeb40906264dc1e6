//! Draws what lies under the timeline's rows: the selection, or else the findings.

use analysis::findings::Finding;
use analysis::{Analysis, describe, text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::ui::canvas::{Canvas, StyledText, styled};
use crate::ui::global_keys::{GlobalAction, key_name};
use crate::ui::plot;
use crate::ui::state::State;
use crate::ui::theme::Theme;

/// How many rows have scrolled out of view.
#[derive(Clone, Copy)]
pub struct HiddenRows {
    pub above: usize,
    pub below: usize,
}

/// Draws a rule on the first line of `area`, and the details on the others. Returns the warnings
/// that are among them.
pub fn draw(canvas: &mut Canvas<'_>, area: Rect, state: &State, hidden: HiddenRows) -> Vec<String> {
    let below = Rect {
        y: area.y + 1,
        height: area.height - 1,
        ..area
    };
    let mut panel = Panel::default();
    if let Some(selection) = &state.selection {
        canvas.paragraphs(below, &selection.lines);
    } else if let Some(analysis) = state.analysis() {
        let findings = Findings {
            state,
            analysis,
            theme: canvas.theme,
            area: below,
        };
        panel = findings.lay_out();
    }
    for (line, row) in panel.lines.into_iter().zip(below.rows()) {
        canvas.pieces(row, &[line]);
    }
    draw_rule(canvas, area, state, hidden, panel.hidden_findings);
    panel.warnings
}

/// Draws the rule with what is out of view, and with the legend of idle causes if that fits.
fn draw_rule(
    canvas: &mut Canvas<'_>,
    area: Rect,
    state: &State,
    hidden: HiddenRows,
    hidden_findings: usize,
) {
    let theme = canvas.theme;
    let mut title = Vec::new();
    for (arrow, count) in [('↑', hidden.above), ('↓', hidden.below)] {
        if count > 0 {
            title.push(styled(format!(" {arrow} {count} more "), theme.accent()));
        }
    }
    let mut last = Vec::new();
    if hidden_findings > 0 {
        let more = units::counted(hidden_findings as u64, "more finding");
        let key = key_name(GlobalAction::ShowSummary);
        last.push(styled(format!(" {more} ({key}) "), theme.accent()));
    }

    let legend = plot::idle_legend(theme);
    let pieces = title.iter().chain(&legend).chain(&last);
    let width: usize = pieces.map(|piece| text::width(&piece.text)).sum();
    if width + 2 <= area.width.into() && state.view.gpu_span().is_some() {
        title.extend(legend);
    }
    title.extend(last);
    canvas.rule(area, &title);
}

/// How much is said of each finding.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    /// Its text, its line, its advice and its gain.
    All,
    /// Its text and its line.
    Text,
    /// Its first sentence and its line.
    Headline,
}

/// The findings and warnings that fit under the rows.
#[derive(Default)]
struct Panel {
    lines: Vec<StyledText>,
    /// How many findings had no room.
    hidden_findings: usize,
    /// The warnings that had room.
    warnings: Vec<String>,
    /// Whether everything had room.
    is_whole: bool,
}

/// The findings and warnings of an analysis, to be laid out in an area.
struct Findings<'a> {
    state: &'a State,
    analysis: &'a Analysis,
    theme: Theme,
    area: Rect,
}

impl Findings<'_> {
    /// Says as much of each finding as leaves room for all, or else gives the first headlines.
    fn lay_out(&self) -> Panel {
        let mut fuller = [Detail::All, Detail::Text].into_iter();
        let whole = fuller.find_map(|detail| Some(self.panel(detail)).filter(|own| own.is_whole));
        whole.unwrap_or_else(|| self.panel(Detail::Headline))
    }

    /// Lays out findings and then warnings for as long as they fit. The first finding is always
    /// there, if only in part.
    fn panel(&self, detail: Detail) -> Panel {
        let max_lines = usize::from(self.area.height);
        let findings = &self.analysis.findings;
        let mut panel = Panel::default();
        for (index, finding) in findings.iter().enumerate() {
            let lines = self.finding(index + 1, finding, detail);
            if index > 0 && panel.lines.len() + lines.len() > max_lines {
                panel.hidden_findings = findings.len() - index;
                return panel;
            }
            panel.lines.extend(lines);
        }
        if findings.is_empty() {
            panel.lines = self.why_none();
        }

        for warning in describe::warnings(&self.state.view) {
            let lines = self.wrap("warning: ", &warning, self.theme.alert());
            if panel.lines.len() + lines.len() > max_lines {
                return panel;
            }
            panel.lines.extend(lines);
            panel.warnings.push(warning);
        }
        panel.is_whole = panel.lines.len() <= max_lines;
        panel
    }

    fn finding(&self, number: usize, finding: &Finding, detail: Detail) -> Vec<StyledText> {
        let text = match detail {
            Detail::All | Detail::Text => &finding.text,
            Detail::Headline => finding.headline(),
        };
        let mut lines = self.wrap(&format!("{number}. "), text, Style::new());
        if let Some(place) = finding.place(&self.state.source_files) {
            // A long line of source is cut at the screen's edge.
            lines.push(styled(format!("   At {place}"), self.theme.accent()));
        }
        if detail == Detail::All {
            let mut advice = finding.advice.clone();
            if let Some(gain) = finding.gain {
                advice += &format!(" Gain: {}", gain.describe());
            }
            lines.extend(self.wrap("   Next: ", &advice, self.theme.faint()));
        }
        lines
    }

    fn why_none(&self) -> Vec<StyledText> {
        if self.analysis.totals.work.is_empty() {
            let why = describe::why_empty(&self.state.view);
            self.wrap("", &format!("Nothing to show: {why}."), Style::new())
        } else {
            self.wrap("", "No findings in this span.", self.theme.faint())
        }
    }

    fn wrap(&self, lead: &str, text: &str, style: Style) -> Vec<StyledText> {
        text::hang(lead, text, self.area.width.into())
            .into_iter()
            .map(|line| styled(line, style))
            .collect()
    }
}
