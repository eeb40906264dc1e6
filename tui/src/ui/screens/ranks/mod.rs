//! The screen of all ranks on one axis.
//!
//! ```text
//! 60 ms wide     ╷17.000 s    ╷17.020 s
//! on node1
//! ▸rank 0    19% ▂▁  ▅███▃         ▂▁  ▅
//!                ━━        … waiting for rank 1 …
//!  rank 1    20% ▅███▃         ▅███▃
//!                     ━━ host ━━    ━━━━
//! ─ the findings about the job ─────────
//! ```

mod pictures;
mod rows;

use std::time::Instant;

use analysis::{session, summary, text, units};
use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Direction, Lane, Total};

use self::pictures::{Kept, Pictures};
use self::rows::GpuRow;
use crate::ui::canvas::{Canvas, PENDING, StyledText, plain, styled};
use crate::ui::cursor::Cursor;
use crate::ui::global_keys::{GLOBAL_KEYS, GlobalAction, rows_hint};
use crate::ui::keymap::{HelpLine, HelpSection, Hint};
use crate::ui::plot::{self, Cells, PLOT_KEYS, PlotAction};
use crate::ui::screen::Screen;
use crate::ui::state::{Changes, State, Topic};

pub const TITLE: &str = "ranks";

/// The actions that go to the previous and the next recording.
const TURN_RECORDINGS: [GlobalAction; 2] = [
    GlobalAction::TurnRecording(-1),
    GlobalAction::TurnRecording(1),
];

/// The screen with a row for each rank.
#[derive(Default)]
pub struct RanksScreen {
    cursor: Cursor,
    pictures: Pictures,
    /// The row on each line of the screen when that was last drawn.
    rows_by_line: Vec<(u16, usize)>,
}

fn rows_of(state: &State) -> Vec<GpuRow<'_>> {
    rows::all(&state.recordings, state.whole_ranks().map(AsRef::as_ref))
}

impl RanksScreen {
    /// Opens the timeline of the recording under the cursor.
    fn enter(&self, state: &mut State) {
        if let Some(index) = rows_of(state).get(self.cursor.index).map(|row| row.index) {
            state.wanted_recording = Some(index);
            state.wanted_topic = Some(Topic::Events);
        }
    }

    /// Draws a row from line `y`: its work, and below that its idle time if it `is_tall`.
    fn draw_row(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        row: &GpuRow<'_>,
        is_tall: bool,
        state: &State,
    ) {
        let plot = state.axis.plot;
        let Some(Kept { view, picture }) = self.pictures.get(row) else {
            for x in plot.left()..plot.right() {
                canvas.put(x, y, PENDING, canvas.theme.faint());
            }
            return;
        };
        let cells = Cells {
            picture,
            view,
            names: &view.names(),
            x: plot.x,
        };
        cells.lane(canvas, y, Lane::Device(row.device), &picture.rows[0]);
        if is_tall {
            cells.idle(canvas, y + 1, &picture.rows[1..]);
        }

        let Some((comparison, rank)) = row.rank else {
            return;
        };
        let awaited: Vec<Option<usize>> = (0..picture.pending.len())
            .map(|column| {
                let cell = picture.cell_span(column);
                let (wait, ns) = rank.standing.waiting_in(cell)?;
                (ns > cell.duration() / 2).then_some(wait.on)
            })
            .collect();
        cells.waits(canvas, y + u16::from(is_tall), &awaited, |on| {
            format!("waiting for {}", comparison.ranks[on].peer.label)
        });
    }

    fn draw_label(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        row: &GpuRow<'_>,
        is_chosen: bool,
        state: &State,
    ) {
        let width = state.axis.plot.x - 1;
        let is_current = state.recordings.are_several() && row.index == state.recordings.index;
        let lead = if is_current { '▸' } else { ' ' };
        let figure = self.pictures.get(row).and_then(busy_share);
        let figure = figure.unwrap_or_default();
        let columns = usize::from(width).saturating_sub(text::width(&figure) + 1);
        let label = text::pad(
            &text::cut(&format!("{lead}{}", row.label), columns),
            columns,
            false,
        );
        let style = if is_chosen {
            Style::new().reversed()
        } else {
            Style::new()
        };
        canvas.text(0, y, &format!("{label} {figure}"), width, style);
    }
}

/// Writes the share of the window in which a GPU was busy, with a `+` if part of it is unknown.
fn busy_share(kept: &Kept) -> Option<String> {
    let Kept { view, picture } = kept;
    let columns = picture.pending.len();
    let window = picture.cell_span(0).hull(picture.cell_span(columns - 1));
    let recorded = window.clip(view.span());
    let recorded_ns = view.turns().recorded_ns(recorded);
    if picture.pending.contains(&true) || recorded_ns == 0 {
        return None;
    }
    let busy_ns = picture.rows[0]
        .cells
        .iter()
        .map(|cell| cell.busy_ns())
        .total();
    let percent = units::percent(units::share(busy_ns, recorded_ns.max(busy_ns)));
    let unknown = view.unknown();
    let mut holes = unknown.iter().map(|hole| hole.clip(recorded));
    let is_partial = holes.any(|hole| view.turns().recorded_ns(hole) > 0);
    Some(if is_partial { percent + "+" } else { percent })
}

/// Names a row's host, and says how well its clock is known.
fn host_line(row: &GpuRow<'_>) -> String {
    let clock = row.recording.clock;
    let host = match row.recording.host() {
        Some(name) => format!("on {name}"),
        None => "on an unknown host".to_owned(),
    };
    match (clock.basis, clock.doubt_ns) {
        (session::Basis::Node, _) => host,
        (_, Some(doubt_ns)) => format!("{host} · clock within {}", units::duration(doubt_ns)),
        (session::Basis::WallClock, None) => format!("{host} · by its wall clock alone"),
        (_, None) => format!("{host} · its time is not known"),
    }
}

/// Lays out the findings and the notes about the job, once they are worked out.
fn details(state: &State, width: usize) -> Vec<StyledText> {
    let Some(ranks) = state.ranks() else {
        return Vec::new();
    };
    let lines = summary::job_lines(&state.recordings.all, ranks, &state.source_files, width);
    lines.into_iter().map(plain).collect()
}

impl Screen for RanksScreen {
    fn title(&self) -> &'static str {
        TITLE
    }

    fn bindings(&self) -> HelpSection {
        let enter = plot::enter_help("Open the timeline of this rank");
        plot::axis_help("Ranks", vec![enter])
    }

    fn legend(&self) -> Option<HelpSection> {
        let mut legend = plot::legend();
        let waiting = HelpLine::new(plot::WAITING, "The rank waited for another one");
        legend.lines.push(waiting);
        Some(legend)
    }

    fn hints(&self, state: &State) -> Vec<Hint> {
        let mut hints = vec![plot::zoom_hint(), plot::move_hint()];
        hints.extend(plot::show_all_hint(state));
        hints.extend([
            rows_hint("rank"),
            PLOT_KEYS.hint(&[PlotAction::Enter], "open"),
            GLOBAL_KEYS.hint(&TURN_RECORDINGS, "recording"),
            plot::mark_hint(),
        ]);
        hints
    }

    fn press(&mut self, code: KeyCode, state: &mut State) {
        match PLOT_KEYS.action(code) {
            Some(PlotAction::Axis(action)) => action.apply(state, None),
            Some(PlotAction::Enter) => self.enter(state),
            Some(PlotAction::Row(_)) | None => {}
        }
    }

    fn click(&mut self, at: Position, state: &mut State) {
        let Some(&(_, index)) = self.rows_by_line.iter().find(|(y, _)| *y == at.y) else {
            return;
        };
        if index == self.cursor.index {
            self.enter(state);
        }
        self.cursor.index = index;
    }

    fn move_rows(&mut self, rows: isize, _state: &State) {
        self.cursor.move_by(rows);
    }

    fn search(&mut self, direction: Direction, state: &mut State) {
        let query = state.query.to_lowercase();
        let rows = rows_of(state);
        let has_match = self.cursor.search(rows.len(), direction, |index| {
            let GpuRow {
                recording, label, ..
            } = &rows[index];
            let texts = [label, &recording.name, recording.host().unwrap_or("")];
            texts
                .iter()
                .any(|text| text.to_lowercase().contains(&query))
        });
        if !has_match {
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
        let state = &*state;
        let rows = rows_of(state);
        let details = details(state, area.width.into());
        let details_height = (details.len() + 1).clamp(2, (usize::from(area.height) / 3).max(2));
        let max_lines = usize::from(area.height) - 1 - details_height;

        let host_count = rows.iter().filter(|row| row.begins_host).count();
        let is_tall = 2 * rows.len() + host_count <= max_lines;
        let height_of = |index: usize, first: usize| {
            1 + usize::from(is_tall) + usize::from(rows[index].begins_host || index == first)
        };
        // The first row in view always has its host above it.
        let mut room = max_lines;
        let shown = loop {
            let shown = self.cursor.scroll_to_fit(rows.len(), room);
            let lines: usize = shown
                .clone()
                .map(|index| height_of(index, shown.start))
                .sum();
            if lines <= max_lines || room == 1 {
                break shown;
            }
            room -= 1;
        };
        let mut is_complete = self
            .pictures
            .update(&rows[shown.clone()], &state.axis, deadline);

        self.rows_by_line.clear();
        let mut y = area.y + 1;
        for index in shown.clone() {
            let row = &rows[index];
            if row.begins_host || index == shown.start {
                canvas.text(0, y, &host_line(row), area.width, Style::new().bold());
                y += 1;
            }
            self.draw_label(canvas, y, row, index == self.cursor.index, state);
            self.draw_row(canvas, y, row, is_tall, state);
            for _ in 0..=u16::from(is_tall) {
                self.rows_by_line.push((y, index));
                y += 1;
            }
        }
        state.axis.draw(canvas, state.dragged_span.or(state.mark()));

        let below = Rect {
            y,
            height: area.bottom() - y,
            ..area
        };
        let hidden = [('↑', shown.start), ('↓', rows.len() - shown.end)];
        let mut title: Vec<StyledText> = (hidden.iter().filter(|(_, count)| *count > 0))
            .map(|(arrow, count)| styled(format!(" {arrow} {count} more "), canvas.theme.accent()))
            .collect();
        if is_tall {
            title.extend(plot::idle_legend(canvas.theme));
            let waiting = format!(" {} another rank ", plot::WAITING);
            title.push(styled(waiting, canvas.theme.alert()));
        }
        canvas.rule(below, &title);
        for (line, place) in details.into_iter().zip(below.rows().skip(1)) {
            canvas.pieces(place, &[line]);
        }

        // Painting can have found GPUs that have no row yet.
        let gpu_of = |row: &GpuRow<'_>| (row.index, row.device);
        is_complete &= rows_of(state)
            .iter()
            .map(gpu_of)
            .eq(rows.iter().map(gpu_of));
        is_complete
    }

    fn has_axis(&self) -> bool {
        true
    }

    fn update(&mut self, changes: Changes, _state: &State) {
        if changes.has_new_axis {
            self.pictures = Pictures::default();
        }
    }
}
