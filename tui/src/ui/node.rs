//! The node screen: a chart for every sensor, on the timeline's axis.

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Direction, Series, Span, View};
use wire::codes::Scope;

use super::canvas::Canvas;
use super::lists::Cursor;
use super::timeline::cells::{self, Cells};
use super::timeline::{Axis, Scene};
use crate::{text, units};

/// Names come first in the order of these beginnings and endings.
const ORDER: [&[&str]; 2] =
    [&["gpu", "power.", "temp.", "throttle.", "cpu.", "ram."], &["total", ".load", "power", ".clock", "temp"]];

#[derive(Default)]
pub struct Node {
    pub cursor: Cursor,
    /// Where the chart under the cursor is highest.
    pub peak: Option<Span>,
    area: Rect,
    chart_height: u16,
}

/// With their titles.
fn charts(view: &View) -> Vec<(String, Series)> {
    let titled = view.series().into_iter().filter_map(|series| {
        let metric = view.facts().metrics.get(&series.metric)?;
        let owner = if metric.scope == Scope::SINGLE { String::new() } else { format!(" of pid {}", series.lane) };
        Some((format!("{}{owner}", metric.name), series))
    });
    let mut charts: Vec<_> = titled.collect();
    charts.sort_by_cached_key(|(name, _)| {
        let family = ORDER[0].iter().position(|start| name.starts_with(start)).unwrap_or(usize::MAX);
        let (part, is_plain) = (name.split('.').next().unwrap_or(""), name.matches('.').count() == 1);
        let what = ORDER[1].iter().position(|end| is_plain && name.ends_with(end)).unwrap_or(usize::MAX);
        (family, part.len(), part.to_owned(), what, name.clone())
    });
    charts
}

impl Node {
    pub fn click(&mut self, at: Position) {
        if self.area.contains(at) {
            self.cursor.index = self.cursor.scroll + usize::from((at.y - self.area.y) / self.chart_height);
        }
    }

    pub fn search(&mut self, view: &View, query: &str, direction: Direction) -> bool {
        let charts = charts(view);
        self.cursor
            .search(charts.len(), direction, |index| charts[index].0.to_lowercase().contains(&query.to_lowercase()))
    }

    /// False if the deadline left cells pending.
    pub fn draw(&mut self, canvas: &mut Canvas<'_>, area: Rect, axis: &mut Axis, scene: Scene<'_>) -> bool {
        axis.lay_out(area);
        axis.draw(canvas, scene.mark);
        let charts = charts(scene.view);
        self.area = Rect { y: area.y + 1, height: area.height - 1, ..area };
        self.chart_height = (usize::from(self.area.height) / charts.len().max(1)).clamp(3, 7) as u16;
        let shown = self.cursor.scroll_to_fit(charts.len(), (self.area.height / self.chart_height).into());
        if charts.is_empty() && scene.analysis.is_some() {
            canvas.paragraphs(self.area, &[("This trace holds no sensor readings.".into(), Style::new())]);
        }
        let series: Vec<Series> = charts[shown.clone()].iter().map(|&(_, series)| series).collect();
        let picture = scene.picture(axis.window, axis, &[], &series);
        let cells = Cells { picture: &picture, view: scene.view, names: &scene.view.names(), x: axis.plot.x };
        let tops = (self.area.y..).step_by(self.chart_height.into());
        for ((index, levels), y) in shown.clone().zip(&picture.levels).zip(tops) {
            let ((title, series), level, faint) = (&charts[index], cells::overall(levels), canvas.theme.faint());
            let (unit, scale) = scene.scale(*series, level);
            let (reading, is_throttle) = (|value| units::reading(value, unit), title.contains("throttle"));
            let figures = match level.covered_ns {
                0 => "  no reading in view".into(),
                _ if is_throttle => {
                    (if level.max > 0.0 { "  throttled where marked" } else { "  not throttled" }).into()
                }
                _ => format!("  mean {}, min {}, max {}", reading(level.mean), reading(level.min), reading(level.max)),
            };
            let style = if index == self.cursor.index { Style::new().bold().reversed() } else { Style::new().bold() };
            canvas.pieces(Rect { y, ..area }, &[(text::cut(title, 60), style), (figures, faint)]);
            let lines = y + 1..y + self.chart_height;
            if is_throttle {
                cells.throttle(canvas, lines.start, &[*series], std::slice::from_ref(levels));
            } else if level.covered_ns > 0 || picture.pending.contains(&true) {
                for (y, value) in [(lines.start, scale.end), (lines.end - 1, scale.start)] {
                    canvas.text(
                        0,
                        y,
                        &text::pad(&reading(value), usize::from(axis.plot.x - 1), true),
                        axis.plot.x - 1,
                        faint,
                    );
                }
                cells.chart(canvas, lines, levels, scale);
            }
            if index == self.cursor.index {
                let read = (0..levels.len()).rev().filter(|&column| levels[column].covered_ns > 0);
                self.peak = read
                    .max_by(|&a, &b| levels[a].max.total_cmp(&levels[b].max))
                    .map(|column| picture.cell_span(column));
            }
        }
        if shown.end < charts.len() {
            let more = format!(" ↓ {} more", charts.len() - shown.end);
            let y = self.area.y + (shown.len() as u16 - 1) * self.chart_height;
            canvas.text(area.right() - text::width(&more) as u16, y, &more, area.width, canvas.theme.accent());
        }
        !picture.ran_out_of_time
    }
}
