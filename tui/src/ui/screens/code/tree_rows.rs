//! Draws a call tree, with a row for each node.

use analysis::code::{CallTree, Measure, words};
use analysis::source_files::SourceFiles;
use analysis::{text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::outline::Outline;
use super::{Meaning, Target};
use crate::ui::canvas::{Canvas, StyledText, plain, styled};

/// The columns that the share and the time take, with the space after them.
const FIGURES_WIDTH: usize = 16;

/// Indents take at most one such part of the width.
const INDENT_PARTS: usize = 3;

/// A line's text is shown if this many columns are left for it.
const MIN_SOURCE_WIDTH: usize = 10;

/// How far rows are indented. Deep trees get narrower steps, and then lose their outer indents.
struct Indents {
    /// The depth that has no indent.
    first_depth: usize,
    step: usize,
    max_columns: usize,
}

impl Indents {
    fn new(outline: &Outline, rows: &[usize], max_columns: usize) -> Self {
        let depths = rows.iter().map(|&node| outline.node(node).depth);
        let deepest = depths.clone().max().unwrap_or(1);
        let step = if (deepest - 1) * 2 > max_columns {
            1
        } else {
            2
        };
        let needed = deepest.saturating_sub(max_columns / step).max(1);
        Indents {
            first_depth: needed.min(depths.min().unwrap_or(1)),
            step,
            max_columns,
        }
    }

    fn of(&self, depth: usize) -> String {
        " ".repeat(((depth - self.first_depth) * self.step).min(self.max_columns))
    }
}

/// Draws the headings and the rows in view. Returns the line below them.
pub fn draw(
    canvas: &mut Canvas<'_>,
    area: Rect,
    outline: &mut Outline,
    files: &SourceFiles,
    targets: &mut Vec<Target>,
) -> u16 {
    let heading = match outline.tree.measure {
        Measure::GpuTime => "share  launched  line, and what it calls",
        Measure::IdleTime => "share      idle  line, and what it calls",
    };
    let faint = canvas.theme.faint();
    let mut headings = vec![styled(heading, Style::new().bold())];
    if outline.is_estimate(CallTree::ROOT) {
        headings.push(styled("  (~ from samples)", faint));
    }

    let has_rest = outline.unattributed_ns() > 0;
    let max_rows = usize::from(area.height) - 1 - usize::from(has_rest);
    let shown = outline.cursor.scroll_to_fit(outline.rows.len(), max_rows);
    let rows_below = outline.rows.len() - shown.end;
    if rows_below > 0 {
        let more = format!("  ↓ {} more", units::count(rows_below as u64));
        headings.push(styled(more, canvas.theme.accent()));
    }
    canvas.pieces(area, &headings);

    let rows = &outline.rows[shown];
    let width = usize::from(area.width);
    let indents = Indents::new(outline, rows, (width - FIGURES_WIDTH) / INDENT_PARTS);
    let mut y = area.y + 1;
    for &node in rows {
        let line = Rect::new(area.x, y, area.width, 1);
        let indent = indents.of(outline.node(node).depth);
        canvas.pieces(line, &row(outline, node, &indent, width, files, faint));
        if node == outline.selected {
            canvas.buffer.set_style(line, Style::reset().reversed());
        }
        targets.push(Target {
            area: line,
            meaning: Meaning::Node(node),
        });
        y += 1;
    }
    if has_rest {
        let figures = figures(outline, outline.unattributed_ns(), false);
        canvas.text(
            area.x,
            y,
            &format!("{figures} (no stack)"),
            area.width,
            faint,
        );
        y += 1;
    }
    y
}

fn figures(outline: &Outline, ns: u64, is_estimate: bool) -> String {
    let share = units::percent(units::share(ns, outline.whole_ns()));
    let sign = if is_estimate { "~" } else { "" };
    format!(
        "{share:>5} {:>9} ",
        format!("{sign}{}", units::duration(ns))
    )
}

/// Makes the pieces of one node's row, which is `width` columns wide.
fn row(
    outline: &Outline,
    index: usize,
    indent: &str,
    width: usize,
    files: &SourceFiles,
    faint: Style,
) -> Vec<StyledText> {
    let node = outline.node(index);
    let Some(entry) = &node.entry else {
        return Vec::new();
    };
    let marker = match outline.is_open(index) {
        _ if node.children.is_empty() => ' ',
        true => '▾',
        false => '▸',
    };
    let figures = figures(outline, outline.ns(index), outline.is_estimate(index));
    let lead = format!("{figures}{indent}{marker}");
    let columns = width.saturating_sub(text::width(&lead));
    let name = text::squeeze(&words::entry(entry), columns);
    let has_room = columns.saturating_sub(text::width(&name) + 2) >= MIN_SOURCE_WIDTH;

    let name_style = if entry.is_own { Style::new() } else { faint };
    let mut pieces = vec![plain(lead), styled(name, name_style)];
    if entry.is_own
        && has_room
        && let Some(source) = files.line_of(entry)
    {
        pieces.push(styled(format!("  {source}"), faint));
    }
    pieces
}
