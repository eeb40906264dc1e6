//! Draws a call tree as a flame graph that hangs from the top: each node is as wide as its time, and
//! lies under its caller.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use analysis::code::{CallTree, words};
use analysis::{text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::StackEntry;

use super::outline::Outline;
use super::{Meaning, Target};
use crate::ui::canvas::Canvas;

/// A node with its columns, which count from the graph's left edge.
#[derive(Clone, Copy)]
struct Bar {
    node: usize,
    start: u16,
    end: u16,
}

/// Draws the graph under a line that says what its width stands for. Returns the line below it.
pub fn draw(
    canvas: &mut Canvas<'_>,
    area: Rect,
    outline: &mut Outline,
    targets: &mut Vec<Target>,
) -> u16 {
    let bars = bars_with_selection(outline, area.width);
    let scale = describe_width(outline);
    canvas.text(area.x, area.y, &scale, area.width, canvas.theme.faint());

    // The selected node stays in view, with a line for what it calls.
    let lines = usize::from(area.height) - 1;
    let depths = bars.iter().map(|bar| outline.node(bar.node).depth);
    let deepest = depths.max().unwrap_or(1);
    let last_wanted = deepest.min(outline.node(outline.selected).depth + 1);
    let first_depth = (last_wanted + 1).saturating_sub(lines).max(1);
    for bar in bars {
        let line = outline.node(bar.node).depth.checked_sub(first_depth);
        let Some(line) = line.filter(|&line| line < lines) else {
            continue;
        };
        let y = area.y + 1 + line as u16;
        let place = Rect::new(area.x + bar.start, y, bar.end - bar.start, 1);
        draw_bar(canvas, place, outline, bar.node);
        targets.push(Target {
            area: place,
            meaning: Meaning::Node(bar.node),
        });
    }
    area.y + 1 + (deepest + 1 - first_depth).min(lines) as u16
}

fn describe_width(outline: &Outline) -> String {
    let ns = outline.ns(outline.zoom);
    let share = units::percent(units::share(ns, outline.whole_ns()));
    let sign = if outline.is_estimate(outline.zoom) {
        "~"
    } else {
        ""
    };
    let time = format!("{sign}{}", units::duration(ns));
    match outline.entry(outline.zoom) {
        Some(entry) => format!("{time} wide: the {share} under {}", words::entry(entry)),
        None => format!("{time} wide: the {share} that has a stack"),
    }
}

/// Lays the graph out, and changes its zoom as little as gives the selected node a bar.
fn bars_with_selection(outline: &mut Outline, width: u16) -> Vec<Bar> {
    let mut zooms: Vec<usize> = outline.path_up(outline.selected).collect();
    zooms.push(CallTree::ROOT);
    loop {
        let bars = bars(outline, width);
        if bars.iter().any(|bar| bar.node == outline.selected) {
            return bars;
        }
        // The last zoom to be tried is the selected node itself, which always has a bar.
        outline.zoom = zooms.pop().unwrap_or(outline.selected);
    }
}

/// Lists the bars that have a column. The zoomed node and its callers have the whole width.
fn bars(outline: &Outline, width: u16) -> Vec<Bar> {
    let whole_width = |node| Bar {
        node,
        start: 0,
        end: width,
    };
    let mut bars: Vec<Bar> = outline.path_up(outline.zoom).map(whole_width).collect();
    let zoom_ns = u128::from(outline.ns(outline.zoom)).max(1);
    let column = |ns: u128| ((ns * u128::from(width) + zoom_ns / 2) / zoom_ns).min(width.into());
    let mut pending = vec![(outline.zoom, 0)];
    while let Some((parent, mut start_ns)) = pending.pop() {
        for &node in &outline.node(parent).children {
            let end_ns = start_ns + u128::from(outline.ns(node));
            let start = column(start_ns) as u16;
            let end = column(end_ns) as u16;
            if start < end {
                bars.push(Bar { node, start, end });
                pending.push((node, start_ns));
            }
            start_ns = end_ns;
        }
    }
    bars
}

/// Draws a bar as the timeline does a range, so that its ends show without colour.
fn draw_bar(canvas: &mut Canvas<'_>, place: Rect, outline: &Outline, node: usize) {
    let Some(entry) = outline.entry(node) else {
        return;
    };
    let style = if node == outline.selected {
        Style::new().bold().reversed()
    } else if entry.is_own {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        canvas.theme.name(hasher.hash_one(&entry.function))
    } else {
        canvas.theme.faint()
    };
    let Some(inside) = usize::from(place.width).checked_sub(2) else {
        return canvas.put(place.x, place.y, '│', style);
    };
    let share = units::percent(units::share(outline.ns(node), outline.whole_ns()));
    let label = label(entry, &share, inside);
    let line = "─".repeat(inside.saturating_sub(text::width(&label)));
    let text = format!("├{label}{line}┤");
    canvas.text(place.x, place.y, &text, place.width, style);
}

/// Says as much of an entry as fits in `columns`.
fn label(entry: &StackEntry, share: &str, columns: usize) -> String {
    let full = words::entry(entry);
    let short = match words::line(entry) {
        _ if entry.function.is_empty() => full.clone(),
        Some(line) if entry.is_own => format!("{}:{line}", entry.function),
        Some(_) | None => entry.function.to_string(),
    };
    let labels = [format!("{full} {share}"), full, format!("{short} {share}")];
    let fitting = labels.into_iter().find(|own| text::width(own) <= columns);
    match fitting {
        Some(label) => text::cut(&label, columns),
        None if columns < 3 => String::new(),
        None => text::cut(&short, columns),
    }
}
