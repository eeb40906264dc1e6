//! Draws the cells of the timeline's rows from one picture.

use analysis::dependencies::CriticalPath;
use analysis::units;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use trace::{Cause, Lane, Level, Picture, PictureRow, Selectable, Span, StandIns};

use super::rows::{Content, Row};
use crate::ui::canvas::Canvas;
use crate::ui::plot::{self, Cells, Scene};

const HIGHLIGHT: Style = Style::new().fg(Color::Reset).bold().underlined();

/// Asks for the picture of some rows in the window.
pub fn picture(scene: Scene<'_>, rows: &[Row], stand_ins: &StandIns) -> Picture {
    let mut lanes = Vec::new();
    let mut series = Vec::new();
    for row in rows {
        match &row.content {
            Content::Lane(lane) => lanes.push(*lane),
            Content::Idle(device) => {
                lanes.extend(Cause::ALL.map(|cause| Lane::Idle(*device, cause)))
            }
            Content::Sensor(sensor) => series.push(*sensor),
            Content::Throttle(sensors) => series.extend(sensors),
            Content::OtherThreads => {}
        }
    }
    scene.picture_with_stand_ins(scene.state.axis.window, &lanes, &series, stand_ins)
}

/// Draws the rows of a [`picture`]. It must get them in the order in which they were asked for.
pub struct Painter<'a> {
    scene: Scene<'a>,
    cells: Cells<'a>,
    stand_ins: &'a StandIns,
    /// The picture's lanes that have not been drawn yet.
    lanes: &'a [PictureRow],
    /// The picture's series that have not been drawn yet.
    series: &'a [Vec<Level>],
}

impl<'a> Painter<'a> {
    /// Starts at the picture's first row.
    pub fn new(scene: Scene<'a>, cells: Cells<'a>, stand_ins: &'a StandIns) -> Self {
        Painter {
            scene,
            lanes: &cells.picture.rows,
            series: &cells.picture.levels,
            cells,
            stand_ins,
        }
    }

    /// Draws the next row. Returns the figure for its label, if it has one.
    pub fn draw(&mut self, canvas: &mut Canvas<'_>, y: u16, content: &Content) -> Option<String> {
        let mut figure = None;
        match content {
            Content::Lane(lane) => {
                let row = self.lanes.split_off_first()?;
                self.cells.lane(canvas, y, *lane, row);
                if matches!(lane, Lane::Device(_) | Lane::Communication(_)) {
                    figure = self.busy_share(row);
                }
            }
            Content::Idle(_) => {
                self.cells
                    .idle(canvas, y, self.lanes.split_off(..Cause::ALL.len())?)
            }
            Content::Throttle(series) => {
                self.cells
                    .throttle(canvas, y, series, self.series.split_off(..series.len())?)
            }
            Content::OtherThreads => {
                let plot = self.scene.state.axis.plot;
                let text = "samples of the threads that make no CUDA call";
                canvas.text(plot.x, y, text, plot.width, canvas.theme.faint());
            }
            Content::Sensor(series) => {
                let levels = self.series.split_off_first()?;
                let level = plot::overall_level(levels);
                let scale = self.scene.scale(*series, level);
                let style = canvas.theme.sensor();
                self.cells.chart(canvas, y..y + 1, levels, scale, style);
                if level.covered_ns > 0 {
                    figure = Some(
                        units::reading(level.mean, self.scene.unit(*series)).replace(" MHz", "MHz"),
                    );
                }
            }
        }
        let selection = self.scene.state.selection.as_ref();
        if let Some(path) = selection.and_then(|selection| selection.path.as_ref()) {
            self.highlight_path(canvas, y, content, path);
        } else if let Some(selection) = selection {
            self.highlight(canvas, y, content, &selection.subject);
            if let Some(counterpart) = &selection.counterpart {
                self.highlight(canvas, y, content, counterpart);
            }
        }
        figure
    }

    /// Gives the time from the picture's first edge to its last.
    fn window(&self) -> Span {
        let edges = &self.cells.picture.edges;
        Span::new(edges[0], edges[edges.len() - 1])
    }

    /// Writes the share of the window in which a lane was busy, with a `+` if part of it is
    /// unknown. The time between turns does not count.
    fn busy_share(&self, row: &PictureRow) -> Option<String> {
        if self.cells.picture.pending.contains(&true) {
            return None;
        }
        let mut busy_ns = 0;
        for (column, cell) in row.cells.iter().enumerate() {
            busy_ns += row
                .outline
                .get(column)
                .copied()
                .flatten()
                .unwrap_or(cell.busy_ns());
        }
        let view = self.cells.view;
        let in_trace = self.window().clip(view.span());
        let whole_ns = if view.facts().is_in_turns() {
            view.turns().recorded_ns(in_trace)
        } else {
            self.window().duration()
        };
        if whole_ns == 0 {
            return None;
        }
        // Work may run on past the end of its turn.
        let percent = units::percent(units::share(busy_ns, whole_ns.max(busy_ns)));
        let is_partial = view
            .unknown()
            .iter()
            .any(|hole| view.turns().recorded_ns(hole.clip(in_trace)) > 0);
        Some(if is_partial { percent + "+" } else { percent })
    }

    /// Underlines an event or a gap and takes its colour away, if it is on this row and in view.
    fn highlight(&self, canvas: &mut Canvas<'_>, y: u16, content: &Content, subject: &Selectable) {
        if is_on_row(subject, content, self.stand_ins) && subject.span().falls_in(self.window()) {
            let columns = self.cells.picture.columns(subject.span());
            let area = Rect::new(
                self.cells.x + columns.start as u16,
                y,
                columns.len() as u16,
                1,
            );
            canvas.buffer.set_style(area, HIGHLIGHT);
        }
    }

    /// Underlines the cells at whose middle a critical path is on this row.
    fn highlight_path(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        content: &Content,
        path: &CriticalPath,
    ) {
        for (x, edges) in (self.cells.x..).zip(self.cells.picture.edges.windows(2)) {
            let lane = path.lane_at(Span::new(edges[0], edges[1]).middle());
            if lane.is_some_and(|lane| shows_lane(content, lane, self.stand_ins)) {
                canvas.buffer.set_style(Rect::new(x, y, 1, 1), HIGHLIGHT);
            }
        }
    }
}

fn is_on_row(subject: &Selectable, content: &Content, stand_ins: &StandIns) -> bool {
    match subject {
        Selectable::Gap(device, _) => *content == Content::Idle(*device),
        Selectable::Event(lane, _) => shows_lane(content, *lane, stand_ins),
    }
}

/// Whether a row shows the events of a lane. That of a GPU shows those of all its streams.
fn shows_lane(content: &Content, lane: Lane, stand_ins: &StandIns) -> bool {
    let is_of_device = matches!(lane, Lane::Stream { device, .. } if *content == Content::Lane(Lane::Device(device)));
    is_of_device || content.lane() == Some(stand_ins.row_of(lane))
}
