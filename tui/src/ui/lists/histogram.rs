//! How durations are spread.

use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::Distribution;

use crate::ui::canvas::{BARS, Canvas};
use crate::{text, units};

/// Counts over a logarithmic axis from the shortest to the longest, whose ends are written on the last line.
pub fn draw(canvas: &mut Canvas<'_>, area: Rect, durations: &Distribution, style: Style) {
    let (tally, mut counts) = (durations.tally(), vec![0; area.width.into()]);
    let place = |ns: u64| (ns.max(1) as f64 / tally.min_ns.max(1) as f64).ln();
    for &trace::DurationCount { duration_ns: ns, count } in durations.runs() {
        let column = place(ns) / place(tally.max_ns).max(f64::MIN_POSITIVE) * f64::from(area.width - 1);
        counts[(column.round() as usize).min(usize::from(area.width - 1))] += count;
    }
    let (most, lines) = (counts.iter().copied().max().unwrap_or(0).max(1), area.y..area.bottom() - 1);
    for (x, count) in (area.x..).zip(counts) {
        let eighths = (count * 8 * lines.len() as u64).div_ceil(most) as usize;
        for (below, y) in lines.clone().rev().enumerate() {
            canvas.put(x, y, BARS[eighths.saturating_sub(below * 8).min(8)], style);
        }
    }
    let (shortest, longest) = (units::duration(tally.min_ns), units::duration(tally.max_ns));
    let between = usize::from(area.width).saturating_sub(text::width(&shortest) + text::width(&longest));
    let axis = format!("{shortest}{:^between$}{longest}", if between > 12 { "log scale" } else { "" });
    canvas.text(area.x, area.bottom() - 1, &axis, area.width, canvas.theme.faint());
}
