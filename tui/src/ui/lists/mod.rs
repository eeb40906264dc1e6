//! The screens that are tables. Each only says what its rows are; sorting, searching and drawing are here.

mod cursor;
mod gaps;
mod histogram;
mod kernels;
mod ranges;
mod sorted;

use std::sync::Arc;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use trace::{Direction, Distribution, NameId, Span};

pub use cursor::Cursor;

use sorted::SortedRows;

use super::canvas::{self, Canvas, Line};
use crate::analysis::Analysis;
use crate::analysis::table::Value;
use crate::{describe, text, units};

/// Numbers give way to keep this much for a column of text, and half as much for each further one.
const TEXT_COLUMNS: u16 = 30;

/// Where Enter goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Event(Span),
    Gap(wire::DeviceId, Span),
    Moment(Span),
}

#[derive(Clone, Copy)]
struct Column {
    title: &'static str,
    /// Text takes what is left, and has none.
    width: u16,
    /// In a narrow terminal, the columns with the highest go first.
    luxury: u8,
}

impl Column {
    /// The extra space before it.
    fn margin(self, room: u16) -> u16 {
        u16::from(self.width == 0 || room >= 110)
    }
}

const fn column(title: &'static str, width: u16, luxury: u8) -> Column {
    Column { title, width, luxury }
}

fn value_of<T>(value: Option<T>, make: impl FnOnce(T) -> Value<'static>) -> Value<'static> {
    value.map_or(Value::Missing, make)
}

/// Gives the lines that describe a row.
type About = Box<dyn Fn(&Analysis) -> Vec<String>>;

/// The rows of a table. There can be a million, so each is made when it is needed.
trait Source {
    fn len(&self) -> usize;

    fn row(&self, index: usize) -> Row;

    /// Whether the rows are already sorted by the table's first choice of column.
    fn is_sorted(&self) -> bool {
        false
    }
}

struct Row {
    cells: Vec<Value<'static>>,
    target: Option<Target>,
    /// Whose colour it has.
    name: Option<NameId>,
    durations: Option<Distribution>,
    /// Asked only for the row under the cursor.
    about: About,
}

struct Table {
    /// A line about all rows, or why there are none.
    heading: String,
    columns: Vec<Column>,
    /// The column that it is sorted by at first.
    sort: usize,
    rows: Box<dyn Source>,
}

pub struct List {
    modes: &'static [&'static str],
    build: fn(&Arc<Analysis>, usize) -> Table,
    mode: usize,
    analysis: Option<Arc<Analysis>>,
    heading: String,
    columns: Vec<Column>,
    /// The column that the table is sorted by unless the user chooses another.
    first_sort: usize,
    rows: SortedRows,
    /// The column that the user chose, and whether its order is reversed.
    sort: Option<(usize, bool)>,
    pub cursor: Cursor,
    /// Where the titles of the columns, the modes and the rows were drawn.
    titles: Vec<(usize, Rect)>,
    tabs: Vec<Rect>,
    area: Rect,
}

pub fn all() -> [List; 3] {
    let list = |modes, build| List {
        modes,
        build,
        mode: 0,
        analysis: None,
        heading: String::new(),
        columns: Vec::new(),
        first_sort: 0,
        rows: SortedRows::default(),
        sort: None,
        cursor: Cursor::default(),
        titles: Vec::new(),
        tabs: Vec::new(),
        area: Rect::default(),
    };
    [list(&kernels::MODES, kernels::table), list(&gaps::MODES, gaps::table), list(&ranges::MODES, ranges::table)]
}

impl List {
    pub fn fill(&mut self, analysis: Option<Arc<Analysis>>) {
        if analysis.as_ref().map(Arc::as_ptr) != self.analysis.as_ref().map(Arc::as_ptr) {
            self.analysis = analysis;
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        // The old rows go first, so that two large tables are never held at once.
        self.rows = SortedRows::default();
        self.columns.clear();
        if let Some(analysis) = &self.analysis {
            let table = (self.build)(analysis, self.mode);
            self.heading = table.heading;
            self.columns = table.columns;
            self.first_sort = table.sort;
            let (column, reversed) = self.order();
            let is_sorted = table.rows.is_sorted() && column == table.sort && !reversed;
            self.rows = SortedRows::new(table.rows);
            if !is_sorted {
                self.rows.sort(column, reversed);
            }
        }
        self.cursor.set_length(self.rows.len());
    }

    fn order(&self) -> (usize, bool) {
        self.sort.unwrap_or((self.first_sort, false))
    }

    fn arrange(&mut self, mode: usize, sort: Option<(usize, bool)>) {
        (self.mode, self.sort, self.cursor) = (mode, sort, Cursor::default());
        self.rebuild();
    }

    pub fn next_mode(&mut self) {
        self.arrange((self.mode + 1) % self.modes.len(), None);
    }

    /// Sorts by the next column in view.
    pub fn shift_sort(&mut self, by: isize) {
        let shown: Vec<usize> = self.widths(self.area.width.max(40)).into_iter().map(|(index, _)| index).collect();
        let at = shown.iter().position(|&index| index == self.order().0).unwrap_or(0);
        if let Some(&next) = shown.get((at as isize + by).rem_euclid(shown.len().max(1) as isize) as usize) {
            self.arrange(self.mode, Some((next, false)));
        }
    }

    pub fn reverse(&mut self) {
        self.arrange(self.mode, Some((self.order().0, !self.order().1)));
    }

    pub fn target(&self) -> Option<Target> {
        self.rows.get(self.cursor.index)?.target
    }

    pub fn search(&mut self, query: &str, direction: Direction) -> bool {
        let query = query.to_lowercase();
        let holds = |cell: &Value<'_>| matches!(cell, Value::Text(text) if text.to_lowercase().contains(&query));
        let matches = |place| self.rows.get(place).is_some_and(|row| row.cells.iter().any(holds));
        self.cursor.search(self.rows.len(), direction, matches)
    }

    /// True for a click on the row that the cursor was already on.
    pub fn click(&mut self, at: Position) -> bool {
        if let Some(&(column, _)) = self.titles.iter().find(|(_, title)| title.contains(at)) {
            self.arrange(self.mode, Some((column, self.order() == (column, false))));
        } else if let Some(mode) = self.tabs.iter().position(|tab| tab.contains(at)) {
            self.arrange(mode, None);
        } else if self.area.contains(at) {
            let index = self.cursor.scroll + usize::from(at.y - self.area.y);
            return std::mem::replace(&mut self.cursor.index, index) == index;
        }
        false
    }

    /// The columns that fit, each with its width.
    fn widths(&self, room: u16) -> Vec<(usize, u16)> {
        let mut shown: Vec<(usize, Column)> = self.columns.iter().copied().enumerate().collect();
        let left = |shown: &[(usize, Column)]| {
            room.saturating_sub(1 + shown.iter().map(|(_, it)| it.width + it.margin(room) + 1).sum::<u16>())
        };
        let mut texts = shown.iter().filter(|(_, it)| it.width == 0).count() as u16;
        while left(&shown) < TEXT_COLUMNS * (texts + 1) / 2
            && let Some(at) = (0..shown.len()).filter(|&at| shown[at].1.luxury > 0).max_by_key(|&at| shown[at].1.luxury)
        {
            shown.remove(at);
        }
        let mut left = left(&shown);
        let width = |(index, column): (usize, Column)| {
            if column.width > 0 {
                return (index, column.width);
            }
            let needs = self
                .rows
                .range(0..self.rows.len())
                .map(|row| text::width(&text::cut(&row.cells[index].for_people(), left.into())));
            let needs = if texts > 1 { needs.take(1000).fold(column.title.len() + 1, usize::max) as u16 } else { left };
            let width = needs.min(left / texts);
            (left, texts) = (left - width, texts - 1);
            (index, width)
        };
        shown.into_iter().map(width).collect()
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        self.heading(canvas, area);
        let Some(analysis) = self.analysis.clone() else { return };
        let least_details = if area.height < 12 { 0 } else { (area.height / 3).min(9) };
        let height = (area.height - 2 - least_details).min(self.rows.len().min(u16::MAX.into()) as u16);
        self.area = Rect { y: area.y + 2, height, ..area };
        if self.rows.len() == 0 {
            return canvas
                .paragraphs(Rect { height: area.height - 2, ..self.area }, &[(self.heading.clone(), Style::new())]);
        }
        let shown = self.cursor.scroll_to_fit(self.rows.len(), height.into());
        let shown_rows: Vec<_> = self.rows.range(shown.clone()).collect();
        let colour = |row: &Row, theme: super::Theme| {
            row.name.map_or(theme.accent(), |name| theme.name(analysis.names.hash(name)))
        };
        let mut x = area.x + 1;
        self.titles.clear();
        for (index, width) in self.widths(area.width) {
            let (column, (sorted, reversed)) = (self.columns[index], self.order());
            x += column.margin(area.width);
            let fit = |text: &str| text::pad(&text::squeeze(text, width.into()), width.into(), column.width > 0);
            let arrow = if index != sorted {
                ""
            } else if reversed {
                "▲"
            } else {
                "▼"
            };
            canvas.text(x, area.y + 1, &fit(&format!("{arrow}{}", column.title)), width, Style::new().bold());
            self.titles.push((index, Rect::new(x, area.y + 1, width, 1)));
            for (y, row) in (self.area.y..).zip(&shown_rows) {
                canvas.text(x, y, &fit(&row.cells[index].for_people()), width, Style::new());
            }
            x += width + 1;
        }
        for (y, row) in (self.area.y..).zip(&shown_rows) {
            canvas.put(area.x, y, if row.name.is_some() { canvas::BARS[8] } else { ' ' }, colour(row, canvas.theme));
        }
        let y = self.area.y + (self.cursor.index - shown.start) as u16;
        canvas.buffer.set_style(Rect { x: area.x + 1, y, width: area.width - 1, height: 1 }, Style::new().reversed());

        let below = area.bottom() - self.area.bottom();
        if below >= 3
            && let Some(row) = self.rows.get(self.cursor.index)
        {
            let place =
                format!(" {} of {} ", units::count(self.cursor.index as u64 + 1), units::count(self.rows.len() as u64));
            let title = [(place, canvas.theme.faint()), (format!("· {} ", self.heading), canvas.theme.faint())];
            canvas.rule(Rect { y: self.area.bottom(), ..area }, &title);
            details(
                canvas,
                Rect { y: self.area.bottom() + 1, height: below - 1, ..area },
                &row,
                self.rows.about(self.cursor.index, &analysis),
                colour(&row, canvas.theme),
            );
        }
    }

    fn heading(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        let mut x = area.x;
        self.tabs.clear();
        for (index, mode) in self.modes.iter().enumerate() {
            let (text, style) = match index == self.mode {
                true => (format!("[{mode}]"), canvas.theme.accent().bold()),
                false if area.width < 60 => (String::new(), Style::new()),
                false => (format!(" {mode} "), canvas.theme.faint()),
            };
            self.tabs.push(Rect::new(x, area.y, text.len() as u16, 1));
            x = canvas.text(x, area.y, &text, area.right() - x, style);
        }
        let scope = match &self.analysis {
            None => "working it out".into(),
            Some(analysis) if analysis.totals.span == analysis.view.span() => {
                describe::everything(&analysis.view).into()
            }
            Some(analysis) => {
                format!("only {} to {}", units::time(analysis.totals.span.start), units::time(analysis.totals.span.end))
            }
        };
        let start = area.right().saturating_sub(text::width(&scope) as u16).max(x + 1);
        canvas.text(start, area.y, &scope, area.right().saturating_sub(start), canvas.theme.accent());
    }
}

/// Text on the left, and a histogram on the right if there is room.
fn details(canvas: &mut Canvas<'_>, area: Rect, row: &Row, about: &[String], colour: Style) {
    let spread = row.durations.as_ref().filter(|durations| durations.runs().len() > 1 && area.width >= 70);
    let chart_width = spread.map_or(0, |_| (area.width / 3).min(60));
    let style = |index: usize| if index == 0 { Style::new().bold() } else { Style::new() };
    let about = about.iter().filter(|line| !line.is_empty()).cloned();
    let lines: Vec<Line> = about.enumerate().map(|(index, line)| (line, style(index))).collect();
    canvas.paragraphs(Rect { width: area.width - chart_width - 2, ..area }, &lines);
    if let Some(durations) = spread {
        let chart = Rect { x: area.right() - chart_width, width: chart_width, height: area.height.min(8), ..area };
        histogram::draw(canvas, chart, durations, colour);
    }
}
