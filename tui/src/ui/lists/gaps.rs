//! The gaps screen: the longest, and those that repeat.

use std::sync::Arc;

use trace::{ByCause, Cause, NameId, Tally, Total};

use super::{Row, Source, Table, Target, column, value_of};
use crate::analysis::Analysis;
use crate::analysis::table::Table as _;
use crate::analysis::table::Value;
use crate::analysis::tables::gaps::{GapRow, GapTable};
use crate::describe;
use crate::units::{self, counted, duration, percent, share};

pub const MODES: [&str; 2] = ["longest", "repeating"];

struct Rows {
    analysis: Arc<Analysis>,
    subjects: GapTable,
}

impl Source for Rows {
    fn len(&self) -> usize {
        self.subjects.len()
    }

    fn row(&self, index: usize) -> Row {
        let gap = self.subjects.row(index);
        match gap.repeats {
            None => gap_row(&self.analysis, gap),
            Some(tally) => pair_row(&self.analysis, gap, tally),
        }
    }
}

pub fn table(analysis: &Arc<Analysis>, mode: usize) -> Table {
    let (totals, several) = (&analysis.totals, analysis.totals.devices.len() > 1);
    let (mut columns, subjects) = match mode {
        0 => (
            vec![column("length", 8, 0), column("at", units::time(totals.span.end).len() as u16, 2)],
            GapTable::longest(&analysis.view, totals),
        ),
        _ => (
            vec![column("total", 8, 0), column("count", 9, 2), column("mean", 8, 1), column("max", 8, 4)],
            GapTable::repeating(&analysis.view, totals),
        ),
    };
    columns.extend([
        column("GPU", 4, if several { 3 } else { 9 }),
        column("cause", 8, 0),
        column("after", 0, 0),
        column("until", 0, 0),
    ]);

    let mut causes = ByCause::default();
    totals.devices.values().for_each(|device| causes.merge(&device.idle.causes));
    let gaps = counted(totals.devices.values().map(|device| device.gap_count).total(), "gap");
    let heading = match (subjects.is_empty(), totals.work.is_empty()) {
        (false, _) => format!("{} idle in {gaps}: {}", duration(causes.total_ns()), shares(&causes)),
        (true, false) => "There are no such gaps.".into(),
        (true, true) => format!("Nothing to show: {}.", describe::why_empty(&analysis.view)),
    };
    Table { heading, columns, sort: 0, rows: Box::new(Rows { analysis: analysis.clone(), subjects }) }
}

fn present(causes: &ByCause) -> impl Iterator<Item = Cause> {
    Cause::ALL.into_iter().filter(|&cause| causes[cause] > 0)
}

fn shares(causes: &ByCause) -> String {
    let part = |cause: Cause| format!("{} {}", cause.name(), percent(share(causes[cause], causes.total_ns())));
    present(causes).map(part).collect::<Vec<_>>().join(", ")
}

fn row(analysis: &Analysis, mut cells: Vec<Value<'static>>, gap: GapRow, title: String) -> Row {
    let name = |name: Option<NameId>| value_of(name, |name| Value::text(analysis.names.short(name).to_owned()));
    cells.extend([
        Value::Id(gap.device.0.into()),
        Value::text(gap.causes.largest().name()),
        name(gap.before),
        name(gap.after),
    ]);
    let target = Some(Target::Gap(gap.device, gap.span));
    let about = move |analysis: &Analysis| {
        let explain =
            |cause: Cause| format!("{} {}: {}", cause.name(), duration(gap.causes[cause]), describe::cause(cause));
        let side = |(word, name): (&str, Option<NameId>)| Some(format!("{word} {}", analysis.names.short(name?)));
        let sides = [("after", gap.before), ("until", gap.after)].into_iter().filter_map(side);
        [title.clone()].into_iter().chain(present(&gap.causes).map(explain)).chain(sides).collect()
    };
    Row { cells, target, name: None, durations: None, about: Box::new(about) }
}

fn gap_row(analysis: &Analysis, gap: GapRow) -> Row {
    let title = format!("{} on GPU {}; Enter shows what the host was doing", duration(gap.span.duration()), gap.device);
    row(analysis, vec![Value::Duration(gap.span.duration()), Value::Time(gap.span.start)], gap, title)
}

fn pair_row(analysis: &Analysis, all: GapRow, tally: Tally) -> Row {
    let mean = value_of(tally.mean_ns(), Value::Duration);
    let cells = vec![Value::Duration(tally.total_ns), Value::Count(tally.count), mean, Value::Duration(tally.max_ns)];
    let (shortest, longest) = (duration(tally.min_ns), duration(tally.max_ns));
    row(
        analysis,
        cells,
        all,
        format!("{} of {shortest} to {longest}; Enter goes to the longest", counted(tally.count, "gap")),
    )
}
