//! Draws one row of a picture's cells.

use std::ops::Range;

use analysis::code::words;
use analysis::{describe, text, units};
use ratatui::style::Style;
use trace::{Cause, Item, Lane, Level, Names, Picture, PictureRow, Series, Total, View};
use wire::metrics::Role;
use wire::stack::{HostActivity, ThreadState};
use wire::{Kind, MetricId};

use crate::ui::canvas::{self, BARS, Canvas, PENDING, REDUCED, StyledText, UNKNOWN, styled};
use crate::ui::keymap::{HelpLine, HelpSection};
use crate::ui::theme::Theme;

/// The glyph of a cell in which the GPU waited for the host for less than half the time.
const BRIEF_HOST_WAIT: char = '─';

/// A name is written on cells only if it gets this many of them.
const MIN_CAPTION_WIDTH: usize = 5;

/// The glyph of a cell in which a rank mostly waited for another.
pub const WAITING: char = '…';

/// Gives the glyph of idle time with this cause.
const fn cause_glyph(cause: Cause) -> char {
    match cause {
        Cause::Host => '━',
        Cause::Launch => '~',
        Cause::Profiler => '!',
        Cause::Unknown => '?',
    }
}

/// Makes the section of the help that explains the glyphs.
pub fn legend() -> HelpSection {
    let [host, launch, profiler, unknown] = Cause::ALL.map(cause_glyph);
    let lines = vec![
        HelpLine::new(
            String::from_iter(&BARS[1..]),
            "The share of the cell's time that was busy",
        ),
        HelpLine::new(
            format!("{host} {BRIEF_HOST_WAIT}"),
            "The GPU waited for the host: for most of the cell; for less",
        ),
        HelpLine::new(
            format!("{launch} {profiler} {unknown}"),
            "It idled with work queued; for the profiler; cause unknown",
        ),
        HelpLine::new(
            format!("{UNKNOWN} {REDUCED} {PENDING}"),
            "Not recorded; reduced by a slow link; not worked out yet",
        ),
    ];
    HelpSection {
        heading: "Cells",
        lines,
    }
}

/// Names the glyphs of an idle row, for the rule under the rows.
pub fn idle_legend(theme: Theme) -> Vec<StyledText> {
    let mut pieces = vec![styled(" idle:", theme.faint())];
    for cause in Cause::ALL {
        let text = format!(" {} {} ", cause_glyph(cause), cause.name());
        pieces.push(styled(text, theme.cause(cause)));
    }
    pieces
}

/// Merges the levels of all cells of a row.
pub fn overall_level(levels: &[Level]) -> Level {
    let mut overall = Level::default();
    for level in levels {
        overall.merge(level);
    }
    overall
}

/// Gives a sampled function with what its thread was doing, if that is known and fits. It has no
/// duration, since samples do not show that it ran without a break.
fn sample_title(function: String, activity: HostActivity, max_width: usize) -> String {
    let title = format!("{function}: {}", words::activity(activity));
    if activity.state != ThreadState::default() && text::width(&title) <= max_width {
        title
    } else {
        function
    }
}

/// Why a cell may look empty although something happened in its time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    Pending,
    Reduced,
    Unknown,
}

/// How a run of equal cells is drawn.
struct RunStyle {
    glyph: char,
    /// The word that is written into a run that is long enough.
    word: String,
    style: Style,
}

/// What a cell of an idle row shows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdleCell {
    Pending,
    Reduced,
    Idle(Cause),
    BriefHostWait,
}

impl IdleCell {
    fn run_style(self, theme: Theme) -> RunStyle {
        match self {
            IdleCell::Pending => RunStyle {
                glyph: PENDING,
                word: String::new(),
                style: theme.faint(),
            },
            IdleCell::Reduced => RunStyle {
                glyph: REDUCED,
                word: "reduced".into(),
                style: theme.faint(),
            },
            IdleCell::Idle(cause) => RunStyle {
                glyph: cause_glyph(cause),
                word: cause.name().into(),
                style: theme.cause(cause),
            },
            IdleCell::BriefHostWait => RunStyle {
                glyph: BRIEF_HOST_WAIT,
                ..IdleCell::Idle(Cause::Host).run_style(theme)
            },
        }
    }
}

/// A reading that says that something is being slowed down.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Throttling {
    metric: MetricId,
    value: u64,
}

/// A picture, placed on the screen.
pub struct Cells<'a> {
    pub picture: &'a Picture,
    pub view: &'a View,
    pub names: &'a Names,
    /// The column of the screen that the picture starts at.
    pub x: u16,
}

impl Cells<'_> {
    fn columns(&self) -> Range<usize> {
        0..self.picture.pending.len()
    }

    fn screen_x(&self, column: usize) -> u16 {
        self.x + column as u16
    }

    fn cell_ns(&self, column: usize) -> u64 {
        self.picture.cell_span(column).duration()
    }

    fn absence(&self, column: usize) -> Option<Absence> {
        if self.picture.pending[column] {
            return Some(Absence::Pending);
        }
        let cell = self.picture.cell_span(column).clip(self.view.span());
        let holes = self.view.unknown();
        let hole = holes.get(holes.partition_point(|hole| hole.end <= cell.start))?;
        if cell.is_empty() || hole.start >= cell.end {
            None
        } else if self.view.is_reduced(cell) {
            Some(Absence::Reduced)
        } else if hole.end == u64::MAX && !self.view.is_finished() {
            Some(Absence::Pending)
        } else {
            Some(Absence::Unknown)
        }
    }

    /// Fills each cell by the share of its time that the fullest of `rows` was busy. Without a
    /// `style`, a cell has the colour of an event in it.
    pub fn bars(&self, canvas: &mut Canvas<'_>, y: u16, rows: &[PictureRow], style: Option<Style>) {
        let faint = canvas.theme.faint();
        for column in self.columns() {
            let x = self.screen_x(column);
            let cell_ns = self.cell_ns(column);
            let cells = rows.iter().map(|row| row.cells[column]);
            let fullest = cells
                .max_by_key(|cell| (cell.name().is_some(), cell.busy_ns()))
                .unwrap_or_default();
            let name = fullest.name().filter(|_| !self.picture.pending[column]);
            let outline_ns = rows
                .iter()
                .filter_map(|row| *row.outline.get(column)?)
                .max();
            let reduced_ns = rows
                .iter()
                .filter_map(|row| row.reduced_ns.get(column).copied())
                .max()
                .unwrap_or(0);

            if let Some(busy_ns) = outline_ns {
                let glyph = if busy_ns > 0 {
                    canvas::bar(units::share(busy_ns, cell_ns))
                } else {
                    ' '
                };
                canvas.put(x, y, glyph, faint);
            } else if reduced_ns > cell_ns / 2 || (reduced_ns > 0 && name.is_none()) {
                // The few events that came would make the cell look nearly idle.
                canvas.put(x, y, REDUCED, faint);
            } else if let Some(name) = name {
                let style = style.unwrap_or_else(|| canvas.theme.name(self.names.hash(name)));
                canvas.put(
                    x,
                    y,
                    canvas::bar(units::share(fullest.busy_ns(), cell_ns)),
                    style,
                );
            } else {
                let glyph = match self.absence(column) {
                    Some(Absence::Pending) => PENDING,
                    Some(Absence::Unknown) => UNKNOWN,
                    // The link left out other kinds of event here, but not this lane's.
                    Some(Absence::Reduced) | None => ' ',
                };
                canvas.put(x, y, glyph, faint);
            }
        }
    }

    /// Draws a lane's bars, and the names of the events that are wide enough.
    pub fn lane(&self, canvas: &mut Canvas<'_>, y: u16, lane: Lane, row: &PictureRow) {
        let is_overhead = matches!(lane, Lane::Overheads { .. });
        let lane_style = if is_overhead {
            Some(canvas.theme.faint())
        } else {
            None
        };
        self.bars(canvas, y, std::slice::from_ref(row), lane_style);
        if let Lane::Marks { .. } | Lane::Queued { .. } | Lane::Allocations(_) = lane {
            self.marks(canvas, y, row);
            return;
        }
        for item in &row.wide {
            let style = lane_style.unwrap_or_else(|| canvas.theme.name(self.names.hash(item.name)));
            if item.is_range() {
                self.bracket(canvas, y, item, style);
            } else {
                self.caption(canvas, y, item, style);
            }
        }
        if let Lane::Samples { .. } = lane {
            self.name_stretches(canvas, y, row);
        }
    }

    /// Names the function in each stretch of full cells that have its colour and no caption. From
    /// afar, a thread's samples would else be blocks of colour that say nothing.
    fn name_stretches(&self, canvas: &mut Canvas<'_>, y: u16, row: &PictureRow) {
        let mut names = Vec::new();
        for (column, cell) in row.cells.iter().enumerate() {
            let glyph = canvas::bar(units::share(cell.busy_ns(), self.cell_ns(column)));
            let is_full = glyph == BARS[8] && !self.picture.pending[column];
            names.push(cell.name().filter(|_| is_full));
        }
        let captions = row
            .wide
            .iter()
            .filter_map(|item| self.caption_columns(item));
        let captioned: Vec<usize> = captions.map(|columns| columns.start).collect();

        let mut start = 0;
        for stretch in names.chunk_by(|a, b| a == b) {
            let columns = start..start + stretch.len();
            start = columns.end;
            let width = stretch.len().saturating_sub(2);
            if let Some(name) = stretch[0]
                && width >= MIN_CAPTION_WIDTH
                && !captioned.iter().any(|column| columns.contains(column))
            {
                let colour = canvas.theme.name(self.names.hash(name));
                let style = Style::reset().patch(colour).reversed();
                let x = self.screen_x(columns.start + 1);
                canvas.text(x, y, self.names.short(name), width as u16, style);
            }
        }
    }

    /// Gives an event's name, and its duration if that fits too.
    fn title(&self, item: &Item, max_width: usize) -> String {
        let name = text::squeeze(&describe::item_for_people(item, self.names), max_width);
        if let Some(activity) = item.activity() {
            return sample_title(name, activity, max_width);
        }
        let duration = units::duration(item.event.duration());
        if text::width(&name) + text::width(&duration) < max_width {
            format!("{name} {duration}")
        } else {
            name
        }
    }

    /// Gives the cells that an event's title may take, if they are enough. They are cells that it
    /// fills, so that no other event and no gap is hidden.
    fn caption_columns(&self, item: &Item) -> Option<Range<usize>> {
        let mut filled = self.picture.columns(item.span()).filter(|&column| {
            let cell = self.picture.cell_span(column);
            item.span().clip(cell) == cell
        });
        // The first and the last of the filled cells keep their bars.
        let start = filled.next()? + 1;
        let width = filled.count().saturating_sub(1);
        (width >= MIN_CAPTION_WIDTH).then_some(start..start + width)
    }

    /// Writes an event's title on it, if that fits.
    fn caption(&self, canvas: &mut Canvas<'_>, y: u16, item: &Item, style: Style) {
        if let Some(columns) = self.caption_columns(item) {
            canvas.text(
                self.screen_x(columns.start),
                y,
                &self.title(item, columns.len()),
                columns.len() as u16,
                Style::reset().patch(style).reversed(),
            );
        }
    }

    /// Draws a range as a line with its title, and with those of its ends that are in view.
    fn bracket(&self, canvas: &mut Canvas<'_>, y: u16, range: &Item, style: Style) {
        let columns = self.picture.columns(range.span());
        if columns.is_empty() {
            return;
        }
        let first = columns.start;
        let last = columns.end - 1;
        let width = columns.len().saturating_sub(2);
        for column in columns {
            canvas.put(self.screen_x(column), y, '─', style);
        }
        if range.event.end <= self.picture.cell_span(last).end {
            let glyph = if range.event.kind == Kind::OpenRange {
                '…'
            } else {
                '┤'
            };
            canvas.put(self.screen_x(last), y, glyph, style);
        }
        if range.event.start >= self.picture.cell_span(first).start {
            canvas.put(self.screen_x(first), y, '├', style);
        }
        if width >= 3 {
            canvas.text(
                self.screen_x(first + 1),
                y,
                &self.title(range, width),
                width as u16,
                style,
            );
        }
    }

    /// Draws a diamond for each mark, and its name if that fits before the next.
    fn marks(&self, canvas: &mut Canvas<'_>, y: u16, row: &PictureRow) {
        let mut next_mark = row.cells.len();
        for (column, cell) in row.cells.iter().enumerate().rev() {
            let Some(name) = cell.name() else { continue };
            let style = canvas.theme.name(self.names.hash(name));
            canvas.put(self.screen_x(column), y, '◆', style);
            let free_cells = next_mark - column - 1;
            if free_cells >= 4 {
                canvas.text(
                    self.screen_x(column + 1),
                    y,
                    self.names.short(name),
                    free_cells as u16 - 1,
                    style,
                );
            }
            next_mark = column;
        }
    }

    /// Draws each run of equal cells in its style. Cells that are `None` are left as they are.
    fn runs<T: Copy + PartialEq>(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        cells: &[Option<T>],
        run_style: impl Fn(T) -> RunStyle,
    ) {
        let mut start = self.x;
        for run in cells.chunk_by(|a, b| a == b) {
            let length = run.len() as u16;
            if let Some(RunStyle { glyph, word, style }) = run[0].map(&run_style) {
                for x in start..start + length {
                    canvas.put(x, y, glyph, style);
                }
                let spare_cells = length.saturating_sub(text::width(&word) as u16);
                if !word.is_empty() && spare_cells >= 4 {
                    canvas.text(
                        start + spare_cells / 2 - 1,
                        y,
                        &format!(" {word} "),
                        length,
                        style,
                    );
                }
            }
            start += length;
        }
    }

    /// Draws why a device was idle. `rows` are its idle lanes, in the order of [`Cause::ALL`].
    pub fn idle(&self, canvas: &mut Canvas<'_>, y: u16, rows: &[PictureRow]) {
        let theme = canvas.theme;
        let cells: Vec<_> = self
            .columns()
            .map(|column| self.idle_cell(column, rows))
            .collect();
        self.runs(canvas, y, &cells, |cell| cell.run_style(theme));
    }

    /// Gives the largest cause in a cell, if the cell is idle for a sixteenth or more.
    fn idle_cell(&self, column: usize, rows: &[PictureRow]) -> Option<IdleCell> {
        match self.absence(column) {
            Some(Absence::Pending) => return Some(IdleCell::Pending),
            Some(Absence::Reduced) => return Some(IdleCell::Reduced),
            Some(Absence::Unknown) => return Some(IdleCell::Idle(Cause::Unknown)),
            None => {}
        }
        let idle_ns: u64 = rows.iter().map(|row| row.cells[column].busy_ns()).total();
        if idle_ns == 0 || idle_ns < self.cell_ns(column) / 16 {
            return None;
        }
        let (_, cause) = rows
            .iter()
            .map(|row| row.cells[column].busy_ns())
            .zip(Cause::ALL)
            .max()?;
        let is_brief_host_wait = cause == Cause::Host && idle_ns < self.cell_ns(column) / 2;
        Some(if is_brief_host_wait {
            IdleCell::BriefHostWait
        } else {
            IdleCell::Idle(cause)
        })
    }

    /// Marks the cells in which a rank waits for the one at some position. `describe` puts that into
    /// words.
    pub fn waits(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        awaited: &[Option<usize>],
        describe: impl Fn(usize) -> String,
    ) {
        let style = canvas.theme.alert();
        self.runs(canvas, y, awaited, |position| RunStyle {
            glyph: WAITING,
            word: describe(position),
            style,
        });
    }

    /// Marks the cells in which any of `series` is above 0. `levels` has a row for each of them.
    pub fn throttle(
        &self,
        canvas: &mut Canvas<'_>,
        y: u16,
        series: &[Series],
        levels: &[Vec<Level>],
    ) {
        let mut cells = Vec::new();
        for column in self.columns() {
            let mut readings = series
                .iter()
                .zip(levels)
                .map(|(series, levels)| Throttling {
                    metric: series.metric,
                    value: levels[column].max as u64,
                });
            cells.push(readings.find(|reading| reading.value > 0));
        }
        let style = canvas.theme.alert();
        self.runs(canvas, y, &cells, |reading| RunStyle {
            glyph: '▼',
            word: self.throttle_reason(reading),
            style,
        });
    }

    fn throttle_reason(&self, reading: Throttling) -> String {
        match self
            .view
            .facts()
            .metrics
            .get(&reading.metric)
            .map(|metric| metric.info())
        {
            Some(info) if info.role != Role::GpuThrottleReasons => text::cut(info.subject, 30),
            _ => describe::throttle_reasons(reading.value),
        }
    }

    /// Draws a chart of `scale` over `lines`. A cell without a reading stays blank.
    pub fn chart(
        &self,
        canvas: &mut Canvas<'_>,
        lines: Range<u16>,
        levels: &[Level],
        scale: Range<f64>,
        style: Style,
    ) {
        // The top eighth stays free, or full charts on neighbouring lines would be one block.
        let max_eighths = (8 * lines.len()).saturating_sub(1) as f64;
        for (column, level) in levels.iter().enumerate() {
            let x = self.screen_x(column);
            if self.picture.pending[column] {
                canvas.put(x, lines.end - 1, PENDING, canvas.theme.faint());
            } else if level.covered_ns > 0 {
                let share =
                    (level.mean - scale.start) / (scale.end - scale.start).max(f64::MIN_POSITIVE);
                let eighths = ((share * max_eighths).round() as usize).max(1);
                canvas.tall_bar(x, lines.clone(), eighths, style);
            }
        }
    }
}
