//! Ranges, and the step of a program that has none.

use std::cmp::Reverse;
use std::sync::Arc;

use trace::{Distribution, Job, NameId, Names, RangeTotals, Span, StepSource, Steps, Total, Totals, View};

use crate::analysis;

pub const NO_RANGES: &str =
    "there are no NVTX ranges and no step that repeats; add ranges with nvtxRangePush or torch.cuda.nvtx.range";

/// A range, or the step of a program that has none for it.
#[derive(Clone)]
pub struct Row {
    /// `None` for such a step.
    pub id: Option<NameId>,
    pub name: String,
    pub durations: Distribution,
    /// `None` if no instance has ended.
    pub total_ns: Option<u64>,
    /// `None` without the calls that tie work to its range, and if the range's end is not known.
    pub gpu_ns: Option<u64>,
    /// Joules an instance, and the sensors.
    pub energy: Option<(f64, String)>,
    /// With their own texts, slowest first.
    pub slowest: Vec<(Span, String)>,
}

impl Row {
    /// The total, median, p99 and longest duration, and the GPU time.
    pub fn times(&self) -> [Option<u64>; 5] {
        let durations = &self.durations;
        [self.total_ns, durations.median(), durations.percentile(99), durations.percentile(100), self.gpu_ns]
    }
}

/// The row of `frames`, if they are not a range. It unpacks blocks.
pub fn step_row(view: &View, totals: &Totals, frames: &Steps, job: &Job) -> Option<Row> {
    let found_from = match frames.source {
        StepSource::Range(_) => return None,
        StepSource::Graph { .. } => "graph launches",
        StepSource::Work { .. } => "kernels",
    };
    let name = format!("(step, found from {found_from})");
    let inside = view.try_totals(frames.span.into(), job)?;
    let power: Vec<_> = inside.series.iter().map(|(series, it)| (series.metric, it.level)).collect();
    Some(Row {
        id: None,
        slowest: frames.slowest.iter().map(|&span| (span, name.clone())).collect(),
        name,
        durations: frames.durations.clone(),
        total_ns: Some(frames.durations.total_ns()),
        gpu_ns: Some(inside.work.values().map(|work| work.durations.total_ns()).total()),
        energy: analysis::energy(view.facts(), totals, (&frames.durations, frames.span), &power),
    })
}

/// What is kept of a row until it is needed.
struct Entry {
    id: Option<NameId>,
    total_ns: u64,
    slowest_count: usize,
}

/// The rows of a table, most time first. There can be hundreds of thousands, so each is made when needed.
pub struct Rows {
    view: View,
    names: Arc<Names>,
    step: Option<Row>,
    entries: Vec<Entry>,
    /// The instances of all rows together.
    pub count: u64,
    /// Whether the energy of any row is known.
    pub has_energy: bool,
}

impl Rows {
    /// The ranges of `totals`, and the result of [`step_row`].
    pub fn new(view: &View, totals: &Totals, step: Option<Row>) -> Self {
        let mut rows =
            Rows { view: view.clone(), names: view.names(), step, entries: Vec::new(), count: 0, has_energy: false };
        for (name, range) in totals.ranges.iter() {
            rows.add(&rows.range_row(totals, name, range));
        }
        if let Some(step) = rows.step.clone() {
            rows.add(&step);
        }
        let step_name = rows.step.as_ref().map_or("", |step| &step.name);
        let name = |entry: &Entry| entry.id.map_or(step_name, |id| rows.names.raw(id));
        rows.entries.sort_unstable_by_key(|entry| (Reverse(entry.total_ns), name(entry)));
        rows
    }

    fn add(&mut self, row: &Row) {
        self.entries.push(Entry { id: row.id, total_ns: row.durations.total_ns(), slowest_count: row.slowest.len() });
        self.count = self.count.saturating_add(row.durations.count());
        self.has_energy |= row.energy.is_some();
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many instances a row lists as its slowest.
    pub fn slowest_count(&self, index: usize) -> usize {
        self.entries[index].slowest_count
    }

    /// `totals` are those that the rows were made from.
    pub fn get(&self, totals: &Totals, index: usize) -> Row {
        match self.entries[index].id {
            Some(name) => self.range_row(totals, name, totals.ranges.get(name).unwrap_or_default()),
            None => self.step.clone().expect("only the step has no name"),
        }
    }

    fn range_row(&self, totals: &Totals, name: NameId, range: RangeTotals) -> Row {
        let is_linked = !totals.lacks_calls && (totals.has_launches || totals.work.is_empty());
        let has_ended = range.durations.count() > 0;
        let energy = |span| analysis::energy(self.view.facts(), totals, (&range.durations, span), range.power());
        Row {
            id: Some(name),
            name: self.names.raw(name).to_owned(),
            total_ns: Some(range.durations.total_ns()).filter(|_| has_ended || range.unfinished_at.is_none()),
            gpu_ns: Some(range.gpu_ns).filter(|_| is_linked && (has_ended || range.unfinished_gpu_ns == 0)),
            energy: range.span().and_then(energy),
            slowest: range.slowest.iter().map(|it| (it.span, it.text(&self.names).to_owned())).collect(),
            durations: range.durations,
        }
    }
}
