//! What lies under the rows: the selection, or else the findings.

use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::Cause;

use super::cells::cause_glyph;
use super::{Scene, Selection};
use crate::findings::Finding;
use crate::ui::canvas::{Canvas, Line};
use crate::{describe, text};

/// `hidden` counts the rows above and below those shown.
pub fn draw(
    canvas: &mut Canvas<'_>,
    area: Rect,
    selection: Option<&Selection>,
    scene: Scene<'_>,
    hidden: (usize, usize),
) {
    let theme = canvas.theme;
    let mut title: Vec<Line> = Vec::new();
    for (count, arrow) in [(hidden.0, '↑'), (hidden.1, '↓')].into_iter().filter(|&(count, _)| count > 0) {
        title.push((format!(" {arrow} {count} more "), theme.accent()));
    }
    if area.width >= 72 && scene.view.gpu_span().is_some() {
        title.push((" idle:".into(), theme.faint()));
        title
            .extend(Cause::ALL.map(|cause| (format!(" {} {} ", cause_glyph(cause), cause.name()), theme.cause(cause))));
    }
    canvas.rule(area, &title);
    let area = Rect { y: area.y + 1, height: area.height - 1, ..area };
    match selection {
        Some(selection) => canvas.paragraphs(area, &selection.lines),
        None => {
            for (line, row) in findings(canvas, area, scene).into_iter().zip(area.rows()) {
                canvas.pieces(row, &[line]);
            }
        }
    }
}

/// As many as fit whole, with their next steps where there is room for all.
fn findings(canvas: &Canvas<'_>, area: Rect, scene: Scene<'_>) -> Vec<Line> {
    let Some(analysis) = scene.analysis else { return Vec::new() };
    let warnings = describe::warnings(scene.view).into_iter();
    let hanging = |lead: &str, text: &str, style: Style| -> Vec<Line> {
        text::hang(lead, text, area.width.into()).into_iter().map(|line| (line, style)).collect()
    };
    let warnings = warnings.map(|text| hanging("warning: ", &text, canvas.theme.alert()));
    if analysis.totals.work.is_empty() && analysis.findings.is_empty() {
        let why = hanging("", &format!("Nothing to show: {}.", describe::why_empty(scene.view)), Style::new());
        return why.into_iter().chain(warnings.flatten()).collect();
    }
    let entry = |(number, finding): (usize, &Finding), with_step: bool| {
        let text = hanging(&format!("{number}. "), &finding.text, Style::new());
        [text, if with_step { hanging("   Next: ", &finding.advice, canvas.theme.faint()) } else { Vec::new() }]
            .concat()
    };
    let entries = |with_steps: bool| {
        let none = analysis.findings.is_empty().then(|| hanging("", "No findings in this span.", canvas.theme.faint()));
        let each = (1..).zip(&analysis.findings).map(|finding| entry(finding, with_steps));
        each.chain(none).chain(warnings.clone()).collect::<Vec<_>>()
    };
    let (room, all) = (usize::from(area.height), entries(true).concat());
    if all.len() <= room {
        return all;
    }
    let mut lines = Vec::new();
    for entry in entries(false) {
        if !lines.is_empty() && lines.len() + entry.len() > room {
            break;
        }
        lines.extend(entry);
    }
    lines
}
