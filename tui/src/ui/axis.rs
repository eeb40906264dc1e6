//! The time in view, which the timeline and the charts share.

use std::ops::Range;

use analysis::{text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::Span;

use super::canvas::Canvas;

/// Ticks are at least this many cells apart.
const MIN_TICK_CELLS: u64 = 12;

/// Ticks that are this far apart or more are each labelled with their own time.
const MIN_ABSOLUTE_SPACING_NS: u64 = 10_000_000;

/// A moment is shown with this much time on either side.
const MOMENT_MARGIN_NS: u64 = 50_000;

/// How the window moves while a trace grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Follow {
    All,
    Newest,
    No,
}

/// The window of time that is in view, and how it maps to the columns of the screen.
pub struct Axis {
    pub window: Span,
    /// The time of the whole trace.
    bounds: Span,
    follow: Follow,
    /// The columns that time ran over when the axis was last drawn.
    pub plot: Rect,
    /// The line that the ticks were last drawn on.
    pub ruler_y: u16,
}

impl Axis {
    /// Makes an axis that shows all of a trace with this span.
    pub fn new(bounds: Span) -> Self {
        let mut axis = Axis {
            window: bounds,
            bounds,
            follow: Follow::All,
            plot: Rect::new(0, 0, 64, 1),
            ruler_y: 0,
        };
        axis.set_bounds(bounds);
        axis
    }

    /// Gives the time of the whole trace.
    pub fn bounds(&self) -> Span {
        self.bounds
    }

    /// Takes the trace's new span, and moves the window along if it follows the trace.
    pub fn set_bounds(&mut self, bounds: Span) {
        self.bounds = Span::new(bounds.start, bounds.end + 1);
        match self.follow {
            Follow::All => self.place(0, u64::MAX),
            Follow::Newest => self.place(u64::MAX, self.window.duration()),
            Follow::No => self.place(self.window.start, self.window.duration()),
        }
    }

    /// Sets the window, but keeps it inside the trace, and a cell at least a nanosecond long.
    fn place(&mut self, start: u64, length: u64) {
        let length = length
            .min(self.bounds.duration())
            .max(self.plot.width.into());
        let start = start
            .min(self.bounds.end.saturating_sub(length))
            .max(self.bounds.start);
        self.window = Span::new(start, start + length);
    }

    /// Shows a span, and stays there while the trace grows.
    pub fn show(&mut self, span: Span) {
        self.follow = Follow::No;
        self.place(span.start, span.duration());
    }

    /// Keeps the present window in view while the trace grows.
    pub fn stop_following(&mut self) {
        self.show(self.window);
    }

    /// Whether the window moves when the trace grows.
    pub fn is_following(&self) -> bool {
        self.follow != Follow::No
    }

    /// Whether the window holds the whole trace.
    pub fn shows_all(&self) -> bool {
        self.window.duration() + 1 >= self.bounds.duration()
    }

    /// Shows the whole trace, however it grows.
    pub fn follow_all(&mut self) {
        self.follow = Follow::All;
        self.place(0, u64::MAX);
    }

    /// Keeps the window at the trace's end, however it grows.
    pub fn follow_newest(&mut self) {
        self.follow = Follow::Newest;
        self.place(u64::MAX, self.window.duration());
    }

    /// Shows a span with a little of what is around it.
    pub fn fit(&mut self, span: Span) {
        let margin = if span.is_empty() {
            MOMENT_MARGIN_NS
        } else {
            span.duration() / 4
        };
        self.show(span.widen(margin));
    }

    /// Moves a moment to the middle of the window.
    pub fn centre(&mut self, time: u64) {
        let length = self.window.duration();
        let start = time.saturating_sub(length / 2);
        self.show(Span::new(start, start + length));
    }

    /// Brings a span into view if it is not. If `may_zoom`, this also zooms in on a span that is
    /// too short to be told from its neighbours.
    pub fn reveal(&mut self, span: Span, may_zoom: bool) {
        if may_zoom && !span.is_empty() && span.duration() < self.cell_ns() / 4 {
            let half_window = span.duration() * u64::from(self.plot.width) / 4;
            self.show(Span::new(span.middle(), span.middle()).widen(half_window));
        } else if !span.falls_in(self.window) {
            let fits = span.duration() < self.window.duration();
            self.centre(if fits { span.middle() } else { span.start });
        }
    }

    /// Multiplies the window's length, and keeps the moment `fixed` where it is on the screen.
    pub fn zoom(&mut self, factor: f64, fixed: u64) {
        let length = ((self.window.duration() as f64 * factor) as u64).max(self.plot.width.into());
        if length >= self.bounds.duration() {
            self.follow_all();
        } else if self.follow == Follow::Newest {
            self.place(u64::MAX, length);
        } else {
            let old_offset = u128::from(fixed.saturating_sub(self.window.start));
            let new_offset = old_offset * u128::from(length) / u128::from(self.window.duration());
            let start = fixed.saturating_sub(new_offset as u64);
            self.show(Span::new(start, start + length));
        }
    }

    /// Moves the window later by this many cells, or earlier if the number is negative.
    pub fn pan(&mut self, cells: i64) {
        let start = self
            .window
            .start
            .saturating_add_signed(cells.saturating_mul(self.cell_ns() as i64));
        self.show(Span::new(start, start + self.window.duration()));
    }

    fn cell_ns(&self) -> u64 {
        (self.window.duration() / u64::from(self.plot.width)).max(1)
    }

    /// Gives the time at a column of the screen, when `whole` is spread over the plot.
    fn time_at(&self, whole: Span, x: u16) -> u64 {
        let column = x.saturating_sub(self.plot.x).min(self.plot.width);
        let offset =
            u128::from(whole.duration()) * u128::from(column) / u128::from(self.plot.width);
        whole.start + offset as u64
    }

    /// Gives the column of the screen for a moment of `whole`, when that is spread over the plot.
    fn column_at(&self, whole: Span, time: u64) -> u16 {
        let column = u128::from(time - whole.start) * u128::from(self.plot.width)
            / u128::from(whole.duration());
        self.plot.x + column as u16
    }

    /// Gives the time under a column of the screen.
    pub fn cell(&self, x: u16) -> Span {
        Span::new(
            self.time_at(self.window, x),
            self.time_at(self.window, x.saturating_add(1)),
        )
    }

    /// Gives the time under a column of the row that shows the whole run.
    pub fn overview_time(&self, x: u16) -> u64 {
        self.time_at(self.bounds, x)
    }

    /// Gives the columns of the screen that `span` touches, when `whole` is spread over the plot.
    pub fn columns(&self, whole: Span, span: Span) -> Range<u16> {
        if !span.falls_in(whole) {
            return 0..0;
        }
        let inside = span.clip(whole);
        let last_moment = inside.end.max(inside.start + 1) - 1;
        self.column_at(whole, inside.start)..self.column_at(whole, last_moment) + 1
    }

    /// Takes the right part of `area` as the plot, with the ticks on its first line.
    pub fn lay_out(&mut self, area: Rect) {
        let min_label_width = if area.width < 60 { 12 } else { 16 };
        let label_width = (area.width / 8).clamp(min_label_width, 24);
        self.plot = Rect {
            x: area.x + label_width,
            width: area.width - label_width,
            ..area
        };
        self.ruler_y = area.y;
        self.place(self.window.start, self.window.duration());
    }

    /// Gives the time between ticks, which is 1, 2 or 5 times a power of ten.
    fn tick_spacing(&self) -> u64 {
        let min_spacing = self.cell_ns().saturating_mul(MIN_TICK_CELLS);
        let decade = 10u64.pow(min_spacing.ilog10());
        let round_spacings = [1, 2, 5, 10].map(|times| decade.saturating_mul(times));
        round_spacings
            .into_iter()
            .find(|&spacing| spacing >= min_spacing)
            .unwrap_or(min_spacing)
    }

    /// Draws the ticks and the marked span. The first tick gives its time, and the others give
    /// their distance from it where that is shorter to write.
    pub fn draw(&self, canvas: &mut Canvas<'_>, mark: Option<Span>) {
        let faint = canvas.theme.faint();
        let y = self.ruler_y;
        canvas.text(
            0,
            y,
            &format!("{} wide", units::duration(self.window.duration())),
            self.plot.x - 1,
            faint,
        );

        let spacing = self.tick_spacing();
        let first_tick = self.window.start.div_ceil(spacing).saturating_mul(spacing);
        let mut first_free_x = self.plot.x;
        for tick in (first_tick..self.window.end).step_by(spacing as usize) {
            let x = self.column_at(self.window, tick);
            if x < first_free_x {
                continue;
            }
            let mut label = if tick == first_tick || spacing >= MIN_ABSOLUTE_SPACING_NS {
                units::time_to(tick, spacing)
            } else {
                format!("+{}", units::exact_duration(tick - first_tick))
            };
            if usize::from(x) + text::width(&label) >= self.plot.right().into() {
                label.clear();
            }
            first_free_x =
                canvas.text(x, y, &format!("╷{label}"), self.plot.right() - x, faint) + 1;
        }

        if let Some(mark) = mark {
            let columns = self.columns(self.window, mark);
            let area = Rect::new(columns.start, y, columns.len() as u16, 1);
            canvas
                .buffer
                .set_style(area, Style::reset().patch(canvas.theme.accent()).reversed());
        }
    }
}
