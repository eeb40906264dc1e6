//! The gaps screen, which shows the tables of `gptui gaps`.

use std::cmp::Reverse;

use analysis::code::words;
use analysis::table::Table;
use analysis::tables::gaps::{GapRow, GapTable};
use analysis::units::{self, counted, duration, percent, share};
use analysis::{Analysis, describe};
use trace::{ByCause, Cause};

use crate::ui::list::{ListColumn, ListRow, ListSource, Listing, jump_key};
use crate::ui::state::Target;

/// The screen of the gaps in the GPUs' work.
pub struct Gaps;

/// Which gaps the screen lists.
#[derive(Clone, Copy)]
pub enum Mode {
    Longest,
    Repeating,
}

impl ListSource for Gaps {
    const TITLE: &'static str = "gaps";

    const LEGEND: &'static [(&'static str, &'static str)] = &[
        ("gap", "A time in which the GPU had nothing to run"),
        (
            Cause::Host.name(),
            "The program had not launched the next work yet",
        ),
        (Cause::Launch.name(), "The next work was already queued"),
        (
            Cause::Profiler.name(),
            "The profiler held up the launching thread",
        ),
        ("line", "The line of your code that most of the gap went to"),
        ("before", "The work that ran before the gap"),
        ("after", "The work that ended it"),
    ];

    type Mode = Mode;

    const MODES: &'static [Mode] = &[Mode::Longest, Mode::Repeating];

    fn mode_name(mode: Mode) -> &'static str {
        match mode {
            Mode::Longest => "longest",
            Mode::Repeating => "repeating",
        }
    }

    fn listing(analysis: &Analysis, mode: Mode) -> Listing {
        match mode {
            Mode::Longest => {
                let time_width = units::time(analysis.totals.span.end).len() as u16;
                let figures = vec![
                    ListColumn::fixed("duration_ns", 8).headed("length"),
                    ListColumn::fixed("start_ns", time_width + 1)
                        .headed("at")
                        .optional(2),
                ];
                listing(
                    analysis,
                    GapTable::longest(&analysis.view, &analysis.totals),
                    figures,
                    "duration_ns",
                )
            }
            Mode::Repeating => {
                let figures = vec![
                    ListColumn::fixed("total_ns", 8),
                    ListColumn::fixed("count", 9).optional(2),
                    ListColumn::fixed("mean_ns", 8).optional(1),
                    ListColumn::fixed("max_ns", 8).optional(4),
                ];
                listing(
                    analysis,
                    GapTable::repeating(&analysis.view, &analysis.totals),
                    figures,
                    "total_ns",
                )
            }
        }
    }
}

/// Shows `columns`, and then those that both modes have.
fn listing(
    analysis: &Analysis,
    table: GapTable,
    mut columns: Vec<ListColumn>,
    sort_field: &str,
) -> Listing {
    let device_drop_rank = if analysis.totals.devices.len() > 1 {
        3
    } else {
        9
    };
    columns.extend([
        ListColumn::fixed("device", 4).optional(device_drop_rank),
        ListColumn::fixed("cause", 9),
    ]);
    if analysis.view.has_stacks() {
        // The line to change says more than the work on either side.
        columns.extend([
            ListColumn::text("short_location"),
            ListColumn::text("before").optional(8),
            ListColumn::text("after").optional(5),
        ]);
    } else {
        columns.extend(["before", "after"].map(ListColumn::text));
    }
    let summary = summary(&table, analysis);
    Listing::new(table, summary, columns, sort_field)
}

fn summary(table: &GapTable, analysis: &Analysis) -> String {
    if table.is_empty() && analysis.totals.work.is_empty() {
        return format!("Nothing to show: {}.", describe::why_empty(&analysis.view));
    }
    if table.is_empty() {
        return "There are no such gaps.".into();
    }
    let idle = table.idle_time();
    let mut shares = Vec::new();
    let causes = causes_with_time(&idle).into_iter();
    for cause in causes.filter(|&cause| idle[cause] >= idle.total_ns() / 100) {
        shares.push(format!(
            "{} {}",
            cause.name(),
            percent(share(idle[cause], idle.total_ns()))
        ));
    }
    format!(
        "{} idle in {}: {}",
        duration(idle.total_ns()),
        counted(table.gap_count(), "gap"),
        shares.join(", ")
    )
}

/// Lists the causes that have any time, with the largest first.
fn causes_with_time(times: &ByCause) -> Vec<Cause> {
    let mut causes = Cause::ALL.to_vec();
    causes.retain(|&cause| times[cause] > 0);
    causes.sort_by_key(|&cause| Reverse(times[cause]));
    causes
}

impl ListRow for GapRow {
    fn target(&self) -> Option<Target> {
        Some(Target::Gap(self.device, self.span))
    }

    fn describe(&self, analysis: &Analysis) -> Vec<String> {
        let key = jump_key();
        let title = match self.repeats {
            Some(tally) => format!(
                "{} of {} to {}; {key} goes to the longest",
                counted(tally.count, "gap"),
                duration(tally.min_ns),
                duration(tally.max_ns)
            ),
            None => {
                format!(
                    "{} on GPU {}; {key} shows what the host was doing",
                    duration(self.span.duration()),
                    self.device
                )
            }
        };
        let mut lines = vec![title];
        if let Some(stack) = self.stack() {
            lines.push(format!("mostly at {}", words::entry(stack.location())));
        }
        for cause in causes_with_time(&self.causes) {
            lines.push(format!(
                "{} {}: {}",
                cause.name(),
                duration(self.causes[cause]),
                describe::cause(cause)
            ));
        }
        if let Some(name) = self.before {
            lines.push(format!("before: {}", analysis.names.short(name)));
        }
        if let Some(name) = self.after {
            lines.push(format!("after: {}", analysis.names.short(name)));
        }
        lines
    }
}
