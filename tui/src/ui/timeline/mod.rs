//! The timeline screen.
//!
//! ```text
//! whole run      ▁▁ ▂▂▂▂▂[▂▂]▂▂▂▂▂▂▂▂▂▂▂
//! 20 ms wide     ╷1.204 s    ╷+5 ms
//! ▾python 4121   ├step 8.4 ms────────┤├─
//!   calls        ▂▃▃▃▃▃▃▃███████▂ ▂▃▃▃▃▃
//! ▾GPU 0     41% ▂▁▂▃▂▁▂▄████████▅  ▂▁▂▃
//!   idle         ━━━━━━━~         ━━━━━━
//! ─ the selection, or else the findings ─
//! ```

mod axis;
pub mod cells;
mod details;
mod overview;
mod rows;
mod selection;

use std::collections::BTreeMap;
use std::time::Instant;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Cause, Job, Lane, Picture, PictureRequest, Selectable, Series, Span, View};

pub use axis::Axis;
use cells::Cells;
use overview::Overview;
use rows::{Content, Group, Row};
pub use selection::Selection;

use super::canvas::Canvas;
use super::lists::Cursor;
use crate::analysis::Analysis;
use crate::{text, units};

/// What a screen with a time axis draws from.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub view: &'a View,
    /// Of the marked span, or else of all.
    pub analysis: Option<&'a Analysis>,
    pub whole: Option<&'a Analysis>,
    pub mark: Option<Span>,
    pub deadline: Option<Instant>,
}

impl Scene<'_> {
    pub fn picture(&self, window: Span, axis: &Axis, lanes: &[Lane], series: &[Series]) -> Picture {
        self.view.picture(&PictureRequest {
            window,
            columns: axis.plot.width.into(),
            lanes,
            series,
            deadline: self.deadline,
        })
    }

    /// A sensor's unit, and its scale, which stays put while the view moves.
    pub fn scale(&self, series: Series, in_view: trace::Level) -> (&str, std::ops::Range<f64>) {
        let unit = self.view.facts().metrics.get(&series.metric).map_or("", |metric| &metric.unit);
        let mut level = in_view;
        self.whole.and_then(|whole| whole.totals.series.get(&series)).inspect(|all| level.merge(&all.level));
        (unit, cells::scale(unit, level))
    }
}

#[derive(Default)]
pub struct Timeline {
    pub selection: Option<Selection>,
    /// The rows that are not folded away.
    rows: Vec<Row>,
    cursor: Cursor,
    /// What the cursor is on, once the user has chosen, so that it stays there when rows appear.
    chosen: Option<Content>,
    /// The groups that the user folded or unfolded.
    folds: BTreeMap<Group, bool>,
    /// Whether each group that can fold is folded.
    folded: BTreeMap<Group, bool>,
    area: Rect,
    overview: Overview,
}

impl Timeline {
    pub fn lane(&self) -> Option<Lane> {
        self.rows.get(self.cursor.index)?.content.lane()
    }

    pub fn step(&mut self, rows: isize) {
        self.cursor.step(rows);
        self.chosen = self.rows.get(self.cursor.index).map(|row| row.content.clone());
    }

    /// Moves the cursor to the selection's row, unless it is on the row of its device.
    pub fn select(&mut self, view: &View, selection: Selection) {
        let lane = selection.lane();
        if !matches!((self.lane(), lane), (Some(Lane::Device(on)), Lane::Stream { device, .. }) if on == device) {
            let row = rows::all(view, |_| false).into_iter().find(|row| row.content.lane() == Some(lane));
            self.folds.extend(row.as_ref().filter(|row| !row.stays).map(|row| (row.group, false)));
            self.chosen = row.map(|row| row.content).or(self.chosen.take());
            let on_screen = self.rows.iter().position(|row| Some(&row.content) == self.chosen.as_ref());
            self.cursor.index = on_screen.unwrap_or(self.cursor.index);
        }
        self.selection = Some(selection);
    }

    /// Finds the selected event again in a view whose names have other numbers. It may have been forgotten.
    pub fn carry_over(&mut self, view: &View) {
        self.chosen.take_if(|content| matches!(content, Content::Lane(Lane::Unnested { .. })));
        let Some(Selectable::Event(_, old)) = self.selection.as_ref().map(|selection| &selection.spot) else { return };
        let found = view.event_like(old);
        self.selection = found.map(|spot| Selection::new(view, spot, &Job::default()));
    }

    pub fn toggle_fold(&mut self) {
        let Some(group) = self.rows.get(self.cursor.index).map(|row| row.group) else { return };
        self.folds.extend(self.folded.get(&group).map(|folded| (group, !folded)));
        self.chosen = self.rows.iter().find(|row| row.group == group).map(|row| row.content.clone());
    }

    pub fn toggle_all_folds(&mut self) {
        let fold = self.folded.values().any(|folded| !folded);
        self.toggle_fold();
        self.folds = self.folded.keys().map(|&group| (group, fold)).collect();
    }

    /// Moves the cursor to a row, and folds a group by its label. True if the click is on cells.
    pub fn click(&mut self, at: Position, plot_x: u16) -> bool {
        let index = self.cursor.scroll + usize::from(at.y.saturating_sub(self.area.y));
        let Some(heads) = self.rows.get(index).filter(|_| self.area.contains(at)).map(|row| row.heads) else {
            return false;
        };
        self.step(index as isize - self.cursor.index as isize);
        if at.x >= plot_x {
            self.selection = None;
        } else if heads {
            self.toggle_fold();
        }
        at.x >= plot_x
    }

    /// Groups start folded where the rows would not fit, the largest first.
    fn arrange(&mut self, scene: Scene<'_>, room: usize) {
        let active =
            |series| scene.whole.and_then(|it| it.totals.series.get(&series)).is_some_and(|it| it.active_ns > 0);
        let mut all = rows::all(scene.view, active);
        if all.len() > room / 2 {
            // The idle row tells where overhead mattered, so these rows are for a terminal with room to spare.
            let is_wanted = |row: &Row| self.folds.get(&row.group) == Some(&false);
            all.retain(|row| !matches!(row.content, Content::Lane(Lane::Overheads { .. })) || is_wanted(row));
        }
        let mut sizes = BTreeMap::<Group, usize>::new();
        all.iter().filter(|row| !row.stays).for_each(|row| *sizes.entry(row.group).or_default() += 1);
        let mut by_size: Vec<_> = sizes.into_iter().collect();
        by_size.sort_by_key(|&(group, size)| std::cmp::Reverse((size, group)));
        let mut count = all.len();
        let fold = |(group, size)| {
            let crowded = count > room;
            count -= if crowded { size } else { 0 };
            (group, self.folds.get(&group).copied().unwrap_or(crowded))
        };
        self.folded = by_size.into_iter().map(fold).collect();
        self.rows = all.into_iter().filter(|row| row.stays || self.folded.get(&row.group) != Some(&true)).collect();
        let is_wanted = |row: &Row| match &self.chosen {
            Some(content) => row.content == *content,
            None => matches!(row.group, Group::Device(_)),
        };
        self.cursor.index = self.rows.iter().position(is_wanted).unwrap_or(self.cursor.index);
    }

    /// False if the deadline left cells pending.
    pub fn draw(&mut self, canvas: &mut Canvas<'_>, area: Rect, axis: &mut Axis, scene: Scene<'_>) -> bool {
        axis.lay_out(Rect { y: area.y + 1, height: area.height - 1, ..area });
        // Asking for no lanes finds out which there are.
        let mut complete =
            !scene.view.lanes().is_empty() || !scene.picture(axis.window, axis, &[], &[]).ran_out_of_time;
        let least_details = (area.height / 4).clamp(2, 6);
        let room = area.height - 2 - least_details;
        self.arrange(scene, room.into());
        self.area = Rect { y: area.y + 2, height: room.min(self.rows.len() as u16), ..area };
        let shown = self.cursor.scroll_to_fit(self.rows.len(), self.area.height.into());

        let (mut lanes, mut series) = (Vec::new(), Vec::new());
        for row in &self.rows[shown.clone()] {
            match &row.content {
                Content::Lane(lane) => lanes.push(*lane),
                Content::Idle(device) => lanes.extend(Cause::ALL.map(|cause| Lane::Idle(*device, cause))),
                Content::Sensor(sensor) => series.push(*sensor),
                Content::Throttle(alarms) => series.extend(alarms),
            }
        }
        let known_lanes = scene.view.lanes().len();
        let picture = scene.picture(axis.window, axis, &lanes, &series);
        complete &= !picture.ran_out_of_time && self.overview.draw(canvas, area.y, axis, scene);
        let cells = Cells { picture: &picture, view: scene.view, names: &scene.view.names(), x: axis.plot.x };
        let (mut drawn, mut levels) = (&picture.rows[..], &picture.levels[..]);
        for (y, index) in (self.area.y..).zip(shown.clone()) {
            let figure = draw_row(canvas, y, &self.rows[index].content, &cells, scene, (&mut drawn, &mut levels));
            self.label(canvas, y, index, &figure, axis.plot.x);
            self.highlight(canvas, y, &self.rows[index], &cells);
        }
        axis.draw(canvas, scene.mark);
        let below = Rect { y: self.area.bottom(), height: area.bottom() - self.area.bottom(), ..area };
        details::draw(canvas, below, self.selection.as_ref(), scene, (shown.start, self.rows.len() - shown.end));
        complete && scene.view.lanes().len() == known_lanes
    }

    fn label(&self, canvas: &mut Canvas<'_>, y: u16, index: usize, figure: &str, plot_x: u16) {
        let row = &self.rows[index];
        let lead = match (row.heads, self.folded.get(&row.group)) {
            (false, _) => "  ",
            (true, None) => " ",
            (true, Some(true)) => "▸",
            (true, Some(false)) => "▾",
        };
        let (label, room) = (format!("{lead}{}", row.label), usize::from(plot_x - 1));
        let figure = if text::width(&label) + text::width(figure) < room { figure } else { "" };
        let line = text::pad(&text::cut(&label, room), room - text::width(figure), false) + figure;
        let style = if row.heads { Style::new().bold() } else { Style::new() };
        canvas.text(0, y, &line, plot_x - 1, if index == self.cursor.index { style.reversed() } else { style });
    }

    /// The selection and its counterpart lose their colour and are underlined.
    fn highlight(&self, canvas: &mut Canvas<'_>, y: u16, row: &Row, cells: &Cells<'_>) {
        let Some(selection) = &self.selection else { return };
        let is_on_row = |spot: &&Selectable| match (spot, &row.content) {
            (Selectable::Gap(device, _), Content::Idle(own)) => device == own,
            (Selectable::Event(Lane::Stream { device, .. }, _), Content::Lane(Lane::Device(own))) => device == own,
            (Selectable::Event(lane, _), content) => content.lane() == Some(*lane),
            _ => false,
        };
        for spot in [&selection.spot].into_iter().chain(&selection.counterpart).filter(is_on_row) {
            let window = Span::new(cells.picture.edges[0], cells.picture.edges[cells.picture.pending.len()]);
            let columns = if spot.span().falls_in(window) { cells.picture.columns(spot.span()) } else { 0..0 };
            let style = Style::new().fg(ratatui::style::Color::Reset).bold().underlined();
            canvas.buffer.set_style(Rect::new(cells.x + columns.start as u16, y, columns.len() as u16, 1), style);
        }
    }
}

/// Takes what the row needs off the front of the picture's rows and levels. Returns the figure for its label.
fn draw_row(
    canvas: &mut Canvas<'_>,
    y: u16,
    content: &Content,
    cells: &Cells<'_>,
    scene: Scene<'_>,
    (rows, levels): (&mut &[trace::PictureRow], &mut &[Vec<trace::Level>]),
) -> String {
    match content {
        Content::Lane(lane) => {
            let Some(row) = rows.split_off_first() else { return String::new() };
            cells.lane(canvas, y, *lane, row);
            let Picture { edges, pending, .. } = cells.picture;
            if matches!(lane, Lane::Device(_) | Lane::Communication(_)) && !pending.contains(&true) {
                let outline = |column: usize| row.outline.get(column).copied().flatten();
                let busy_ns =
                    (0..).zip(&row.cells).map(|(column, cell)| outline(column).unwrap_or(cell.busy_ns())).sum();
                let window = Span::new(edges[0], edges[pending.len()]);
                let known = window.clip(scene.view.span());
                let is_partial = scene.view.unknown().iter().any(|hole| !hole.clip(known).is_empty());
                let percent = units::percent(units::share(busy_ns, window.duration()));
                return if is_partial { percent + "+" } else { percent };
            }
        }
        Content::Idle(_) => cells.idle(canvas, y, rows.split_off(..Cause::ALL.len()).unwrap_or(&[])),
        Content::Throttle(alarms) => cells.throttle(canvas, y, alarms, levels.split_off(..alarms.len()).unwrap_or(&[])),
        Content::Sensor(series) => {
            let Some(levels) = levels.split_off_first() else { return String::new() };
            let level = cells::overall(levels);
            let (unit, scale) = scene.scale(*series, level);
            cells.chart(canvas, y..y + 1, levels, scale);
            if level.covered_ns > 0 {
                return units::reading(level.mean, unit).replace(" MHz", "MHz");
            }
        }
    }
    String::new()
}
