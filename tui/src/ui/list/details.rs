//! Draws what lies under a table: words about the current row, and a histogram of its durations.

use analysis::{text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::Distribution;

use crate::ui::canvas::{Canvas, StyledText, plain};

const MIN_WIDTH_FOR_HISTOGRAM: u16 = 70;
const MAX_HISTOGRAM_WIDTH: u16 = 60;
const MAX_HISTOGRAM_HEIGHT: u16 = 8;

/// Draws the description on the left, and a histogram on the right if it fits and the durations
/// differ.
pub fn draw(
    canvas: &mut Canvas<'_>,
    area: Rect,
    description: &[String],
    durations: Option<&Distribution>,
    colour: Style,
) {
    let mut text_width = area.width - 2;
    if let Some(durations) = durations
        && durations.runs().len() > 1
        && area.width >= MIN_WIDTH_FOR_HISTOGRAM
    {
        let width = (area.width / 3).min(MAX_HISTOGRAM_WIDTH);
        let chart = Rect::new(
            area.right() - width,
            area.y,
            width,
            area.height.min(MAX_HISTOGRAM_HEIGHT),
        );
        draw_histogram(canvas, chart, durations, colour);
        text_width -= width;
    }

    let mut lines: Vec<StyledText> = description
        .iter()
        .filter(|line| !line.is_empty())
        .map(plain)
        .collect();
    if let Some(title) = lines.first_mut() {
        title.style = Style::new().bold();
    }
    canvas.paragraphs(
        Rect {
            width: text_width,
            ..area
        },
        &lines,
    );
}

/// Draws counts over a logarithmic axis, whose ends are written on the last line.
fn draw_histogram(canvas: &mut Canvas<'_>, area: Rect, durations: &Distribution, colour: Style) {
    let counts = counts_by_column(durations, area.width.into());
    let max_count = counts.iter().copied().max().unwrap_or(0).max(1);
    let axis_y = area.bottom() - 1;
    for (x, count) in (area.x..).zip(counts) {
        let eighths = (count * 8 * u64::from(area.height - 1)).div_ceil(max_count);
        canvas.tall_bar(x, area.y..axis_y, eighths as usize, colour);
    }

    let shortest = units::duration(durations.tally().min_ns);
    let longest = units::duration(durations.tally().max_ns);
    let between =
        usize::from(area.width).saturating_sub(text::width(&shortest) + text::width(&longest));
    let label = if between > 12 { "log scale" } else { "" };
    canvas.text(
        area.x,
        axis_y,
        &format!("{shortest}{label:^between$}{longest}"),
        area.width,
        canvas.theme.faint(),
    );
}

fn counts_by_column(durations: &Distribution, column_count: usize) -> Vec<u64> {
    let tally = durations.tally();
    let axis_length = log_ratio(tally.max_ns, tally.min_ns).max(f64::MIN_POSITIVE);
    let last_column = column_count - 1;
    let mut counts = vec![0; column_count];
    for run in durations.runs() {
        let column = log_ratio(run.duration_ns, tally.min_ns) / axis_length * last_column as f64;
        counts[(column.round() as usize).min(last_column)] += run.count;
    }
    counts
}

fn log_ratio(ns: u64, base_ns: u64) -> f64 {
    (ns.max(1) as f64 / base_ns.max(1) as f64).ln()
}
