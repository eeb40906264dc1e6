//! Sorts, searches and draws the table of any [`ListSource`].

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use analysis::table::Value;
use analysis::{Analysis, describe, text, units};
use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::Direction;

use super::listing::{ListColumn, ListSource, Row};
use super::page::Page;
use super::sorted::{Order, SortedRows};
use super::{details, layout};
use crate::ui::canvas::{BARS, Canvas, plain, styled};
use crate::ui::cursor::Cursor;
use crate::ui::global_keys::{rows_hint, search_hint};
use crate::ui::keymap::{Binding, HelpLine, HelpSection, Hint, Keymap, key, letter};
use crate::ui::screen::Screen;
use crate::ui::state::State;
use crate::ui::theme::Theme;

/// Keys can arrive before the first redraw, and the table is then taken to be this wide.
const MIN_WIDTH: u16 = 40;

/// A narrower screen names only the present mode.
const MIN_WIDTH_FOR_ALL_MODES: u16 = 60;

/// What a key asks of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Jump,
    TogglePage,
    NextMode,
    /// Sorts by the column that is this far to the right of the present one.
    ShiftSort(isize),
    Reverse,
    MoveRows(isize),
    ToggleMark,
}

const KEYS: Keymap<Action> = Keymap {
    heading: "Table",
    bindings: &[
        Binding::new(
            &[key(KeyCode::Enter, Action::Jump)],
            "Show the row's slowest or longest case on the timeline",
        ),
        Binding::new(
            &[letter('d', Action::TogglePage)],
            "Open or close the details, which say what limits the kernel",
        ),
        Binding::new(
            &[letter('b', Action::NextMode)],
            "Group the rows in the next of the ways named above the table",
        ),
        Binding::new(
            &[
                letter('h', Action::ShiftSort(-1)),
                letter('l', Action::ShiftSort(1)),
                key(KeyCode::Left, Action::ShiftSort(-1)),
                key(KeyCode::Right, Action::ShiftSort(1)),
                letter('r', Action::Reverse),
            ],
            "Sort by another column; reverse the order",
        ),
        Binding::new(
            &[letter('m', Action::ToggleMark)],
            "Keep to the time in view on the timeline, or drop the mark",
        ),
    ],
    unlisted: &[
        letter('<', Action::ShiftSort(-1)),
        letter('>', Action::ShiftSort(1)),
        key(KeyCode::Home, Action::MoveRows(isize::MIN)),
        key(KeyCode::End, Action::MoveRows(isize::MAX)),
    ],
};

/// Names the key that goes to a row's target.
pub fn jump_key() -> String {
    KEYS.key_name(Action::Jump)
}

/// The table of one analysis in one mode, sorted.
struct Contents {
    analysis: Arc<Analysis>,
    summary: String,
    columns: Vec<ListColumn>,
    order: Order,
    rows: SortedRows,
}

/// Where a column's heading was last drawn.
struct HeadingArea {
    column: usize,
    area: Rect,
}

/// The screen that shows the table of `S`.
pub struct ListScreen<S> {
    source: PhantomData<S>,
    /// The index of the present mode among those of `S`.
    mode: usize,
    /// The order that the user has picked, if any.
    chosen_order: Option<Order>,
    /// The table, once there is an analysis and the screen has been opened.
    contents: Option<Contents>,
    cursor: Cursor,
    /// The page of the row under the cursor, while it is shown in place of the table.
    page: Option<Page>,
    mode_areas: Vec<Rect>,
    heading_areas: Vec<HeadingArea>,
    rows_area: Rect,
}

impl<S: ListSource> ListScreen<S> {
    /// Makes the screen in its first mode.
    pub fn new() -> Self {
        ListScreen {
            source: PhantomData,
            mode: 0,
            chosen_order: None,
            contents: None,
            cursor: Cursor::default(),
            page: None,
            mode_areas: Vec::new(),
            heading_areas: Vec::new(),
            rows_area: Rect::default(),
        }
    }

    /// Makes the table if it is missing or of an older analysis. This is left until the screen is
    /// used, since a large table takes long to sort.
    fn fill(&mut self, state: &State) {
        let shown = self
            .contents
            .as_ref()
            .map(|contents| Arc::as_ptr(&contents.analysis));
        if shown == state.analysis().map(Arc::as_ptr) {
            return;
        }
        // The old rows go first, so that two large tables are never held at once.
        self.contents = None;
        self.contents = state.analysis().map(|analysis| self.build(analysis));
        self.cursor.set_length(
            self.contents
                .as_ref()
                .map_or(0, |contents| contents.rows.len()),
        );
    }

    fn build(&self, analysis: &Arc<Analysis>) -> Contents {
        let listing = S::listing(analysis, S::MODES[self.mode]);
        let first_order = Order::by(listing.sort_column);
        // A column such as a range's energy can be gone from a newer analysis.
        let order = self
            .chosen_order
            .filter(|order| order.column < listing.columns.len())
            .unwrap_or(first_order);
        let is_in_order = listing.is_sorted && order == first_order;
        Contents {
            analysis: analysis.clone(),
            summary: listing.summary,
            columns: listing.columns,
            order,
            rows: SortedRows::new(listing.rows, if is_in_order { None } else { Some(order) }),
        }
    }

    fn toggle_page(&mut self) {
        let can_open = S::HAS_PAGES && self.page.is_none() && self.current_row().is_some();
        self.page = can_open.then(Page::default);
    }

    /// Moves down the page if one is open, and else down the table.
    fn move_down(&mut self, rows: isize) {
        match &mut self.page {
            Some(page) => page.scroll_by(rows),
            None => self.cursor.move_by(rows),
        }
    }

    /// Opens the page of the row that is this far down the table.
    fn turn_page(&mut self, rows: isize) {
        self.cursor.move_by(rows);
        self.page = Some(Page::default());
    }

    fn set_mode(&mut self, mode: usize) {
        self.mode = mode;
        self.set_order(None);
    }

    fn set_order(&mut self, order: Option<Order>) {
        self.chosen_order = order;
        self.cursor = Cursor::default();
        self.page = None;
        self.contents = None;
    }

    fn order(&self) -> Option<Order> {
        self.contents.as_ref().map(|contents| contents.order)
    }

    /// Sorts by another of the columns in view, going round the ends.
    fn shift_sort(&mut self, distance: isize) {
        let Some(contents) = &self.contents else {
            return;
        };
        let shown = layout::place(
            &contents.columns,
            &contents.rows,
            self.rows_area.width.max(MIN_WIDTH),
        );
        let position = shown
            .iter()
            .position(|column| column.index == contents.order.column)
            .unwrap_or(0);
        let next = (position as isize + distance).rem_euclid(shown.len() as isize) as usize;
        self.set_order(Some(Order::by(shown[next].index)));
    }

    fn current_row(&self) -> Option<Rc<Row>> {
        self.contents.as_ref()?.rows.get(self.cursor.index)
    }

    fn jump(&self, state: &mut State) {
        if let Some(target) = self.current_row().and_then(|row| row.subject.target()) {
            state.jump(target);
        }
    }

    /// Draws the first line, with the modes on the left and the table's time on the right.
    fn draw_modes(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        let mut x = area.x;
        self.mode_areas.clear();
        for (index, &mode) in S::MODES.iter().enumerate() {
            let name = S::mode_name(mode);
            let label = if index == self.mode {
                styled(format!("[{name}]"), canvas.theme.accent().bold())
            } else if area.width >= MIN_WIDTH_FOR_ALL_MODES {
                styled(format!(" {name} "), canvas.theme.faint())
            } else {
                plain("")
            };
            self.mode_areas
                .push(Rect::new(x, area.y, label.text.len() as u16, 1));
            x = canvas.text(x, area.y, &label.text, area.right() - x, label.style);
        }

        let window = match &self.contents {
            Some(contents) => describe_window(&contents.analysis),
            None => "working it out".into(),
        };
        let start = area
            .right()
            .saturating_sub(text::width(&window) as u16)
            .max(x + 1);
        canvas.text(
            start,
            area.y,
            &window,
            area.right().saturating_sub(start),
            canvas.theme.accent(),
        );
    }

    /// Draws the rows in view into their area, and the headings on the line above it.
    fn draw_table(&mut self, canvas: &mut Canvas<'_>) {
        let Some(contents) = &self.contents else {
            return;
        };
        let area = self.rows_area;
        let places = self
            .cursor
            .scroll_to_fit(contents.rows.len(), area.height.into());
        let cursor_y = area.y + (self.cursor.index - places.start) as u16;
        let rows: Vec<Rc<Row>> = contents.rows.range(places).collect();

        self.heading_areas.clear();
        for placed in layout::place(&contents.columns, &contents.rows, area.width) {
            let column = &contents.columns[placed.index];
            let x = area.x + placed.offset;
            let heading = format!(
                "{}{}",
                sort_arrow(contents.order, placed.index),
                column.heading()
            );
            canvas.text(
                x,
                area.y - 1,
                &fit(&heading, column, placed.width),
                placed.width,
                Style::new().bold(),
            );
            self.heading_areas.push(HeadingArea {
                column: placed.index,
                area: Rect::new(x, area.y - 1, placed.width, 1),
            });
            for (y, row) in (area.y..).zip(&rows) {
                let cell = fit(&row.cells[placed.index].for_people(), column, placed.width);
                canvas.text(x, y, &cell, placed.width, Style::new());
            }
        }
        for (y, row) in (area.y..).zip(&rows) {
            let swatch = if row.subject.colour_name().is_some() {
                BARS[8]
            } else {
                ' '
            };
            canvas.put(
                area.x,
                y,
                swatch,
                colour(row, &contents.analysis, canvas.theme),
            );
        }
        canvas.buffer.set_style(
            Rect::new(area.x + 1, cursor_y, area.width - 1, 1),
            Style::new().reversed(),
        );
    }

    /// Draws a rule with the cursor's place and the summary, and under it the current row's
    /// details.
    fn draw_details(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        let Some(row) = self.current_row() else {
            return;
        };
        let Some(contents) = &mut self.contents else {
            return;
        };
        let place = units::count(self.cursor.index as u64 + 1);
        let title = format!(" {place} of {} ", units::count(contents.rows.len() as u64));
        let faint = canvas.theme.faint();
        canvas.rule(
            area,
            &[
                styled(title, faint),
                styled(format!("· {} ", contents.summary), faint),
            ],
        );

        let below = Rect {
            y: area.y + 1,
            height: area.height - 1,
            ..area
        };
        let colour = colour(&row, &contents.analysis, canvas.theme);
        let description = contents
            .rows
            .describe(self.cursor.index, &contents.analysis);
        details::draw(canvas, below, description, row.subject.durations(), colour);
    }
}

impl<S: ListSource> Screen for ListScreen<S> {
    fn title(&self) -> &'static str {
        S::TITLE
    }

    fn bindings(&self) -> HelpSection {
        HelpSection {
            heading: KEYS.heading,
            lines: KEYS.help_lines(|action| S::HAS_PAGES || action != Action::TogglePage),
        }
    }

    fn legend(&self) -> Option<HelpSection> {
        let lines = S::LEGEND.iter();
        Some(HelpSection {
            heading: "Words",
            lines: lines
                .map(|&(word, text)| HelpLine::new(word, text))
                .collect(),
        })
    }

    fn hints(&self, state: &State) -> Vec<Hint> {
        let shift = [Action::ShiftSort(-1), Action::ShiftSort(1)];
        if self.page.is_some() {
            return vec![
                KEYS.hint(&[Action::TogglePage], "table"),
                KEYS.hint(&shift, "other kernel"),
                rows_hint("scroll"),
                KEYS.hint(&[Action::Jump], "jump"),
            ];
        }
        let mut hints = vec![KEYS.hint(&[Action::Jump], "jump")];
        if S::HAS_PAGES {
            hints.push(KEYS.hint(&[Action::TogglePage], "details"));
        }
        hints.extend(mark_hint_text(state).map(|text| KEYS.hint(&[Action::ToggleMark], text)));
        hints.extend([
            KEYS.hint(&[Action::NextMode], "group"),
            KEYS.hint(&shift, "sort"),
            rows_hint("row"),
            search_hint(),
        ]);
        hints
    }

    fn press(&mut self, code: KeyCode, state: &mut State) {
        let Some(action) = KEYS.action(code) else {
            return;
        };
        self.fill(state);
        match action {
            Action::Jump => self.jump(state),
            Action::NextMode => self.set_mode((self.mode + 1) % S::MODES.len()),
            Action::TogglePage => self.toggle_page(),
            Action::ShiftSort(distance) if self.page.is_some() => self.turn_page(distance),
            Action::ShiftSort(distance) => self.shift_sort(distance),
            Action::Reverse => self.set_order(self.order().map(Order::reversed)),
            Action::MoveRows(rows) => self.move_down(rows),
            Action::ToggleMark => state.toggle_mark_of_view(),
        }
    }

    fn click(&mut self, at: Position, state: &mut State) {
        if self.page.is_some() {
            return;
        }
        self.fill(state);
        if let Some(heading) = self
            .heading_areas
            .iter()
            .find(|heading| heading.area.contains(at))
        {
            let order = Order::by(heading.column);
            self.set_order(Some(if self.order() == Some(order) {
                order.reversed()
            } else {
                order
            }));
        } else if let Some(mode) = self.mode_areas.iter().position(|area| area.contains(at)) {
            self.set_mode(mode);
        } else if self.rows_area.contains(at) {
            let index = self.cursor.scroll + usize::from(at.y - self.rows_area.y);
            if index == self.cursor.index {
                self.jump(state);
            }
            self.cursor.index = index;
        }
    }

    fn move_rows(&mut self, rows: isize, state: &State) {
        self.fill(state);
        self.move_down(rows);
    }

    fn search(&mut self, direction: Direction, state: &mut State) {
        self.fill(state);
        let query = state.query.to_lowercase();
        let is_found = self.contents.as_ref().is_some_and(|contents| {
            self.cursor.search(contents.rows.len(), direction, |place| {
                contents
                    .rows
                    .get(place)
                    .is_some_and(|row| mentions(&row, &contents.columns, &query))
            })
        });
        if !is_found {
            state.notice = Some(state.no_match_notice());
        }
    }

    fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        state: &mut State,
        _deadline: Option<Instant>,
    ) -> bool {
        self.fill(state);
        if self.page.is_some()
            && let Some(row) = self.current_row()
            && let Some(page) = &mut self.page
        {
            let lines = row.subject.page(&state.source_files, area.width.into());
            page.draw(canvas, area, &lines);
            return true;
        }
        self.draw_modes(canvas, area);
        let Some(contents) = &self.contents else {
            return true;
        };
        let below_headings = Rect {
            y: area.y + 2,
            height: area.height - 2,
            ..area
        };
        let min_details_height = if area.height < 12 {
            0
        } else {
            (area.height / 3).min(9)
        };
        let height = contents
            .rows
            .len()
            .min((below_headings.height - min_details_height).into()) as u16;
        self.rows_area = Rect {
            height,
            ..below_headings
        };
        if height == 0 {
            canvas.paragraphs(below_headings, &[plain(&contents.summary)]);
            return true;
        }

        self.draw_table(canvas);
        let details_area = Rect {
            y: self.rows_area.bottom(),
            height: below_headings.height - height,
            ..area
        };
        if details_area.height >= 3 {
            self.draw_details(canvas, details_area);
        }
        true
    }
}

/// Says what the key for the mark would do on a screen without an axis, if anything.
pub fn mark_hint_text(state: &State) -> Option<&'static str> {
    if state.mark().is_some() {
        Some("unmark")
    } else {
        (!state.axis.shows_all()).then_some("time in view")
    }
}

/// Says which time an analysis is about.
pub fn describe_window(analysis: &Analysis) -> String {
    let span = analysis.totals.span;
    if span == analysis.view.span() {
        return describe::everything(&analysis.view).into();
    }
    format!(
        "only {} to {}",
        units::time(span.start),
        units::time(span.end)
    )
}

fn sort_arrow(order: Order, column: usize) -> &'static str {
    if order.column != column {
        ""
    } else if order.is_reversed {
        "▲"
    } else {
        "▼"
    }
}

/// Shortens or pads a cell's text to its column's width.
fn fit(text: &str, column: &ListColumn, width: u16) -> String {
    text::pad(
        &text::squeeze(text, width.into()),
        width.into(),
        column.width.is_some(),
    )
}

fn colour(row: &Row, analysis: &Analysis, theme: Theme) -> Style {
    row.subject
        .colour_name()
        .map_or(theme.accent(), |name| theme.name(analysis.names.hash(name)))
}

/// Whether a cell that is text, or is laid out as text, holds a query that is in lower case.
fn mentions(row: &Row, columns: &[ListColumn], query: &str) -> bool {
    row.cells.iter().zip(columns).any(|(cell, column)| {
        let is_text = matches!(cell, Value::Text(_)) || column.width.is_none();
        is_text && cell.for_people().to_lowercase().contains(query)
    })
}
