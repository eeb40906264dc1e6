//! Draws what lies under the tree: what the selected line costs, and the source around it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use analysis::code::{Cost, Measure, words};
use analysis::source_files::{NEWER_REMARK, SourceFile, SourceFiles};
use analysis::units::{self, counted, duration};
use analysis::{describe, text};
use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::StackEntry;

use super::below;
use super::outline::Outline;
use crate::ui::canvas::{Canvas, plain, styled};

const MAX_ACTIVITIES: usize = 3;

/// Draws a rule with the selected entry on the first line of `area`, and the details on the others.
pub fn draw(canvas: &mut Canvas<'_>, area: Rect, outline: &Outline, files: &SourceFiles) {
    let Some(entry) = outline.entry(outline.selected) else {
        return;
    };
    let width = usize::from(area.width);
    let title = text::squeeze(&words::entry_with_path(entry), width - 4);
    canvas.rule(area, &[styled(format!(" {title} "), Style::new().bold())]);

    let cost = &outline.node(outline.selected).total;
    let mut y = area.y + 1;
    for line in [
        describe_cost(outline, cost),
        describe_activities(outline, cost),
    ] {
        if !line.is_empty() {
            canvas.text(area.x, y, &line, area.width, Style::new());
            y += 1;
        }
    }

    let area = below(area, y);
    match source_to_show(outline, files) {
        Ok((shown, file)) => draw_source(canvas, area, shown, &file, shown == entry),
        Err(why) => canvas.paragraphs(area, &[styled(why, canvas.theme.faint())]),
    }
}

/// Gives the figures of the stacks in the tree, which leaves out those without time by its measure.
fn describe_cost(outline: &Outline, cost: &Cost) -> String {
    let mut parts = Vec::new();
    match outline.tree.measure {
        Measure::GpuTime => {
            parts.push(format!("{} on the GPU", duration(cost.gpu_ns)));
            let plural = if cost.launches == 1 { "" } else { "es" };
            parts.push(format!("{} launch{plural}", units::count(cost.launches)));
            if cost.copied_bytes > 0 {
                parts.push(format!("{} copied", units::bytes(cost.copied_bytes)));
            }
        }
        Measure::IdleTime => {
            if cost.samples > 0 {
                let samples = counted(cost.samples, "sample");
                parts.push(format!("{} from {samples}", duration(cost.sampled_ns)));
            }
            if cost.idle_ns > cost.sampled_ns {
                let measured = duration(cost.idle_ns - cost.sampled_ns);
                parts.push(format!("{measured} measured in CUDA calls"));
            }
            if cost.paced_ns > 0 {
                parts.push(format!("{} keeps a pace", duration(cost.paced_ns)));
            }
        }
    }
    describe::dotted(parts)
}

/// Says what the selected code did while the GPU waited, in a tree of idle time.
fn describe_activities(outline: &Outline, cost: &Cost) -> String {
    if outline.tree.measure == Measure::GpuTime {
        return String::new();
    }
    let stacks = outline.tree.stacks_under(outline.selected);
    let names = outline.analysis.view.names();
    let mut by_words = BTreeMap::<String, u64>::new();
    for stack in &outline.costs.stacks {
        if stacks.contains(&stack.id) {
            for share in &stack.idle {
                let activity = words::doing(share.doing, share.role, Some(&stack.stack), &names);
                let ns = by_words.entry(activity).or_default();
                *ns = ns.saturating_add(share.ns);
            }
        }
    }
    let mut activities: Vec<_> = by_words.into_iter().collect();
    activities.sort_by_key(|&(_, ns)| Reverse(ns));
    let mut parts = Vec::new();
    for (activity, ns) in activities.iter().take(MAX_ACTIVITIES) {
        let share = units::percent(units::share(*ns, cost.idle_ns));
        parts.push(format!("{activity} {share}"));
    }
    parts.join(", ")
}

/// Finds the source of the selected entry, or for a library's entry else that of the user's line
/// that led to it. The error is what to tell the user.
fn source_to_show<'a>(
    outline: &'a Outline,
    files: &SourceFiles,
) -> Result<(&'a StackEntry, Arc<SourceFile>), String> {
    let path = outline.path_up(outline.selected);
    let mut entries = path.filter_map(|node| outline.entry(node)).peekable();
    let selected = entries.peek().copied();
    let own = entries.find(|entry| entry.is_own);
    for entry in selected.into_iter().chain(own) {
        if let Some(file) = files.file_of(entry) {
            return Ok((entry, file));
        }
    }
    Err(match own {
        Some(entry) => format!(
            "This line of {} was not found. Name its folder with --source-root.",
            entry.file_name()
        ),
        None => String::new(),
    })
}

/// Draws the lines around an entry's, under a line that names their file if that is not clear.
fn draw_source(
    canvas: &mut Canvas<'_>,
    mut area: Rect,
    entry: &StackEntry,
    file: &SourceFile,
    is_selected: bool,
) {
    let faint = canvas.theme.faint();
    if !is_selected && area.height > 1 {
        let caller = format!("called from {}:", words::entry(entry));
        canvas.pieces(area, &[styled(caller, faint)]);
        area = below(area, area.y + 1);
    }
    if file.is_newer && area.height > 1 {
        canvas.pieces(area, &[styled(NEWER_REMARK, faint)]);
        area = below(area, area.y + 1);
    }
    let first = entry.line.saturating_sub(u32::from(area.height) / 2).max(1);
    let lines = file.lines(first, area.height.into());
    let digits = (u64::from(first) + lines.len() as u64).to_string().len();
    for ((line, number), row) in lines.into_iter().zip(first..).zip(area.rows()) {
        let pieces = if number == entry.line {
            let style = canvas.theme.accent().bold();
            [
                styled(format!("▸{number:>digits$} "), style),
                styled(line, style),
            ]
        } else {
            [styled(format!(" {number:>digits$} "), faint), plain(line)]
        };
        canvas.pieces(row, &pieces);
    }
}
