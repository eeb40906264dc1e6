//! The ranges screen: each name, or the slowest instances.

use std::sync::Arc;

use trace::Span;

use super::{Row, Source, Table, Target, column, value_of};
use crate::analysis::Analysis;
use crate::analysis::table::Table as _;
use crate::analysis::table::Value;
use crate::analysis::tables::ranges::{InstanceTable, RangeInstance, RangeRow, RangeTable};
use crate::units::{self, counted, duration};

pub const MODES: [&str; 2] = ["name", "slowest"];

struct NameRows(RangeTable);

struct InstanceRows(InstanceTable);

impl Source for NameRows {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn row(&self, index: usize) -> Row {
        name_row(self.0.row(index), self.0.has_energy())
    }
}

impl Source for InstanceRows {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn row(&self, index: usize) -> Row {
        let row = self.0.row(index);
        instance_row(&row.range, row.instance().span, &row.instance().text)
    }
}

pub fn table(analysis: &Arc<Analysis>, mode: usize) -> Table {
    let ranges = RangeTable::new(&analysis.view, &analysis.totals, analysis.step_row.clone());
    let heading = match ranges.len() {
        0 => format!("Nothing to show: {}.", ranges.why_empty()),
        _ => counted(ranges.instance_count(), "instance"),
    };
    let has_energy = ranges.has_energy();
    if mode == 1 {
        let at = units::time(analysis.totals.span.end).len() as u16;
        let columns = vec![column("length", 8, 0), column("x median", 9, 1), column("at", at, 2), column("name", 0, 0)];
        return Table { heading, columns, sort: 0, rows: Box::new(InstanceRows(InstanceTable::new(ranges))) };
    }
    let mut columns = vec![column("count", 7, 2), column("total", 8, 4), column("median", 8, 0), column("p99", 8, 5)];
    columns.extend([column("max", 8, 0), column("GPU time", 9, 3)]);
    columns.extend(has_energy.then_some(column("energy", 8, 1)).into_iter().chain([column("name", 0, 0)]));
    Table { heading, columns, sort: 1, rows: Box::new(NameRows(ranges)) }
}

fn target(range: &RangeRow, span: Span) -> Target {
    if range.id.is_some() { Target::Event(span) } else { Target::Moment(span) }
}

fn name_row(range: RangeRow, has_energy: bool) -> Row {
    let durations = &range.durations;
    let mut cells = vec![Value::Count(durations.count())];
    cells.extend(
        [range.total_ns, durations.median(), durations.percentile(99), durations.percentile(100), range.gpu_ns]
            .map(|ns| value_of(ns, Value::Duration)),
    );
    cells.extend(
        has_energy.then(|| value_of(range.energy.as_ref(), |energy| Value::Real(energy.joules, units::energy))),
    );
    cells.push(Value::text(range.name.clone()));
    Row {
        cells,
        target: range.slowest.first().map(|slowest| target(&range, slowest.span)),
        name: range.id,
        durations: Some(durations.clone()),
        about: Box::new(move |_| about_name(&range)),
    }
}

fn about_name(range: &RangeRow) -> Vec<String> {
    let mut lines = vec![range.name.clone()];
    lines.extend(
        range
            .gpu_ns
            .and_then(|ns| ns.checked_div(range.durations.count()))
            .map(|ns| format!("each launches {} of GPU work on average", duration(ns))),
    );
    lines.extend(
        range.energy.as_ref().map(|energy| format!("each uses {} by {}", units::energy(energy.joules), energy.sensors)),
    );
    lines.extend(range.slowest.iter().take(3).enumerate().map(|(index, RangeInstance { span, .. })| {
        let (lead, hint) = if index == 0 { ("slowest", " (Enter)") } else { ("then", "") };
        format!("{lead} {} at {}{hint}", duration(span.duration()), units::time(span.start))
    }));
    lines
}

fn instance_row(range: &RangeRow, span: Span, text: &str) -> Row {
    let median = range.durations.median().unwrap_or(0);
    let ratio =
        value_of((median > 0).then(|| units::share(span.duration(), median)), |it| Value::Real(it, units::figure));
    let cells = vec![Value::Duration(span.duration()), ratio, Value::Time(span.start), Value::text(text.to_owned())];
    let text = text.to_owned();
    let about = move |_: &Analysis| {
        vec![text.clone(), format!("{} against a median of {}", duration(span.duration()), duration(median))]
    };
    Row { cells, target: Some(target(range, span)), name: range.id, durations: None, about: Box::new(about) }
}
