//! The gaps screen, which shows the tables of `gptui gaps`.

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
                    ListColumn::fixed("start_ns", time_width)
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
        ListColumn::fixed("cause", 8),
        ListColumn::text("before"),
        ListColumn::text("after"),
    ]);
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
    for cause in causes_with_time(&idle) {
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

fn causes_with_time(causes: &ByCause) -> impl Iterator<Item = Cause> {
    Cause::ALL.into_iter().filter(|&cause| causes[cause] > 0)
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
