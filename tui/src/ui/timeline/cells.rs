//! Draws one row of cells.

use std::ops::Range;

use ratatui::style::Style;
use trace::{Cause, Item, Lane, Level, Names, Picture, PictureRow, Span, Total, View};

use crate::ui::canvas::{self, Canvas, PENDING, REDUCED, UNKNOWN};
use crate::{describe, text, units};

pub const fn cause_glyph(cause: Cause) -> char {
    match cause {
        Cause::Host => '━',
        Cause::Launch => '~',
        Cause::Profiler => '!',
        Cause::Unknown => '?',
    }
}

/// A picture, placed on the screen.
pub struct Cells<'a> {
    pub picture: &'a Picture,
    pub view: &'a View,
    pub names: &'a Names,
    pub x: u16,
}

impl Cells<'_> {
    fn columns(&self) -> Range<usize> {
        0..self.picture.pending.len()
    }

    /// What stands in a cell that holds nothing, if that does not mean that nothing happened.
    fn absence(&self, column: usize) -> Option<char> {
        let (cell, unknown) = (self.picture.cell_span(column).clip(self.view.span()), self.view.unknown());
        let hole =
            unknown.get(unknown.partition_point(|hole| hole.end <= cell.start)).filter(|hole| hole.start < cell.end);
        let is_yet_to_come = |hole: &Span| hole.end == u64::MAX && !self.view.is_finished();
        let glyph = hole.filter(|_| !cell.is_empty()).map(|hole| if is_yet_to_come(hole) { PENDING } else { UNKNOWN });
        let glyph = glyph.map(|glyph| if self.view.is_reduced(cell) { REDUCED } else { glyph });
        if self.picture.pending[column] { Some(PENDING) } else { glyph }
    }

    /// Each cell's fill is the share of its time that the fullest of `rows` was busy.
    pub fn bars(&self, canvas: &mut Canvas<'_>, y: u16, rows: &[PictureRow], style: Option<Style>) {
        for column in self.columns() {
            let cell =
                rows.iter().map(|row| row.cells[column]).max_by_key(|cell| (cell.name().is_some(), cell.busy_ns()));
            let filled =
                cell.filter(|_| !self.picture.pending[column]).and_then(|cell| Some((cell.name()?, cell.busy_ns())));
            let outline = rows.iter().filter_map(|row| *row.outline.get(column)?).max();
            let reduced_ns = rows.iter().filter_map(|row| row.reduced_ns.get(column).copied()).max().unwrap_or(0);
            let (glyph, style) = match filled {
                _ if outline.is_some() => (self.outline_bar(column, outline), canvas.theme.faint()),
                // The few events that came would make a cell look nearly idle.
                _ if reduced_ns > filled.map_or(0, |_| self.picture.cell_span(column).duration() / 2) => {
                    (REDUCED, canvas.theme.faint())
                }
                Some((name, busy_ns)) => (
                    canvas::bar(units::share(busy_ns, self.picture.cell_span(column).duration())),
                    style.unwrap_or_else(|| canvas.theme.name(self.names.hash(name))),
                ),
                None => (self.absence(column).filter(|&glyph| glyph != REDUCED).unwrap_or(' '), canvas.theme.faint()),
            };
            canvas.put(self.x + column as u16, y, glyph, style);
        }
    }

    fn outline_bar(&self, column: usize, busy_ns: Option<u64>) -> char {
        let share = busy_ns.filter(|&ns| ns > 0).map(|ns| units::share(ns, self.picture.cell_span(column).duration()));
        share.map_or(' ', canvas::bar)
    }

    pub fn lane(&self, canvas: &mut Canvas<'_>, y: u16, lane: Lane, row: &PictureRow) {
        let plain = matches!(lane, Lane::Overheads { .. }).then(|| canvas.theme.faint());
        self.bars(canvas, y, std::slice::from_ref(row), plain);
        if let Lane::Marks { .. } = lane {
            return self.marks(canvas, y, row);
        }
        for item in &row.wide {
            let style = plain.unwrap_or_else(|| canvas.theme.name(self.names.hash(item.name)));
            if item.is_range() { self.bracket(canvas, y, item, style) } else { self.caption(canvas, y, item, style) }
        }
    }

    /// The name, and the duration if there is room.
    fn title(&self, item: &Item, room: usize) -> String {
        let (name, duration) = (describe::item(item, self.names), units::duration(item.event.duration()));
        let name = text::squeeze(name, room);
        if text::width(&name) + text::width(&duration) < room { format!("{name} {duration}") } else { name }
    }

    /// Written only on cells that the event fills, so no other event and no gap is hidden.
    fn caption(&self, canvas: &mut Canvas<'_>, y: u16, item: &Item, style: Style) {
        let is_filled = |&column: &usize| {
            let cell = self.picture.cell_span(column);
            item.span().clip(cell) == cell
        };
        let mut filled = self.picture.columns(item.span()).filter(is_filled);
        if let (Some(first), room @ 6..) = (filled.next(), filled.count()) {
            let style = Style::reset().patch(style).reversed();
            canvas.text(self.x + first as u16 + 1, y, &self.title(item, room - 1), room as u16 - 1, style);
        }
    }

    fn bracket(&self, canvas: &mut Canvas<'_>, y: u16, range: &Item, style: Style) {
        let (columns, edges) = (self.picture.columns(range.span()), &self.picture.edges);
        let (Some(first), Some(last)) = (columns.clone().next(), columns.clone().next_back()) else { return };
        columns.for_each(|column| canvas.put(self.x + column as u16, y, '─', style));
        if range.event.end <= edges[last + 1] {
            canvas.put(self.x + last as u16, y, if range.event.kind == wire::Kind::Range { '┤' } else { '…' }, style);
        }
        if range.event.start >= edges[first] {
            canvas.put(self.x + first as u16, y, '├', style);
        }
        if let room @ 3.. = (last - first).saturating_sub(1) {
            canvas.text(self.x + first as u16 + 1, y, &self.title(range, room), room as u16, style);
        }
    }

    fn marks(&self, canvas: &mut Canvas<'_>, y: u16, row: &PictureRow) {
        let mut next = row.cells.len();
        for (column, name) in
            row.cells.iter().enumerate().rev().filter_map(|(column, cell)| Some((column, cell.name()?)))
        {
            let (x, style) = (self.x + column as u16, canvas.theme.name(self.names.hash(name)));
            canvas.put(x, y, '◆', style);
            if let room @ 4.. = std::mem::replace(&mut next, column) - column - 1 {
                canvas.text(x + 1, y, self.names.short(name), room as u16 - 1, style);
            }
        }
    }

    /// A glyph in each cell that has a key, and the key's word inside each run that is long enough.
    fn runs<K: Copy + PartialEq>(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        keys: &[Option<K>],
        look: impl Fn(K) -> (char, String, Style),
    ) {
        let mut x = self.x;
        for run in keys.chunk_by(|a, b| a == b) {
            let length = run.len() as u16;
            if let Some((glyph, word, style)) = run[0].map(&look) {
                (x..x + length).for_each(|x| canvas.put(x, y, glyph, style));
                if let Some(spare @ 4..) = length.checked_sub(text::width(&word) as u16).filter(|_| !word.is_empty()) {
                    canvas.text(x + spare / 2 - 1, y, &format!(" {word} "), length, style);
                }
            }
            x += length;
        }
    }

    /// `rows` are those of [`Cause::ALL`]. A cell shows its largest cause if it is idle for a sixteenth or more.
    pub fn idle(&self, canvas: &mut Canvas<'_>, y: u16, rows: &[PictureRow]) {
        let cause = |column: usize| {
            let times = Cause::ALL.into_iter().zip(rows).map(|(cause, row)| (row.cells[column].busy_ns(), cause));
            let idle_ns: u64 = times.clone().map(|(ns, _)| ns).total();
            let cell_ns = self.picture.cell_span(column).duration();
            let (shows, mostly) = (idle_ns > 0 && idle_ns >= cell_ns / 16, idle_ns >= cell_ns / 2);
            match self.absence(column) {
                Some(PENDING) => Some(Err(PENDING)),
                Some(REDUCED) => Some(Err(REDUCED)),
                Some(_) => Some(Ok((Cause::Unknown, true))),
                None => times.max().filter(|_| shows).map(|(_, cause)| Ok((cause, mostly || cause != Cause::Host))),
            }
        };
        let theme = canvas.theme;
        self.runs(canvas, y, &self.columns().map(cause).collect::<Vec<_>>(), |cause| match cause {
            Ok((cause, heavy)) => {
                (if heavy { cause_glyph(cause) } else { '─' }, cause.name().into(), theme.cause(cause))
            }
            Err(glyph) => (glyph, if glyph == REDUCED { "reduced" } else { "" }.into(), theme.faint()),
        });
    }

    /// `levels` are those of `series`.
    pub fn throttle(&self, canvas: &mut Canvas<'_>, y: u16, series: &[trace::Series], levels: &[Vec<Level>]) {
        let active = |column: usize| {
            let readings = series.iter().zip(levels).map(|(series, levels)| (series.metric, levels[column].max as u64));
            readings.into_iter().find(|&(_, bits)| bits > 0)
        };
        let alert = canvas.theme.alert();
        self.runs(canvas, y, &self.columns().map(active).collect::<Vec<_>>(), |(metric, bits)| {
            let name = self.view.facts().metrics.get(&metric).and_then(|metric| metric.name.strip_prefix("throttle."));
            ('▼', name.map_or_else(|| describe::throttle_reasons(bits), |name| text::cut(name, 30)), alert)
        });
    }

    /// A chart from `scale.start` to `scale.end` over `lines`. A cell without a reading stays blank.
    pub fn chart(&self, canvas: &mut Canvas<'_>, lines: Range<u16>, levels: &[Level], scale: Range<f64>) {
        for (column, level) in levels.iter().enumerate() {
            let x = self.x + column as u16;
            if self.picture.pending[column] {
                canvas.put(x, lines.end - 1, PENDING, canvas.theme.faint());
            } else if level.covered_ns > 0 {
                let share = (level.mean - scale.start) / (scale.end - scale.start).max(f64::MIN_POSITIVE);
                let eighths = ((share * 8.0 * lines.len() as f64).round() as usize).max(1);
                for (below, y) in lines.clone().rev().enumerate() {
                    canvas.put(x, y, canvas::BARS[eighths.saturating_sub(below * 8).min(8)], canvas.theme.sensor());
                }
            }
        }
    }
}

/// Over all cells.
pub fn overall(levels: &[Level]) -> Level {
    let mut overall = Level::default();
    levels.iter().for_each(|level| overall.merge(level));
    overall
}

/// From 0, except that a temperature's 0 means nothing.
pub fn scale(unit: &str, level: Level) -> Range<f64> {
    match unit {
        "%" => 0.0..level.max.max(100.0),
        "C" => (level.min / 10.0 - 0.5).floor() * 10.0..(level.max / 10.0).ceil() * 10.0,
        _ => level.min.min(0.0)..level.max,
    }
}
