//! The node screen, which has a chart for every sensor on the timeline's axis.

use std::time::Instant;

use analysis::{sensors, text, units};
use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Direction, Level, Picture, Series, Span, Totals};
use wire::DeviceId;
use wire::codes::Scope;
use wire::metrics::Role;
use wire::record::Metric;

use crate::ui::canvas::{Canvas, plain, styled};
use crate::ui::cursor::Cursor;
use crate::ui::global_keys::rows_hint;
use crate::ui::keymap::{HelpSection, Hint};
use crate::ui::plot::{self, Cells, PLOT_KEYS, PlotAction, Scene};
use crate::ui::screen::Screen;
use crate::ui::state::{State, Target, Topic};

/// The lines that a chart takes, with its title.
const MIN_CHART_HEIGHT: usize = 3;
const MAX_CHART_HEIGHT: usize = 7;

/// The roles that tell most about a run, in the order of their charts.
const LEADING_ROLES: &[Role] = &[
    Role::GpuLoad,
    Role::GpuMemoryUsed,
    Role::GpuPower,
    Role::TotalPower,
    Role::GpuClock,
    Role::GpuTemperature,
    Role::CpuLoad,
    Role::RamUsed,
];

/// The roles that come first among the other charts of one GPU or of the node, in their order.
const FURTHER_ROLES: &[Role] = &[
    Role::GpuCounter,
    Role::GpuProcessLoad,
    Role::GpuProcessMemory,
    Role::RailPower,
    Role::ZoneTemperature,
    Role::CpuOther,
    Role::RamOther,
];

/// The screen of the node's sensors.
#[derive(Default)]
pub struct Node {
    cursor: Cursor,
    /// The cell in which the chart under the cursor was highest when it was last drawn.
    peak: Option<Span>,
    /// Where the charts were last drawn.
    area: Rect,
    chart_height: u16,
}

/// The chart of one series.
struct Chart<'a> {
    title: String,
    series: Series,
    metric: &'a Metric<String>,
}

/// How much a chart matters. The screen starts with those that matter most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Importance {
    /// It shows that something was slowed down.
    Throttled,
    /// It has a leading role, on the node or on a GPU that the program used.
    Leading,
    Other,
    /// Its reading never changes, or is of throttling that never happened.
    Unchanging,
}

/// What charts are sorted by. The fields are compared in turn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChartOrder {
    importance: Importance,
    /// The place of a leading role. Those of all GPUs come together, so that they can be compared.
    leading_rank: Option<usize>,
    is_of_node: bool,
    device: Option<DeviceId>,
    role_rank: usize,
    /// The length of `part`, which puts core 2 before core 10.
    part_length: usize,
    /// The part of the node that is measured, such as a core. Its charts stay together.
    part: String,
    /// Whether the chart comes after the load of its part.
    follows_load: bool,
    title: String,
}

impl Chart<'_> {
    /// Judges the chart by the whole run. Until that is analysed, only its role counts.
    fn importance(&self, whole: Option<&Totals>) -> Importance {
        let info = self.metric.info();
        let readings = whole.and_then(|totals| totals.series.get(&self.series));
        let is_of_unused_gpu = whole.zip(info.device).is_some_and(|(totals, device)| {
            !totals.devices.is_empty() && !totals.devices.contains_key(&device)
        });
        if LEADING_ROLES.contains(&info.role) && !is_of_unused_gpu {
            return Importance::Leading;
        }
        match readings {
            Some(readings) if self.is_throttling() && readings.active_ns == 0 => {
                Importance::Unchanging
            }
            Some(_) if self.is_throttling() && !is_of_unused_gpu => Importance::Throttled,
            Some(readings) if readings.level.min == readings.level.max => Importance::Unchanging,
            _ => Importance::Other,
        }
    }

    fn order(&self, whole: Option<&Totals>) -> ChartOrder {
        let info = self.metric.info();
        let importance = self.importance(whole);
        let leading_rank = LEADING_ROLES.iter().position(|&role| role == info.role);
        let mut known_roles = LEADING_ROLES.iter().chain(FURTHER_ROLES);
        let part = self
            .metric
            .name
            .strip_suffix(info.subject)
            .unwrap_or_default();
        ChartOrder {
            importance,
            leading_rank: leading_rank.filter(|_| importance == Importance::Leading),
            is_of_node: info.device.is_none(),
            device: info.device,
            role_rank: known_roles
                .position(|&role| role == info.role)
                .unwrap_or(usize::MAX),
            part_length: part.len(),
            part: part.to_owned(),
            follows_load: info.role != Role::Other || self.metric.unit != "%",
            title: self.title.clone(),
        }
    }

    /// Whether the chart marks the time of throttling, and is not a curve.
    fn is_throttling(&self) -> bool {
        self.metric.info().role.is_throttling()
    }

    /// Sums up the readings in view.
    fn figures(&self, level: Level) -> String {
        if level.covered_ns == 0 {
            "no reading in view".into()
        } else if !self.is_throttling() {
            let mean = units::reading(level.mean, &self.metric.unit);
            let min = units::reading(level.min, &self.metric.unit);
            let max = units::reading(level.max, &self.metric.unit);
            if min == max {
                format!("{mean} throughout")
            } else {
                format!("mean {mean}, min {min}, max {max}")
            }
        } else if level.max > 0.0 {
            "throttled where marked".into()
        } else {
            "not throttled".into()
        }
    }

    /// Draws the title and the figures on the first line of `area`.
    fn draw_title(&self, canvas: &mut Canvas<'_>, area: Rect, levels: &[Level], is_current: bool) {
        let style = if is_current {
            Style::new().bold().reversed()
        } else {
            Style::new().bold()
        };
        let figures = format!("  {}", self.figures(plot::overall_level(levels)));
        canvas.pieces(
            area,
            &[
                styled(text::cut(&self.title, 60), style),
                styled(figures, canvas.theme.faint()),
            ],
        );
    }

    /// Draws the chart of `levels` on all lines of `area` but the first.
    fn draw(
        &self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        levels: &[Level],
        cells: &Cells<'_>,
        scene: Scene<'_>,
    ) {
        let level = plot::overall_level(levels);
        let lines = area.y + 1..area.bottom();
        if self.is_throttling() {
            cells.throttle(canvas, lines.start, &[self.series], &[levels.to_vec()]);
        } else if level.covered_ns > 0 || cells.picture.pending.contains(&true) {
            let scale = scene.scale(self.series, level);
            self.draw_scale_label(canvas, lines.start, cells.x - 1, scale.end);
            self.draw_scale_label(canvas, lines.end - 1, cells.x - 1, scale.start);
            cells.chart(canvas, lines, levels, scale, canvas.theme.sensor());
        }
    }

    fn draw_scale_label(&self, canvas: &mut Canvas<'_>, y: u16, width: u16, value: f64) {
        let label = text::pad(
            &units::reading(value, &self.metric.unit),
            width.into(),
            true,
        );
        canvas.text(0, y, &label, width, canvas.theme.faint());
    }
}

/// Lists a chart for each series that has samples and repeats no other, in order.
fn charts(state: &State) -> Vec<Chart<'_>> {
    let view = &state.view;
    let mut charts = Vec::new();
    for series in view.series() {
        let Some(metric) = view.facts().metrics.get(&series.metric) else {
            continue;
        };
        if sensors::repeats_another(view.facts(), metric) {
            continue;
        }
        let mut title = metric.name.clone();
        if metric.scope == Scope::PER_THREAD {
            title += &format!(" of thread {}", series.lane);
        } else if metric.scope != Scope::SINGLE {
            title += &format!(" of pid {}", series.lane);
        }
        charts.push(Chart {
            title,
            series,
            metric,
        });
    }
    let whole = state.whole_analysis().map(|analysis| &*analysis.totals);
    charts.sort_by_cached_key(|chart| chart.order(whole));
    charts
}

/// Finds the first cell with the highest reading.
fn peak(picture: &Picture, levels: &[Level]) -> Option<Span> {
    // Of equal readings, `max_by` gives the last.
    let with_readings = (0..levels.len())
        .rev()
        .filter(|&column| levels[column].covered_ns > 0);
    let column = with_readings.max_by(|&a, &b| levels[a].max.total_cmp(&levels[b].max))?;
    Some(picture.cell_span(column))
}

impl Screen for Node {
    fn title(&self) -> &'static str {
        "node"
    }

    fn bindings(&self) -> HelpSection {
        let enter = plot::enter_help("Show the chart's highest reading on the timeline");
        plot::axis_help("Node", vec![enter])
    }

    fn hints(&self, state: &State) -> Vec<Hint> {
        let mut hints = vec![rows_hint("chart"), plot::zoom_hint(), plot::move_hint()];
        hints.extend(plot::show_all_hint(state));
        hints.extend([
            PLOT_KEYS.hint(&[PlotAction::Enter], "go to peak"),
            plot::mark_hint(),
        ]);
        hints
    }

    fn press(&mut self, code: KeyCode, state: &mut State) {
        match PLOT_KEYS.action(code) {
            Some(PlotAction::Axis(action)) => action.apply(state, None),
            Some(PlotAction::Enter) => {
                if let Some(peak) = self.peak {
                    state.jump(Target::Moment(peak));
                }
            }
            Some(PlotAction::Row(_)) | None => {}
        }
    }

    fn click(&mut self, at: Position, _state: &mut State) {
        if self.area.contains(at) {
            self.cursor.index =
                self.cursor.scroll + usize::from((at.y - self.area.y) / self.chart_height);
        }
    }

    fn move_rows(&mut self, rows: isize, _state: &State) {
        self.cursor.move_by(rows);
    }

    fn search(&mut self, direction: Direction, state: &mut State) {
        let charts = charts(state);
        let query = state.query.to_lowercase();
        if !self.cursor.search(charts.len(), direction, |index| {
            charts[index].title.to_lowercase().contains(&query)
        }) {
            state.notice = Some(state.no_match_notice());
        }
    }

    fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        state: &mut State,
        deadline: Option<Instant>,
    ) -> bool {
        state.axis.lay_out(area);
        let scene = Scene { state, deadline };
        state.axis.draw(canvas, scene.mark());

        let charts = charts(state);
        self.area = Rect {
            y: area.y + 1,
            height: area.height - 1,
            ..area
        };
        let even_height = usize::from(self.area.height) / charts.len().max(1);
        self.chart_height = even_height.clamp(MIN_CHART_HEIGHT, MAX_CHART_HEIGHT) as u16;
        let shown = self
            .cursor
            .scroll_to_fit(charts.len(), (self.area.height / self.chart_height).into());
        if charts.is_empty() && state.analysis().is_some() {
            canvas.paragraphs(self.area, &[plain("This trace holds no sensor readings.")]);
        }

        let series: Vec<Series> = charts[shown.clone()]
            .iter()
            .map(|chart| chart.series)
            .collect();
        let picture = scene.picture(state.axis.window, &[], &series);
        let cells = Cells {
            picture: &picture,
            view: &state.view,
            names: &state.view.names(),
            x: state.axis.plot.x,
        };
        let mut chart_area = Rect {
            height: self.chart_height,
            ..self.area
        };
        for (index, levels) in shown.clone().zip(&picture.levels) {
            charts[index].draw_title(canvas, chart_area, levels, index == self.cursor.index);
            charts[index].draw(canvas, chart_area, levels, &cells, scene);
            if index == self.cursor.index {
                self.peak = peak(&picture, levels);
            }
            chart_area.y += self.chart_height;
        }
        if shown.end < charts.len() {
            let more = format!(" ↓ {} more", charts.len() - shown.end);
            let last_title_y = chart_area.y - self.chart_height;
            canvas.text(
                area.right() - text::width(&more) as u16,
                last_title_y,
                &more,
                area.width,
                canvas.theme.accent(),
            );
        }
        !picture.ran_out_of_time
    }

    fn has_axis(&self) -> bool {
        true
    }

    fn topic(&self) -> Option<Topic> {
        Some(Topic::Sensors)
    }
}
