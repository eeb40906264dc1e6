//! The ranges screen, which shows the tables of `gptui ranges`.

use analysis::Analysis;
use analysis::table::Table;
use analysis::tables::ranges::{InstanceRow, InstanceTable, RangeRow, RangeTable};
use analysis::units::{self, counted, duration};
use trace::{Distribution, NameId, Span};

use crate::ui::list::{ListColumn, ListRow, ListSource, Listing, jump_key};
use crate::ui::state::Target;

/// The details of a row list up to this many of its slowest instances.
const MAX_INSTANCES: usize = 3;

/// The screen of NVTX ranges, and of steps that are not a range.
pub struct Ranges;

/// What a row of the screen is.
#[derive(Clone, Copy)]
pub enum Mode {
    /// A row sums up all instances of a name.
    Name,
    /// A row is one of the slowest instances.
    Slowest,
}

impl ListSource for Ranges {
    const TITLE: &'static str = "ranges";

    const LEGEND: &'static [(&'static str, &'static str)] = &[
        (
            "range",
            "A span that the program names with NVTX, or a step it repeats",
        ),
        ("p99", "99 of 100 instances take at most this long"),
        (
            "GPU time",
            "The time of all work that the instances launched",
        ),
        ("energy", "What one instance uses on average"),
    ];

    type Mode = Mode;

    const MODES: &'static [Mode] = &[Mode::Name, Mode::Slowest];

    fn mode_name(mode: Mode) -> &'static str {
        match mode {
            Mode::Name => "name",
            Mode::Slowest => "slowest",
        }
    }

    fn listing(analysis: &Analysis, mode: Mode) -> Listing {
        let table = RangeTable::new(&analysis.view, &analysis.totals, analysis.step_row.clone());
        let summary = if table.is_empty() {
            format!("Nothing to show: {}.", table.why_empty())
        } else {
            counted(table.instance_count(), "instance")
        };
        match mode {
            Mode::Name => {
                let columns = name_columns(&table);
                Listing::new(table, summary, columns, "total_ns")
            }
            Mode::Slowest => Listing::new(
                InstanceTable::new(table),
                summary,
                instance_columns(analysis),
                "duration_ns",
            ),
        }
    }
}

fn name_columns(table: &RangeTable) -> Vec<ListColumn> {
    let mut columns = vec![
        ListColumn::fixed("count", 7).optional(2),
        ListColumn::fixed("total_ns", 8).optional(4),
        ListColumn::fixed("median_ns", 8),
        ListColumn::fixed("p99_ns", 8).optional(5),
        ListColumn::fixed("max_ns", 8),
        ListColumn::fixed("gpu_ns", 9).optional(3),
    ];
    if table.has_energy() {
        columns.push(
            ListColumn::fixed("energy_j", 8)
                .headed("energy")
                .optional(1),
        );
    }
    columns.push(ListColumn::text("name"));
    columns
}

fn instance_columns(analysis: &Analysis) -> Vec<ListColumn> {
    let time_width = units::time(analysis.totals.span.end).len() as u16;
    vec![
        ListColumn::fixed("duration_ns", 8).headed("length"),
        ListColumn::fixed("times_median", 9).optional(1),
        ListColumn::fixed("start_ns", time_width)
            .headed("at")
            .optional(2),
        ListColumn::text("text"),
    ]
}

/// Gives the target for an instance. A step that is not a range has no event to select.
fn target(range: &RangeRow, span: Span) -> Target {
    if range.id.is_some() {
        Target::Event(span)
    } else {
        Target::Moment(span)
    }
}

impl ListRow for RangeRow {
    fn target(&self) -> Option<Target> {
        Some(target(self, self.slowest.first()?.span))
    }

    fn describe(&self, _analysis: &Analysis) -> Vec<String> {
        let mut lines = vec![self.name.clone()];
        if let Some(mean_ns) = self
            .gpu_ns
            .and_then(|ns| ns.checked_div(self.durations.count()))
        {
            lines.push(format!(
                "each launches {} of GPU work on average",
                duration(mean_ns)
            ));
        }
        if let Some(energy) = &self.energy {
            lines.push(format!(
                "each uses {}, as measured by {}",
                units::energy(energy.joules),
                energy.sensors
            ));
        }
        for (index, instance) in self.slowest.iter().take(MAX_INSTANCES).enumerate() {
            let text = format!(
                "{} at {}",
                duration(instance.span.duration()),
                units::time(instance.span.start)
            );
            lines.push(if index == 0 {
                format!("slowest {text} ({})", jump_key())
            } else {
                format!("then {text}")
            });
        }
        lines
    }

    fn colour_name(&self) -> Option<NameId> {
        self.id
    }

    fn durations(&self) -> Option<&Distribution> {
        Some(&self.durations)
    }
}

impl ListRow for InstanceRow {
    fn target(&self) -> Option<Target> {
        Some(target(&self.range, self.instance().span))
    }

    fn describe(&self, _analysis: &Analysis) -> Vec<String> {
        let instance = self.instance();
        let median = duration(self.range.durations.median().unwrap_or(0));
        vec![
            instance.text.clone(),
            format!(
                "{} against a median of {median}",
                duration(instance.span.duration())
            ),
        ]
    }

    fn colour_name(&self) -> Option<NameId> {
        self.range.id
    }
}
