//! Draws what lies under the timeline's rows: the selection, or else the findings.

use analysis::{Analysis, describe, text};
use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::Cause;

use crate::ui::canvas::{Canvas, StyledText, styled};
use crate::ui::plot::cause_glyph;
use crate::ui::state::State;
use crate::ui::theme::Theme;

/// A narrower screen leaves out the legend of idle causes.
const MIN_WIDTH_FOR_LEGEND: u16 = 72;

/// How many rows have scrolled out of view.
#[derive(Clone, Copy)]
pub struct HiddenRows {
    pub above: usize,
    pub below: usize,
}

/// Draws a rule on the first line of `area`, and the details on the others.
pub fn draw(canvas: &mut Canvas<'_>, area: Rect, state: &State, hidden: HiddenRows) {
    let theme = canvas.theme;
    let mut title = Vec::new();
    if hidden.above > 0 {
        title.push(styled(format!(" ↑ {} more ", hidden.above), theme.accent()));
    }
    if hidden.below > 0 {
        title.push(styled(format!(" ↓ {} more ", hidden.below), theme.accent()));
    }
    if area.width >= MIN_WIDTH_FOR_LEGEND && state.view.gpu_span().is_some() {
        title.push(styled(" idle:", theme.faint()));
        for cause in Cause::ALL {
            title.push(styled(
                format!(" {} {} ", cause_glyph(cause), cause.name()),
                theme.cause(cause),
            ));
        }
    }
    canvas.rule(area, &title);

    let area = Rect {
        y: area.y + 1,
        height: area.height - 1,
        ..area
    };
    if let Some(selection) = &state.selection {
        canvas.paragraphs(area, &selection.lines);
    } else if let Some(analysis) = state.analysis() {
        let findings = Findings {
            state,
            analysis,
            theme,
            width: area.width.into(),
        };
        for (line, row) in findings
            .lines(area.height.into())
            .into_iter()
            .zip(area.rows())
        {
            canvas.pieces(row, &[line]);
        }
    }
}

/// The lines of one finding or warning, which are shown together or not at all.
type Entry = Vec<StyledText>;

/// The findings and warnings of an analysis, to be laid out in some width.
struct Findings<'a> {
    state: &'a State,
    analysis: &'a Analysis,
    theme: Theme,
    width: usize,
}

impl Findings<'_> {
    /// Gives all entries with their advice if that fits, or else as many as fit without it.
    fn lines(&self, max_lines: usize) -> Vec<StyledText> {
        if self.analysis.totals.work.is_empty() && self.analysis.findings.is_empty() {
            let why = format!(
                "Nothing to show: {}.",
                describe::why_empty(&self.state.view)
            );
            return [self.wrap("", &why, Style::new()), self.warnings().concat()].concat();
        }
        let with_advice = self.entries(true).concat();
        if with_advice.len() <= max_lines {
            return with_advice;
        }
        let mut lines = Vec::new();
        for entry in self.entries(false) {
            if !lines.is_empty() && lines.len() + entry.len() > max_lines {
                break;
            }
            lines.extend(entry);
        }
        lines
    }

    fn entries(&self, has_advice: bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (index, finding) in self.analysis.findings.iter().enumerate() {
            let mut entry = self.wrap(&format!("{}. ", index + 1), &finding.text, Style::new());
            if let Some(place) = finding.place(&self.state.source_files) {
                entry.extend(self.wrap("   At ", &place, Style::new()));
            }
            if has_advice {
                let advice = finding.advice_with_gain();
                entry.extend(self.wrap("   Next: ", &advice, self.theme.faint()));
            }
            entries.push(entry);
        }
        if entries.is_empty() {
            entries.push(self.wrap("", "No findings in this span.", self.theme.faint()));
        }
        entries.extend(self.warnings());
        entries
    }

    fn warnings(&self) -> Vec<Entry> {
        let warnings = describe::warnings(&self.state.view);
        warnings
            .iter()
            .map(|warning| self.wrap("warning: ", warning, self.theme.alert()))
            .collect()
    }

    fn wrap(&self, lead: &str, text: &str, style: Style) -> Entry {
        text::hang(lead, text, self.width)
            .into_iter()
            .map(|line| styled(line, style))
            .collect()
    }
}
