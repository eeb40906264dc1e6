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

mod details;
mod overview;
mod painter;
mod row_list;
mod rows;
mod shared_threads;

use std::time::Instant;

use analysis::dependencies::CriticalPath;
use analysis::text;
use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Direction, Selectable, Span};
use wire::DeviceId;

use self::details::HiddenRows;
use self::overview::Overview;
use self::painter::Painter;
use self::row_list::RowList;
use self::rows::Content;
use self::shared_threads::{SharedRow, SharedThreads};
use crate::ui::canvas::Canvas;
use crate::ui::global_keys::{GLOBAL_KEYS, GlobalAction, rows_hint, search_hint};
use crate::ui::keymap::{HelpSection, Hint};
use crate::ui::overlay::Overlay;
use crate::ui::plot::{self, AxisAction, Cells, PLOT_KEYS, PlotAction, RowAction, Scene};
use crate::ui::screen::Screen;
use crate::ui::selection::Selection;
use crate::ui::state::{Changes, State, Topic, Zoom};

/// The actions that select the previous and the next thing on a row.
const SELECT_NEIGHBOURS: [PlotAction; 2] = [
    PlotAction::Row(RowAction::SelectNeighbour(Direction::Earlier)),
    PlotAction::Row(RowAction::SelectNeighbour(Direction::Later)),
];

/// The screen of events over time.
#[derive(Default)]
pub struct Timeline {
    list: RowList,
    overview: Overview,
    /// The threads that shared rows when those were last drawn.
    shared: SharedThreads,
    /// Where the rows were last drawn.
    area: Rect,
}

impl Timeline {
    /// Gives the row under the cursor, if it has anything to select.
    fn current_row(&self) -> Option<SharedRow> {
        Some(self.shared.row(self.list.current_lane()?))
    }

    fn act_on_row(&mut self, action: RowAction, state: &mut State) {
        match action {
            RowAction::SelectNeighbour(direction) => self.select_neighbour(direction, state),
            RowAction::SelectCounterpart => select_counterpart(state),
            RowAction::ShowStack => show_stack(state),
            RowAction::ShowCriticalPath => show_critical_path(state),
            RowAction::ToggleFold => self.list.toggle_fold(),
            RowAction::ToggleAllFolds => self.list.toggle_all_folds(),
        }
    }

    /// Goes on from the selection, or else selects the row's longest event in view. A sensor's row
    /// has no events, and leads to the charts.
    fn enter(&mut self, state: &mut State) {
        let selection = state.selection.as_ref();
        if let Some(awaited) = selection.and_then(|selection| selection.awaited.clone()) {
            state.look_up("", Zoom::Keep, move |_, _| Some(awaited));
        } else if selection.is_some() {
            select_counterpart(state);
        } else if let Some(row) = self.current_row() {
            let window = state.axis.window;
            state.look_up(
                "nothing on this row is in view",
                Zoom::IfTooShort,
                move |view, _| row.longest_in(view, window),
            );
        } else if self.list.current_content() == Some(&Content::OtherThreads) {
            self.list.toggle_fold();
        } else {
            state.wanted_topic = Some(Topic::Sensors);
        }
    }

    fn select_neighbour(&self, direction: Direction, state: &mut State) {
        let Some(row) = self.current_row() else {
            return;
        };
        let from = selection_in_view(state).unwrap_or(moment(state.axis.window.middle()));
        state.look_up(
            "nothing further on this row",
            Zoom::IfTooShort,
            move |view, job| row.neighbour(view, &from, direction, job),
        );
    }

    /// Draws a row's label into the first `width` columns, with `figure` at their end if it fits.
    fn draw_label(&self, canvas: &mut Canvas<'_>, y: u16, width: u16, index: usize, figure: &str) {
        let row = &self.list.rows[index];
        let lead = match self.list.folded.get(&row.group) {
            _ if !row.is_head => "  ",
            Some(true) => "▸",
            Some(false) => "▾",
            None => " ",
        };
        let label = format!("{lead}{}", row.label);
        let columns = usize::from(width);
        let figure = if text::width(&label) + text::width(figure) < columns {
            figure
        } else {
            ""
        };
        let line = text::pad(
            &text::cut(&label, columns),
            columns - text::width(figure),
            false,
        ) + figure;

        let mut style = Style::new();
        if row.is_head {
            style = style.bold();
        }
        if index == self.list.cursor.index {
            style = style.reversed();
        }
        canvas.text(0, y, &line, width, style);
    }
}

/// Makes a starting point for a search, which lies at `time` and is no event.
fn moment(time: u64) -> Selectable {
    Selectable::Gap(DeviceId(0), Span::new(time, time))
}

fn selection_in_view(state: &State) -> Option<Selectable> {
    let subject = &state.selection.as_ref()?.subject;
    if subject.span().falls_in(state.axis.window) {
        Some(subject.clone())
    } else {
        None
    }
}

/// Goes from work to its launch call or back, or from a gap to the work that ends it.
fn select_counterpart(state: &mut State) {
    let Some(selection) = &state.selection else {
        return;
    };
    let subject = selection.subject.clone();
    let counterpart = selection.counterpart.clone();
    state.look_up(
        "no launch call or GPU work is known for this",
        Zoom::Keep,
        move |view, _| match subject {
            Selectable::Gap(device, span) => view.work_after(device, span.end),
            Selectable::Event(..) => counterpart,
        },
    );
}

/// Shows the critical path of the step that has the selection, or else the middle of the view.
/// Without a step there, it is that of the view.
fn show_critical_path(state: &mut State) {
    let window = state.axis.window;
    let selected = selection_in_view(state).map(|subject| subject.span());
    let time = selected.unwrap_or(window).middle();
    let analysis = state.whole_analysis().cloned();
    state.look_up_selection(
        "no GPU work is here, or too much for a critical path",
        Zoom::ToFit,
        move |view, files, job| {
            let step = analysis.and_then(|analysis| analysis.step_at(time, job));
            let path = CriticalPath::new(view, step.unwrap_or(window), job)?;
            Some(Selection::of_path(view, files, path, job))
        },
    );
}

/// Opens a box with all that the selection has to say about stacks.
fn show_stack(state: &mut State) {
    match &state.selection {
        Some(selection) if !selection.stack_lines.is_empty() => {
            state.overlay = Some(Overlay::stack(selection.stack_lines.clone()));
        }
        Some(_) => state.notice = Some("no stack is known for this".into()),
        None => state.notice = Some("select a kernel, a call or a gap first".into()),
    }
}

impl Screen for Timeline {
    fn title(&self) -> &'static str {
        "timeline"
    }

    fn bindings(&self) -> HelpSection {
        plot::help()
    }

    fn legend(&self) -> Option<HelpSection> {
        Some(plot::legend())
    }

    fn hints(&self, state: &State) -> Vec<Hint> {
        if let Some(selection) = &state.selection {
            let mut hints = vec![
                PLOT_KEYS.hint(&SELECT_NEIGHBOURS, "next"),
                PLOT_KEYS.hint(&[PlotAction::Axis(AxisAction::Fit)], "fit"),
                PLOT_KEYS.hint(&[PlotAction::Enter], "follow"),
                plot::mark_hint(),
                plot::zoom_hint(),
                PLOT_KEYS.hint(&[PlotAction::Axis(AxisAction::ShowAll)], "all"),
                GLOBAL_KEYS.hint(&[GlobalAction::Cancel], "drop"),
            ];
            if !selection.stack_lines.is_empty() {
                let show_stack = PlotAction::Row(RowAction::ShowStack);
                hints.insert(0, PLOT_KEYS.hint(&[show_stack], "stack"));
            }
            return hints;
        }
        let mut hints = vec![plot::zoom_hint(), plot::move_hint()];
        hints.extend(plot::show_all_hint(state));
        hints.extend([
            rows_hint("row"),
            PLOT_KEYS.hint(&SELECT_NEIGHBOURS, "select"),
            GLOBAL_KEYS.hint(&[GlobalAction::ShowSummary], "summary"),
            plot::mark_hint(),
            search_hint(),
        ]);
        hints
    }

    fn press(&mut self, code: KeyCode, state: &mut State) {
        let selected = state.selection.as_ref().map(Selection::span);
        match PLOT_KEYS.action(code) {
            Some(PlotAction::Axis(action)) => action.apply(state, selected),
            Some(PlotAction::Enter) => self.enter(state),
            Some(PlotAction::Row(action)) => self.act_on_row(action, state),
            None => {}
        }
    }

    fn click(&mut self, at: Position, state: &mut State) {
        let is_on_cells = at.x >= state.axis.plot.x;
        let is_on_overview = at.y + 1 == state.axis.ruler_y;
        if is_on_overview && is_on_cells {
            state.axis.centre(state.axis.overview_time(at.x));
        }
        if !self.area.contains(at) {
            return;
        }
        let index = self.list.cursor.scroll + usize::from(at.y - self.area.y);
        let Some(is_head) = self.list.rows.get(index).map(|row| row.is_head) else {
            return;
        };
        self.list
            .move_by(index as isize - self.list.cursor.index as isize);
        if is_on_cells {
            state.selection = None;
            if let Some(row) = self.current_row() {
                let cell = state.axis.cell(at.x);
                state.look_up("", Zoom::Keep, move |view, _| row.longest_in(view, cell));
            }
        } else if is_head {
            self.list.toggle_fold();
        }
    }

    fn move_rows(&mut self, rows: isize, _state: &State) {
        self.list.move_by(rows);
    }

    /// Searches from the selection or the window's edge, and then again from the trace's other end.
    fn search(&mut self, direction: Direction, state: &mut State) {
        let is_forward = direction == Direction::Later;
        let window_edge = if is_forward {
            state.axis.window.start
        } else {
            state.axis.window.end
        };
        let trace_edge = if is_forward {
            0
        } else {
            state.view.span().end + 1
        };
        let origins = [
            selection_in_view(state).unwrap_or(moment(window_edge)),
            moment(trace_edge),
        ];
        let query = state.query.clone();
        state.look_up(
            &state.no_match_notice(),
            Zoom::IfTooShort,
            move |view, job| {
                origins
                    .iter()
                    .find_map(|from| view.search(&query, from, direction, job))
            },
        );
    }

    fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        state: &mut State,
        deadline: Option<Instant>,
    ) -> bool {
        state.axis.lay_out(Rect {
            y: area.y + 1,
            height: area.height - 1,
            ..area
        });
        let scene = Scene { state, deadline };
        let view = &state.view;
        let mut is_complete = true;
        if view.lanes().is_empty() {
            // The trace learns of its lanes by painting, even for a picture without any.
            is_complete = !painter::picture(scene, &[], &self.shared.stand_ins).ran_out_of_time;
        }
        self.shared = SharedThreads::new(view);

        let min_details_height = (area.height / 3).clamp(2, 8);
        let max_rows = usize::from(area.height - 2 - min_details_height);
        let rows = rows::all(view, &self.shared, |series| {
            scene
                .totals(series)
                .is_some_and(|totals| totals.active_ns > 0)
        });
        self.list.arrange(rows, max_rows);
        let row_count = self.list.rows.len();
        self.area = Rect {
            y: area.y + 2,
            height: row_count.min(max_rows) as u16,
            ..area
        };
        let shown = self
            .list
            .cursor
            .scroll_to_fit(row_count, self.area.height.into());

        let lane_count = view.lanes().len();
        let picture = painter::picture(
            scene,
            &self.list.rows[shown.clone()],
            &self.shared.stand_ins,
        );
        // The overview gets only the time that the rows have left.
        is_complete &= !picture.ran_out_of_time && self.overview.draw(canvas, area.y, scene);
        let names = view.names();
        let mut painter = Painter::new(
            scene,
            Cells {
                picture: &picture,
                view,
                names: &names,
                x: state.axis.plot.x,
            },
            &self.shared.stand_ins,
        );
        for (y, index) in (self.area.y..).zip(shown.clone()) {
            let figure = painter
                .draw(canvas, y, &self.list.rows[index].content)
                .unwrap_or_default();
            self.draw_label(canvas, y, state.axis.plot.x - 1, index, &figure);
        }
        state.axis.draw(canvas, scene.mark());

        let below = Rect {
            y: self.area.bottom(),
            height: area.bottom() - self.area.bottom(),
            ..area
        };
        let warnings_in_view = details::draw(
            canvas,
            below,
            state,
            HiddenRows {
                above: shown.start,
                below: row_count - shown.end,
            },
        );
        // Painting can have found lanes that have no row yet.
        is_complete &= view.lanes().len() == lane_count;
        state.warnings_in_view = warnings_in_view;
        is_complete
    }

    fn has_axis(&self) -> bool {
        true
    }

    fn topic(&self) -> Option<Topic> {
        Some(Topic::Events)
    }

    fn update(&mut self, changes: Changes, state: &State) {
        if changes.has_new_name_ids {
            self.list.forget_name_ids();
        }
        if changes.has_new_selection
            && let Some(selection) = &state.selection
        {
            self.shared = SharedThreads::new(&state.view);
            self.list
                .go_to_lane(&state.view, &self.shared, selection.lane());
        }
    }
}
