//! The kernels screen: all GPU work, copies too.

use std::rc::Rc;
use std::sync::Arc;

use trace::DetailKey;
use wire::Kind;

use super::{Row, Source, Table, Target, column};
use crate::analysis::Analysis;
use crate::output::Value;
use crate::tables::kernels::{self, By, bandwidth};
use crate::units::{self, counted, duration};
use crate::{counters, describe};

pub const MODES: [&str; 6] = ["name", "range", "device", "process", "shape", "copies"];
const GROUPINGS: [By; 5] = [By::Name, By::Range, By::Device, By::Process, By::Shape];
const SHAPES_SHOWN: usize = 3;

struct Rows {
    analysis: Arc<Analysis>,
    groups: Rc<kernels::Rows>,
    by: By,
    /// Whether the table has the columns of copies, and those of counters.
    copies: bool,
    has_counters: bool,
}

pub fn table(analysis: &Arc<Analysis>, mode: usize) -> Table {
    let Analysis { view, totals, .. } = &**analysis;
    let (by, copies) = (GROUPINGS.get(mode).copied().unwrap_or_default(), mode == GROUPINGS.len());
    let groups = by.rows(view, totals, |kind| !copies || matches!(kind, Kind::Copy | Kind::Memset));

    let mut columns = vec![
        column("share", 6, 0),
        column("total", 8, 0),
        column("count", 11.min(units::count(groups.count).len() as u16).max(6), 2),
    ];
    columns.extend([column("median", 8, 1), column("p99", 8, 4), column("max", 8, 3)]);
    columns.extend([column("bytes", 9, 1), column("bandwidth", 10, 0)].into_iter().filter(|_| copies));
    let has_counters = analysis.counters.were_asked_for() && !copies;
    let counter_columns = counters::COLUMNS.iter().zip([(5, 0), (6, 0), (10, 2), (6, 3), (6, 3)]);
    columns.extend(
        counter_columns.filter(|_| has_counters).map(|((_, title), (width, luxury))| column(title, width, luxury)),
    );
    columns.extend((by != By::Name).then(|| column(by.title(), 0, 0)));
    columns.push(column("name", 0, 0));
    let heading = match (groups.len(), totals.work.is_empty()) {
        (1.., _) => format!("{} in {}", duration(groups.total_ns), counted(groups.count, "run")),
        (0, false) => "There are no copies or memsets.".into(),
        (0, true) => format!("Nothing to show: {}.", describe::why_empty(view)),
    };
    let rows = Rows { analysis: analysis.clone(), groups: Rc::new(groups), by, copies, has_counters };
    Table { heading, columns, sort: 1, rows: Box::new(rows) }
}

impl Source for Rows {
    fn len(&self) -> usize {
        self.groups.len()
    }

    fn row(&self, index: usize) -> Row {
        let Analysis { view, totals, names, counters, .. } = &*self.analysis;
        let kernels::Row { name, part, work } = self.groups.get(index);
        let tally = work.durations.tally();
        let mut cells = vec![
            Value::Share(units::share(tally.total_ns, self.groups.total_ns)),
            Value::Duration(tally.total_ns),
            Value::Count(tally.count),
            Value::of(work.durations.median(), Value::Duration),
            Value::of(work.durations.percentile(99), Value::Duration),
            Value::Duration(tally.max_ns),
        ];
        if self.copies {
            cells.push(Value::Bytes(work.bytes));
            cells.push(Value::of(bandwidth(&work), |rate| Value::Real(rate, units::bandwidth)));
        }
        if self.has_counters {
            cells.extend(counters.usage(part, self.groups.details(totals, index)).profile.cells());
        }
        if self.by != By::Name {
            cells.push(Value::text(part.value(view, names).for_people().into_owned()));
        }
        cells.push(Value::text(names.short(name).to_owned()));
        let groups = self.groups.clone();
        let by = self.by;
        Row {
            cells,
            target: work.slowest.map(Target::Event),
            name: Some(name),
            durations: Some(work.durations),
            about: Box::new(move |analysis| about(analysis, &groups, by, index)),
        }
    }

    fn is_sorted(&self) -> bool {
        true
    }
}

fn about(analysis: &Analysis, groups: &kernels::Rows, by: By, index: usize) -> Vec<String> {
    let Analysis { view, totals, names, .. } = analysis;
    let kernels::Row { name, part, ref work } = groups.get(index);
    let slowest = match work.slowest.map(|span| (span.duration(), units::time(span.start))) {
        Some((ns, at)) if ns >= work.durations.tally().max_ns => format!("slowest {} at {at} (Enter)", duration(ns)),
        Some((ns, at)) => format!("slowest of those that came one by one: {} at {at} (Enter)", duration(ns)),
        None => "the link sent only its totals, so no run of it can be shown".into(),
    };
    let mut lines = vec![names.short(name).to_owned(), slowest];
    lines.splice(1..1, counters::report::lines(&analysis.counters.usage(part, groups.details(totals, index))));
    lines.extend(bandwidth(work).map(|rate| {
        let each = units::bytes(work.bytes / work.durations.count());
        format!("{} at {}, {each} each on average", units::bytes(work.bytes), units::bandwidth(rate))
    }));
    let is_ours = |key: &DetailKey| key.kind == Kind::Kernel && by.part(view, key) == part;
    let shapes = totals.group_details([name], |key| Some(By::Shape.part(view, key)).filter(|_| is_ours(key)));
    for (index, (key, work)) in shapes.iter().take(SHAPES_SHOWN).enumerate() {
        let shape = By::Shape.part(view, &key);
        let more = shapes.len().checked_sub(SHAPES_SHOWN).filter(|&more| more > 0 && index + 1 == SHAPES_SHOWN);
        let (count, median) =
            (units::count(work.durations.count()), work.durations.median().map_or("?".into(), duration));
        let more = more.map_or(String::new(), |more| format!("; {more} more"));
        lines.push(format!("{count} x {median}: {}{more}", shape.value(view, names).for_people()));
    }
    lines.extend(Some(names.full(name).to_owned()).filter(|full| full != names.short(name)));
    lines
}
