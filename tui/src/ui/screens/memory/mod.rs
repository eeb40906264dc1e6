//! The memory screen: the layers of one process's memory over time, and the lines that hold it.

mod charts;
mod keys;
mod lines;

use std::time::Instant;

use analysis::memory::{Moment, Statement, gauges};
use analysis::tables::memory::{MemoryOrder, MemoryReport, MemoryRow, why_no_memory};
use analysis::{describe, units};
use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Direction, MemoryKey, Series, Span, Window};
use wire::metrics::Role;

use self::charts::Charts;
use self::keys::{MEMORY_KEYS, MemoryAction};
use crate::ui::canvas::{Canvas, plain, styled};
use crate::ui::cursor::Cursor;
use crate::ui::keymap::{HelpSection, Hint};
use crate::ui::overlay::Overlay;
use crate::ui::plot::{self, Cells, PLOT_KEYS, PlotAction, Scene};
use crate::ui::screen::Screen;
use crate::ui::stack_text;
use crate::ui::state::{State, Target};

/// The lines that the charts leave for the list, with its rule and its headings.
const MIN_LIST_HEIGHT: u16 = 7;
const MAX_CHART_HEIGHT: u16 = 4;

/// The screen of who holds GPU memory.
#[derive(Default)]
pub struct Memory {
    /// The process and GPU that the user has chosen. Until then it is the one with the highest peak.
    chosen: Option<MemoryKey>,
    /// The moment that the user has put the cursor on. Until then it follows the end.
    cursor_ns: Option<u64>,
    order: MemoryOrder,
    row_cursor: Cursor,
    /// What was last drawn.
    listing: Option<Listing>,
    list_area: Rect,
}

/// The rows, with all that they depend on.
struct Listing {
    basis: Basis,
    rows: Vec<MemoryRow>,
    peak_ns: u64,
    /// What each charted layer holds at the cursor.
    layer_bytes: Vec<Option<u64>>,
}

#[derive(PartialEq)]
struct Basis {
    revision: u64,
    key: MemoryKey,
    mark: Option<Span>,
    growth_start_ns: u64,
    now_ns: u64,
    order: MemoryOrder,
    layer_count: usize,
}

/// Growth is measured in the marked span, or else after start-up.
fn growth_start_ns(state: &State) -> u64 {
    let steps = state
        .whole_analysis()
        .and_then(|analysis| analysis.steps.as_ref());
    let steady = steps.filter(|_| state.mark().is_none());
    steady.map_or(0, |steps| steps.steady.start)
}

fn statements(state: &State) -> Vec<Statement<'_>> {
    let window = state.mark().map_or(Window::ALL, Window::from);
    Statement::all(&state.view, window, growth_start_ns(state))
}

impl Memory {
    /// The statement that is shown, with its live figures at the cursor.
    fn statement<'a>(&self, state: &'a State) -> Option<Statement<'a>> {
        let all = statements(state);
        let chosen = all.iter().find(|own| Some(own.key) == self.chosen);
        let mut statement = *chosen.or(all.first())?;
        if let Some(cursor_ns) = self.cursor_ns {
            let tables = &statement.history.tables;
            let ended = tables.partition_point(|table| table.span.end <= cursor_ns);
            statement.now = Moment::end_of(tables.get(ended.saturating_sub(1))?);
            if cursor_ns == statement.peak.time_ns() {
                statement.now = statement.peak;
            }
        }
        Some(statement)
    }

    /// Moves the cursor by one cell, but at least to the next table.
    fn move_cursor(&mut self, direction: Direction, state: &mut State) {
        let Some(statement) = self.statement(state) else {
            return;
        };
        let now_ns = statement.now.time_ns();
        let cell_ns = state.axis.cell(state.axis.plot.x).duration();
        let mut ends = statement.history.tables.iter().map(|table| table.span.end);
        let next_ns = match direction {
            Direction::Earlier => ends.rfind(|&end| end + cell_ns <= now_ns),
            Direction::Later => ends.find(|&end| end >= now_ns + cell_ns),
        };
        if let Some(next_ns) = next_ns {
            self.put_cursor(next_ns, state);
        }
    }

    fn put_cursor(&mut self, time_ns: u64, state: &mut State) {
        self.cursor_ns = Some(time_ns);
        state.axis.reveal(Span::new(time_ns, time_ns), false);
    }

    fn choose_next(&mut self, state: &mut State) {
        let mut keys: Vec<MemoryKey> = statements(state).iter().map(|own| own.key).collect();
        keys.sort();
        let current = self.statement(state).map(|statement| statement.key);
        let later = keys.iter().find(|&&key| Some(key) > current);
        self.chosen = later.or(keys.first()).copied();
        if keys.len() < 2 {
            state.notice = Some("no other process or GPU has memory here".into());
        }
    }

    fn show_stack(&self, state: &mut State) {
        let rows = self
            .listing
            .as_ref()
            .map_or(&[][..], |listing| &listing.rows);
        match rows
            .get(self.row_cursor.index)
            .and_then(|row| row.stack.as_ref())
        {
            Some(stack) => {
                let lines = stack_text::full(stack, &state.source_files);
                state.overlay = Some(Overlay::stack(lines));
            }
            None => state.notice = Some("no stack is known for this".into()),
        }
    }

    fn act(&mut self, action: MemoryAction, state: &mut State) {
        let shown = self.listing.as_ref();
        match action {
            MemoryAction::MoveCursor(direction) => self.move_cursor(direction, state),
            MemoryAction::GoToPeak => {
                if let Some(peak_ns) = shown.map(|listing| listing.peak_ns) {
                    self.put_cursor(peak_ns, state);
                }
            }
            MemoryAction::NextOrder => {
                self.order = lines::next_order(self.order);
                self.row_cursor = Cursor::default();
            }
            MemoryAction::NextHolder => self.choose_next(state),
            MemoryAction::ShowStack => self.show_stack(state),
            MemoryAction::ShowInTimeline => {
                if let Some(listing) = shown {
                    let now_ns = listing.basis.now_ns;
                    state.jump(Target::Moment(Span::new(now_ns, now_ns)));
                }
            }
        }
    }

    /// Draws the rule between the charts and the list, with the cursor on it, and the list's title.
    fn draw_title(canvas: &mut Canvas<'_>, area: Rect, statement: &Statement<'_>, state: &State) {
        canvas.rule(area, &[]);
        let now_ns = statement.now.time_ns();
        let columns = state
            .axis
            .columns(state.axis.window, Span::new(now_ns, now_ns));
        if !columns.is_empty() {
            canvas.put(columns.start, area.y, '▲', canvas.theme.accent());
        }

        let time = |ns| units::time_to(ns, 10_000_000);
        let process = describe::process(state.view.facts(), statement.key.process);
        let figures = format!(
            " · cursor at {} · peak of {} at {}",
            time(now_ns),
            units::bytes(statement.peak.bytes_in_use()),
            time(statement.peak.time_ns()),
        );
        let title = [
            styled(
                format!("GPU {}, {process}", statement.key.device),
                Style::new().bold(),
            ),
            plain(figures),
        ];
        canvas.pieces(below(area, 1), &title);
    }

    /// Draws what the sensors read of each GPU's memory, for a trace that knows no more.
    fn draw_sensors(canvas: &mut Canvas<'_>, area: Rect, scene: Scene<'_>) -> bool {
        let state = scene.state;
        let facts = state.view.facts();
        let metrics = facts.metrics_with_role(Role::GpuMemoryUsed);
        let room = area.height.saturating_sub(MIN_LIST_HEIGHT / 2) / MAX_CHART_HEIGHT;
        let metrics: Vec<_> = metrics.take(room.into()).collect();
        let series: Vec<Series> = metrics.iter().map(|own| Series::single(own.id)).collect();
        let picture = scene.picture(state.axis.window, &[], &series);
        let cells = Cells {
            picture: &picture,
            view: &state.view,
            names: &state.view.names(),
            x: state.axis.plot.x,
        };

        let mut rest = area;
        for ((metric, &series), levels) in metrics.iter().zip(&series).zip(&picture.levels) {
            let scale = scene.scale(series, plot::overall_level(levels));
            let name = metric
                .info()
                .device
                .map_or(String::new(), |id| format!("GPU {id}"));
            let most = format!("up to {}", units::bytes(scale.end as u64));
            canvas.text(rest.x, rest.y, &name, cells.x - 1, Style::new().bold());
            canvas.text(rest.x, rest.y + 1, &most, cells.x - 1, canvas.theme.faint());
            cells.chart(
                canvas,
                rest.y..rest.y + MAX_CHART_HEIGHT,
                levels,
                scale,
                canvas.theme.sensor(),
            );
            rest = below(rest, MAX_CHART_HEIGHT);
        }
        let why = why_no_memory(&state.view);
        let sentence = format!("{}{}.", why[..1].to_uppercase(), &why[1..]);
        canvas.paragraphs(below(rest, 1), &[plain(sentence)]);
        !picture.ran_out_of_time
    }
}

/// The part of `area` without its first `lines`.
fn below(area: Rect, lines: u16) -> Rect {
    let lines = lines.min(area.height);
    Rect {
        y: area.y + lines,
        height: area.height - lines,
        ..area
    }
}

impl Screen for Memory {
    fn title(&self) -> &'static str {
        "memory"
    }

    fn bindings(&self) -> HelpSection {
        plot::axis_help(MEMORY_KEYS.heading, MEMORY_KEYS.help().lines)
    }

    fn legend(&self) -> Option<HelpSection> {
        Some(charts::legend())
    }

    fn hints(&self, state: &State) -> Vec<Hint> {
        let mut of_axis = vec![plot::zoom_hint()];
        of_axis.extend(plot::show_all_hint(state));
        of_axis.push(plot::mark_hint());
        if self.listing.is_none() {
            return of_axis;
        }
        let moves = [Direction::Earlier, Direction::Later].map(MemoryAction::MoveCursor);
        let mut hints = vec![
            MEMORY_KEYS.hint(&moves, "cursor"),
            MEMORY_KEYS.hint(&[MemoryAction::NextOrder], "sort"),
            MEMORY_KEYS.hint(&[MemoryAction::ShowStack], "stack"),
        ];
        hints.extend(of_axis);
        hints
    }

    fn press(&mut self, code: KeyCode, state: &mut State) {
        if let Some(action) = MEMORY_KEYS.action(code) {
            self.act(action, state);
        } else if let Some(PlotAction::Axis(action)) = PLOT_KEYS.action(code) {
            action.apply(state, None);
        }
    }

    fn click(&mut self, at: Position, state: &mut State) {
        if self.list_area.contains(at) {
            let row = usize::from(at.y - self.list_area.y);
            self.row_cursor.index = self.row_cursor.scroll + row.saturating_sub(1);
        } else if at.x >= state.axis.plot.x {
            self.cursor_ns = Some(state.axis.cell(at.x).end);
        }
    }

    fn move_rows(&mut self, rows: isize, _state: &State) {
        self.row_cursor.move_by(rows);
    }

    fn search(&mut self, direction: Direction, state: &mut State) {
        let rows = self
            .listing
            .as_ref()
            .map_or(&[][..], |listing| &listing.rows);
        let query = state.query.to_lowercase();
        let matches = |index: usize| rows[index].label.to_lowercase().contains(&query);
        if !self.row_cursor.search(rows.len(), direction, matches) {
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
        let mut rest = below(area, 1);
        let Some(statement) = self.statement(state) else {
            self.listing = None;
            return Memory::draw_sensors(canvas, rest, scene);
        };

        let series = gauges::process_series(state.view.facts(), statement.key);
        let picture = scene.picture(state.axis.window, &[], series.as_slice());
        let has_process = series.is_some_and(|series| state.view.series().contains(&series));
        let layers = charts::layers(&statement, has_process);
        let basis = Basis {
            revision: state.view.revision(),
            key: statement.key,
            mark: state.mark(),
            growth_start_ns: growth_start_ns(state),
            now_ns: statement.now.time_ns(),
            order: self.order,
            layer_count: layers.len(),
        };
        self.listing.take_if(|listing| listing.basis != basis);
        let listing = self.listing.get_or_insert_with(|| Listing {
            basis,
            rows: MemoryReport::by_line(&state.view, &[statement], self.order).rows,
            peak_ns: statement.peak.time_ns(),
            layer_bytes: layers
                .iter()
                .map(|&own| statement.layer_at(own, statement.now))
                .collect(),
        });

        let charts = Charts {
            scene,
            statement: &statement,
            picture: &picture,
        };
        let room = rest.height.saturating_sub(MIN_LIST_HEIGHT);
        let height = (room / layers.len().max(1) as u16).clamp(1, MAX_CHART_HEIGHT);
        let drawn = layers
            .iter()
            .zip(&listing.layer_bytes)
            .take((room / height).into());
        for (&layer, &bytes) in drawn {
            charts.draw(canvas, Rect { height, ..rest }, layer, bytes);
            rest = below(rest, height);
        }
        if rest.height > 2 {
            Memory::draw_title(canvas, rest, &statement, state);
            self.list_area = below(rest, 2);
            let cursor = &mut self.row_cursor;
            lines::draw(
                canvas,
                self.list_area,
                &listing.rows,
                self.order,
                cursor,
                state,
            );
        }
        !picture.ran_out_of_time
    }

    fn has_axis(&self) -> bool {
        true
    }
}
