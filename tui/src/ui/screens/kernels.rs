//! The kernels screen, which shows the table of `gptui kernels`.

use analysis::code::words;
use analysis::counters::HEADLINES;
use analysis::counters::page::{self, PageLine};
use analysis::source_files::SourceFiles;
use analysis::table::Table;
use analysis::tables::kernels::{By, KernelRow, KernelTable, bandwidth};
use analysis::units::{self, counted, duration};
use analysis::{Analysis, describe};
use trace::{Distribution, NameId, WorkTotals};

use crate::ui::list::{ListColumn, ListRow, ListSource, Listing, jump_key};
use crate::ui::state::Target;

/// The details of a row list up to this many of its launch shapes.
const MAX_SHAPES: usize = 3;

/// The columns of a trace with counters, one for each headline.
const COUNTER_COLUMNS: [ListColumn; HEADLINES.len()] = [
    ListColumn::fixed(HEADLINES[0].name, 5),
    ListColumn::fixed(HEADLINES[1].name, 7),
    ListColumn::fixed(HEADLINES[2].name, 10).optional(2),
    ListColumn::fixed(HEADLINES[3].name, 6).optional(3),
    ListColumn::fixed(HEADLINES[4].name, 6).optional(3),
];

/// The screen of kernels and copies.
pub struct Kernels;

/// What the screen lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Kernels(By),
    Copies,
}

impl ListSource for Kernels {
    const TITLE: &'static str = "kernels";

    const HAS_PAGES: bool = true;

    const LEGEND: &'static [(&'static str, &'static str)] = &[
        ("share", "The row's part of the time of all rows"),
        ("p99", "99 of 100 runs take at most this long"),
        (
            "SM, memory",
            "With counters: how near the cores and the memory are to peak",
        ),
        ("*", "Measured on a first launch, with cold caches"),
        (
            "occupancy",
            "The share of the GPU's places for threads that are taken",
        ),
        (
            "waves",
            "How many times the kernel's blocks fill the whole GPU",
        ),
    ];

    type Mode = Mode;

    const MODES: &'static [Mode] = &[
        Mode::Kernels(By::Name),
        Mode::Kernels(By::Range),
        Mode::Kernels(By::Device),
        Mode::Kernels(By::Process),
        Mode::Kernels(By::Shape),
        Mode::Copies,
        Mode::Kernels(By::Line),
    ];

    fn mode_name(mode: Mode) -> &'static str {
        match mode {
            Mode::Kernels(by) => by.title(),
            Mode::Copies => "copies",
        }
    }

    fn listing(analysis: &Analysis, mode: Mode) -> Listing {
        let table = match mode {
            Mode::Kernels(by) => {
                KernelTable::kernels(&analysis.view, &analysis.totals, &analysis.counters, by)
            }
            Mode::Copies => KernelTable::copies(&analysis.view, &analysis.totals, By::Name),
        };
        let summary = summary(&table, analysis, mode);
        let columns = columns(&table, mode);
        Listing::new(table, summary, columns, "total_ns").already_sorted()
    }
}

fn columns(table: &KernelTable, mode: Mode) -> Vec<ListColumn> {
    let count_width = units::count(table.run_count()).len().clamp(6, 11) as u16;
    let mut columns = vec![
        ListColumn::fixed("share_percent", 6),
        ListColumn::fixed("total_ns", 8),
        ListColumn::fixed("count", count_width).optional(2),
        ListColumn::fixed("median_ns", 8).optional(1),
        ListColumn::fixed("p99_ns", 8).optional(4),
        ListColumn::fixed("max_ns", 8).optional(3),
    ];
    if mode == Mode::Copies {
        columns.push(ListColumn::fixed("bytes", 9).optional(1));
        columns.push(ListColumn::fixed("bytes_per_second", 10));
    }
    if table.has_counters() {
        columns.extend(COUNTER_COLUMNS);
    }
    if mode == Mode::Kernels(By::Line) {
        columns.push(ListColumn::text("short_location"));
    } else if let Mode::Kernels(by) = mode
        && by != By::Name
    {
        columns.push(ListColumn::text(by.title()));
    }
    columns.push(ListColumn::text("name"));
    columns
}

fn summary(table: &KernelTable, analysis: &Analysis, mode: Mode) -> String {
    if !table.is_empty() {
        format!(
            "{} in {}",
            duration(table.total_ns()),
            counted(table.run_count(), "run")
        )
    } else if analysis.totals.work.is_empty() {
        format!("Nothing to show: {}.", describe::why_empty(&analysis.view))
    } else if mode == Mode::Copies {
        "There are no copies or memsets.".into()
    } else {
        "There are no kernels, only copies or memsets. They are listed under \"copies\".".into()
    }
}

impl ListRow for KernelRow {
    fn target(&self) -> Option<Target> {
        self.work.slowest.map(Target::Event)
    }

    fn describe(&self, analysis: &Analysis) -> Vec<String> {
        let mut lines = vec![self.short_name().to_owned()];
        if let Some(stack) = self.stack() {
            lines.push(format!("mostly from {}", words::entry(stack.location())));
        }
        lines.extend(self.usage().lines());
        lines.push(describe_slowest(&self.work));
        if let Some(rate) = bandwidth(&self.work) {
            let all = units::bytes(self.work.bytes);
            let each = units::bytes(self.work.bytes / self.work.durations.count());
            lines.push(format!(
                "{all} at {}, {each} each on average",
                units::bandwidth(rate)
            ));
        }
        lines.extend(describe_shapes(self));
        let full_name = analysis.names.full(self.name);
        if full_name != self.short_name() {
            lines.push(full_name.to_owned());
        }
        lines
    }

    fn page(&self, files: &SourceFiles, columns: usize) -> Vec<PageLine> {
        let durations = &self.work.durations;
        let title = format!(
            "{} · {} x {}",
            self.title(),
            units::count(durations.count()),
            durations.median().map_or("?".into(), duration)
        );
        page::lay_out(&title, self.usage(), files, columns)
    }

    fn colour_name(&self) -> Option<NameId> {
        Some(self.name)
    }

    fn durations(&self) -> Option<&Distribution> {
        Some(&self.work.durations)
    }
}

fn describe_slowest(work: &WorkTotals) -> String {
    let Some(span) = work.slowest else {
        return "the link sent only its totals, so no run of it can be shown".into();
    };
    let is_slowest_of_all = span.duration() >= work.durations.tally().max_ns;
    let lead = if is_slowest_of_all {
        "slowest"
    } else {
        "slowest of those that came one by one:"
    };
    format!(
        "{lead} {} at {} ({})",
        duration(span.duration()),
        units::time(span.start),
        jump_key()
    )
}

fn describe_shapes(row: &KernelRow) -> Vec<String> {
    let shapes = row.shapes(MAX_SHAPES);
    let mut lines = Vec::new();
    for runs in &shapes.longest {
        let median = runs.median_ns.map_or("?".into(), duration);
        lines.push(format!(
            "{} x {median}: {}",
            units::count(runs.count),
            runs.shape.as_deref().unwrap_or("-")
        ));
    }
    if shapes.count > MAX_SHAPES
        && let Some(last) = lines.last_mut()
    {
        *last += &format!("; {} more", shapes.count - MAX_SHAPES);
    }
    lines
}
