//! The kernels screen: all GPU work, copies too.

use std::rc::Rc;
use std::sync::Arc;

use super::{Row, Source, Table, Target, column, value_of};
use crate::analysis::Analysis;
use crate::analysis::counters::HEADLINES;
use crate::analysis::table::Table as _;
use crate::analysis::table::Value;
use crate::analysis::tables::kernels::{By, KernelRow, KernelTable, bandwidth};
use crate::describe;
use crate::units::{self, counted, duration};

pub const MODES: [&str; 6] = ["name", "range", "device", "process", "shape", "copies"];
const GROUPINGS: [By; 5] = [By::Name, By::Range, By::Device, By::Process, By::Shape];
const SHAPES_SHOWN: usize = 3;

struct Rows {
    groups: Rc<KernelTable>,
    by: By,
    /// Whether the table has the columns of copies, and those of counters.
    copies: bool,
    has_counters: bool,
}

pub fn table(analysis: &Arc<Analysis>, mode: usize) -> Table {
    let Analysis { view, totals, .. } = &**analysis;
    let (by, copies) = (GROUPINGS.get(mode).copied().unwrap_or_default(), mode == GROUPINGS.len());
    let groups = if copies {
        KernelTable::copies(view, totals, by)
    } else {
        KernelTable::all_work(view, totals, &analysis.counters, by)
    };

    let mut columns = vec![
        column("share", 6, 0),
        column("total", 8, 0),
        column("count", 11.min(units::count(groups.run_count()).len() as u16).max(6), 2),
    ];
    columns.extend([column("median", 8, 1), column("p99", 8, 4), column("max", 8, 3)]);
    columns.extend([column("bytes", 9, 1), column("bandwidth", 10, 0)].into_iter().filter(|_| copies));
    let has_counters = analysis.counters.were_asked_for() && !copies;
    let counter_columns = HEADLINES.iter().zip([(5, 0), (6, 0), (10, 2), (6, 3), (6, 3)]);
    columns.extend(
        counter_columns
            .filter(|_| has_counters)
            .map(|(headline, (width, luxury))| column(headline.heading, width, luxury)),
    );
    columns.extend((by != By::Name).then(|| column(by.title(), 0, 0)));
    columns.push(column("name", 0, 0));
    let heading = match (groups.len(), totals.work.is_empty()) {
        (1.., _) => format!("{} in {}", duration(groups.total_ns()), counted(groups.run_count(), "run")),
        (0, false) => "There are no copies or memsets.".into(),
        (0, true) => format!("Nothing to show: {}.", describe::why_empty(view)),
    };
    let rows = Rows { groups: Rc::new(groups), by, copies, has_counters };
    Table { heading, columns, sort: 1, rows: Box::new(rows) }
}

impl Source for Rows {
    fn len(&self) -> usize {
        self.groups.len()
    }

    fn row(&self, index: usize) -> Row {
        let row = self.groups.row(index);
        let work = &row.work;
        let tally = work.durations.tally();
        let mut cells = vec![
            Value::Share(units::share(tally.total_ns, self.groups.total_ns())),
            Value::Duration(tally.total_ns),
            Value::Count(tally.count),
            value_of(work.durations.median(), Value::Duration),
            value_of(work.durations.percentile(99), Value::Duration),
            Value::Duration(tally.max_ns),
        ];
        if self.copies {
            cells.push(Value::Bytes(work.bytes));
            cells.push(value_of(bandwidth(work), |rate| Value::Real(rate, units::bandwidth)));
        }
        if self.has_counters {
            let columns = HEADLINES.iter().filter_map(|headline| self.groups.column(headline.name));
            cells.extend(columns.map(|column| column.cell(&row).into_owned()));
        }
        if self.by != By::Name {
            cells.push(Value::text(row.part_name().unwrap_or("-".into()).into_owned()));
        }
        cells.push(Value::text(row.short_name().to_owned()));
        let groups = self.groups.clone();
        Row {
            cells,
            target: work.slowest.map(Target::Event),
            name: Some(row.name),
            durations: Some(row.work.durations),
            about: Box::new(move |analysis| about(analysis, &groups.row(index))),
        }
    }

    fn is_sorted(&self) -> bool {
        true
    }
}

fn about(analysis: &Analysis, row: &KernelRow) -> Vec<String> {
    let names = &analysis.names;
    let KernelRow { name, ref work, .. } = *row;
    let slowest = match work.slowest.map(|span| (span.duration(), units::time(span.start))) {
        Some((ns, at)) if ns >= work.durations.tally().max_ns => format!("slowest {} at {at} (Enter)", duration(ns)),
        Some((ns, at)) => format!("slowest of those that came one by one: {} at {at} (Enter)", duration(ns)),
        None => "the link sent only its totals, so no run of it can be shown".into(),
    };
    let mut lines = vec![names.short(name).to_owned(), slowest];
    lines.splice(1..1, row.usage().lines());
    lines.extend(bandwidth(work).map(|rate| {
        let each = units::bytes(work.bytes / work.durations.count());
        format!("{} at {}, {each} each on average", units::bytes(work.bytes), units::bandwidth(rate))
    }));
    let shapes = row.shapes(SHAPES_SHOWN);
    for (index, runs) in shapes.longest.iter().enumerate() {
        let more = shapes.count.checked_sub(SHAPES_SHOWN).filter(|&more| more > 0 && index + 1 == SHAPES_SHOWN);
        let more = more.map_or(String::new(), |more| format!("; {more} more"));
        let median = runs.median_ns.map_or("?".into(), duration);
        lines.push(format!("{} x {median}: {}{more}", units::count(runs.count), runs.shape.as_deref().unwrap_or("-")));
    }
    lines.extend(Some(names.full(name).to_owned()).filter(|full| full != names.short(name)));
    lines
}
