//! The ranges screen: each name, or the slowest instances.

use std::cell::RefCell;
use std::sync::Arc;

use trace::Span;

use super::{Row, Source, Table, Target, column};
use crate::analysis::Analysis;
use crate::output::Value;
use crate::tables::ranges::{self, NO_RANGES};
use crate::units::{self, counted, duration};

pub const MODES: [&str; 2] = ["name", "slowest"];

/// A row for each name.
struct NameRows {
    analysis: Arc<Analysis>,
    ranges: ranges::Rows,
}

/// A row for each of the slowest instances of each name.
struct InstanceRows {
    names: NameRows,
    /// For each name, how many rows it and those before it have.
    ends: Vec<usize>,
    /// The name whose instance was last asked for, with its index. Its others are mostly asked for next.
    last_range: RefCell<Option<(usize, ranges::Row)>>,
}

impl Source for NameRows {
    fn len(&self) -> usize {
        self.ranges.len()
    }

    fn row(&self, index: usize) -> Row {
        name_row(self.ranges.get(&self.analysis.totals, index), self.ranges.has_energy)
    }
}

impl InstanceRows {
    fn new(names: NameRows) -> Self {
        let mut ends = Vec::with_capacity(names.len());
        for index in 0..names.len() {
            ends.push(ends.last().unwrap_or(&0) + names.ranges.slowest_count(index));
        }
        InstanceRows { names, ends, last_range: RefCell::default() }
    }
}

impl Source for InstanceRows {
    fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn row(&self, index: usize) -> Row {
        let NameRows { analysis, ranges } = &self.names;
        let range_index = self.ends.partition_point(|&end| end <= index);
        let mut last_range = self.last_range.borrow_mut();
        last_range.take_if(|(last_index, _)| *last_index != range_index);
        let (_, range) = last_range.get_or_insert_with(|| (range_index, ranges.get(&analysis.totals, range_index)));
        let first_row = self.ends[range_index] - range.slowest.len();
        let (span, text) = &range.slowest[index - first_row];
        instance_row(range, *span, text)
    }
}

pub fn table(analysis: &Arc<Analysis>, mode: usize) -> Table {
    let ranges = ranges::Rows::new(&analysis.view, &analysis.totals, analysis.step_row.clone());
    let heading = match ranges.len() {
        0 => format!("Nothing to show: {NO_RANGES}."),
        _ => counted(ranges.count, "instance"),
    };
    let has_energy = ranges.has_energy;
    let names = NameRows { analysis: analysis.clone(), ranges };
    if mode == 1 {
        let at = units::time(analysis.totals.span.end).len() as u16;
        let columns = vec![column("length", 8, 0), column("x median", 9, 1), column("at", at, 2), column("name", 0, 0)];
        return Table { heading, columns, sort: 0, rows: Box::new(InstanceRows::new(names)) };
    }
    let mut columns = vec![column("count", 7, 2), column("total", 8, 4), column("median", 8, 0), column("p99", 8, 5)];
    columns.extend([column("max", 8, 0), column("GPU time", 9, 3)]);
    columns.extend(has_energy.then_some(column("energy", 8, 1)).into_iter().chain([column("name", 0, 0)]));
    Table { heading, columns, sort: 1, rows: Box::new(names) }
}

fn target(range: &ranges::Row, span: Span) -> Target {
    if range.id.is_some() { Target::Event(span) } else { Target::Moment(span) }
}

fn name_row(range: ranges::Row, has_energy: bool) -> Row {
    let durations = &range.durations;
    let mut cells = vec![Value::Count(durations.count())];
    cells.extend(range.times().map(|ns| Value::of(ns, Value::Duration)));
    cells.extend(
        has_energy.then(|| Value::of(range.energy.as_ref(), |(joules, _)| Value::Real(*joules, units::energy))),
    );
    cells.push(Value::text(range.name.clone()));
    Row {
        cells,
        target: range.slowest.first().map(|&(span, _)| target(&range, span)),
        name: range.id,
        durations: Some(durations.clone()),
        about: Box::new(move |_| about_name(&range)),
    }
}

fn about_name(range: &ranges::Row) -> Vec<String> {
    let mut lines = vec![range.name.clone()];
    lines.extend(
        range
            .gpu_ns
            .and_then(|ns| ns.checked_div(range.durations.count()))
            .map(|ns| format!("each launches {} of GPU work on average", duration(ns))),
    );
    lines.extend(
        range.energy.as_ref().map(|(joules, sensors)| format!("each uses {} by {sensors}", units::energy(*joules))),
    );
    lines.extend(range.slowest.iter().take(3).enumerate().map(|(index, (span, _))| {
        let (lead, hint) = if index == 0 { ("slowest", " (Enter)") } else { ("then", "") };
        format!("{lead} {} at {}{hint}", duration(span.duration()), units::time(span.start))
    }));
    lines
}

fn instance_row(range: &ranges::Row, span: Span, text: &str) -> Row {
    let median = range.durations.median().unwrap_or(0);
    let ratio =
        Value::of((median > 0).then(|| units::share(span.duration(), median)), |it| Value::Real(it, units::figure));
    let cells = vec![Value::Duration(span.duration()), ratio, Value::Time(span.start), Value::text(text.to_owned())];
    let text = text.to_owned();
    let about = move |_: &Analysis| {
        vec![text.clone(), format!("{} against a median of {}", duration(span.duration()), duration(median))]
    };
    Row { cells, target: Some(target(range, span)), name: range.id, durations: None, about: Box::new(about) }
}
