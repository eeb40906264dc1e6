//! NVTX ranges by name, and their slowest instances. A step that is not a range is listed among
//! them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use trace::{
    Distribution, Job, NameId, Names, RangeTotals, Series, Span, StepSource, Steps, Total, Totals,
    View,
};

use crate::sensors::{Energy, PowerSensors};
use crate::table::{Column, Table};
use crate::units;

/// All instances of a range, or all steps of a program that has no range for them.
#[derive(Clone)]
pub struct RangeRow {
    /// The range's name. It is `None` for such steps.
    pub id: Option<NameId>,
    pub name: String,
    pub durations: Distribution,
    /// The time of all instances. It is `None` if none has ended.
    pub total_ns: Option<u64>,
    /// The time of the work that they launched. It is `None` without the calls that tie work to its
    /// range, and if the range's end is not known.
    pub gpu_ns: Option<u64>,
    pub energy: Option<Energy>,
    /// The slowest instances, with the slowest first.
    pub slowest: Vec<RangeInstance>,
}

/// One instance of a range, or one step.
#[derive(Clone)]
pub struct RangeInstance {
    pub span: Span,
    /// The instance's own text, such as `Frame=70` where the range is `Frame=#`.
    pub text: String,
}

impl RangeRow {
    /// Makes the row of `steps`, if they are not a range. It unpacks blocks.
    pub fn of_steps(view: &View, totals: &Totals, steps: &Steps, job: &Job) -> Option<RangeRow> {
        let found_from = match steps.source {
            StepSource::Range(_) => return None,
            StepSource::Graph => "graph launches",
            StepSource::Work => "kernels",
        };
        let name = format!("(step, found from {found_from})");
        let inside = view.try_totals(steps.span.into(), job)?;
        let energy = PowerSensors::new(view.facts(), totals).energy(
            &steps.durations,
            steps.span,
            |metric| Some(inside.series.get(&Series::single(metric))?.level),
        );
        Some(RangeRow {
            id: None,
            slowest: steps
                .slowest
                .iter()
                .map(|&span| RangeInstance {
                    span,
                    text: name.clone(),
                })
                .collect(),
            name,
            durations: steps.durations.clone(),
            total_ns: Some(steps.durations.total_ns()),
            gpu_ns: Some(
                inside
                    .work
                    .values()
                    .map(|work| work.durations.total_ns())
                    .total(),
            ),
            energy,
        })
    }
}

/// What is kept of a row until it is needed.
struct Entry {
    id: Option<NameId>,
    total_ns: u64,
    slowest_count: usize,
}

/// A table with a row for each range name, with the most time first.
pub struct RangeTable {
    names: Arc<Names>,
    totals: Arc<Totals>,
    power_sensors: PowerSensors,
    step_row: Option<RangeRow>,
    entries: Vec<Entry>,
    instance_count: u64,
    has_energy: bool,
}

impl RangeTable {
    /// Lists the ranges of `totals`, and the result of [`RangeRow::of_steps`].
    pub fn new(view: &View, totals: &Arc<Totals>, step_row: Option<RangeRow>) -> Self {
        let mut table = RangeTable {
            names: view.names(),
            totals: totals.clone(),
            power_sensors: PowerSensors::new(view.facts(), totals),
            step_row: None,
            entries: Vec::new(),
            instance_count: 0,
            has_energy: false,
        };
        for (name, range) in totals.ranges.iter() {
            table.add(&table.range_row(name, range));
        }
        if let Some(row) = &step_row {
            table.add(row);
        }
        let step_name = step_row.as_ref().map_or("", |row| &row.name);
        table.entries.sort_unstable_by_key(|entry| {
            (
                Reverse(entry.total_ns),
                entry.id.map_or(step_name, |id| table.names.raw(id)),
            )
        });
        table.step_row = step_row;
        table
    }

    /// Counts the instances of all rows together.
    pub fn instance_count(&self) -> u64 {
        self.instance_count
    }

    /// Whether the energy of any row is known.
    pub fn has_energy(&self) -> bool {
        self.has_energy
    }

    fn add(&mut self, row: &RangeRow) {
        self.entries.push(Entry {
            id: row.id,
            total_ns: row.durations.total_ns(),
            slowest_count: row.slowest.len(),
        });
        self.instance_count = self.instance_count.saturating_add(row.durations.count());
        self.has_energy |= row.energy.is_some();
    }

    fn range_row(&self, name: NameId, range: RangeTotals) -> RangeRow {
        let has_ended = range.durations.count() > 0;
        let knows_total = has_ended || range.unfinished_at.is_none();
        let has_calls =
            !self.totals.lacks_calls && (self.totals.has_launches || self.totals.work.is_empty());
        let knows_gpu_time = has_calls && (has_ended || range.unfinished_gpu_ns == 0);
        let slowest = range.slowest.iter().map(|instance| RangeInstance {
            span: instance.span,
            text: instance.text(&self.names).to_owned(),
        });
        RangeRow {
            id: Some(name),
            name: self.names.raw(name).to_owned(),
            total_ns: if knows_total {
                Some(range.durations.total_ns())
            } else {
                None
            },
            gpu_ns: if knows_gpu_time {
                Some(range.gpu_ns)
            } else {
                None
            },
            energy: self.energy(&range),
            slowest: slowest.collect(),
            durations: range.durations,
        }
    }

    fn energy(&self, range: &RangeTotals) -> Option<Energy> {
        self.power_sensors
            .energy(&range.durations, range.span()?, |wanted| {
                range
                    .power()
                    .iter()
                    .rfind(|(metric, _)| *metric == wanted)
                    .map(|&(_, level)| level)
            })
    }
}

impl Table for RangeTable {
    type Row = RangeRow;

    fn columns(&self) -> Vec<Column<RangeRow>> {
        type C = Column<RangeRow>;
        vec![
            C::text("name", "name", |row| &row.name).last_for_people(),
            C::count("count", "count", |row| row.durations.count()),
            C::duration("total_ns", "total", |row| row.total_ns),
            C::duration("median_ns", "median", |row| row.durations.median()),
            C::duration("p99_ns", "p99", |row| row.durations.percentile(99)),
            C::duration("max_ns", "max", |row| row.durations.percentile(100)),
            C::duration("gpu_ns", "GPU time", |row| row.gpu_ns),
            C::real("energy_j", "energy each", units::energy, |row| {
                Some(row.energy.as_ref()?.joules)
            })
            .for_people_if(self.has_energy),
            C::optional_text("energy_sensor", "sensor", |row| {
                Some(row.energy.as_ref()?.sensors.as_str().into())
            })
            .only_for_programs(),
        ]
    }

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn row(&self, index: usize) -> RangeRow {
        match self.entries[index].id {
            Some(name) => self.range_row(name, self.totals.ranges.get(name).unwrap_or_default()),
            None => self.step_row.clone().expect("only the step has no name"),
        }
    }

    fn why_empty(&self) -> String {
        "there are no NVTX ranges and no step that repeats; \
         add ranges with nvtxRangePush or torch.cuda.nvtx.range"
            .into()
    }
}

/// One of the slowest instances of a range.
pub struct InstanceRow {
    pub range: Arc<RangeRow>,
    position: usize,
}

impl InstanceRow {
    /// Gives the instance that the row is about.
    pub fn instance(&self) -> &RangeInstance {
        &self.range.slowest[self.position]
    }

    fn times_median(&self) -> Option<f64> {
        let median_ns = self.range.durations.median().filter(|&ns| ns > 0)?;
        Some(units::share(self.instance().span.duration(), median_ns))
    }
}

/// A table with a row for each of the slowest instances of each range, in the order of the
/// [`RangeTable`].
pub struct InstanceTable {
    ranges: RangeTable,
    /// For each range, how many rows it and those before it have.
    ends: Vec<usize>,
    /// The range whose instance was last asked for. Its others are mostly asked for next.
    last_range: RefCell<Option<CachedRange>>,
}

struct CachedRange {
    index: usize,
    row: Arc<RangeRow>,
}

impl InstanceTable {
    /// Lists the slowest instances of `ranges`.
    pub fn new(ranges: RangeTable) -> Self {
        let mut ends = Vec::with_capacity(ranges.len());
        let mut row_count = 0;
        for entry in &ranges.entries {
            row_count += entry.slowest_count;
            ends.push(row_count);
        }
        InstanceTable {
            ranges,
            ends,
            last_range: RefCell::default(),
        }
    }

    fn range(&self, index: usize) -> Arc<RangeRow> {
        let mut last_range = self.last_range.borrow_mut();
        if let Some(cached) = &*last_range
            && cached.index == index
        {
            return cached.row.clone();
        }
        let row = Arc::new(self.ranges.row(index));
        *last_range = Some(CachedRange {
            index,
            row: row.clone(),
        });
        row
    }
}

impl Table for InstanceTable {
    type Row = InstanceRow;

    fn columns(&self) -> Vec<Column<InstanceRow>> {
        type C = Column<InstanceRow>;
        vec![
            C::text("name", "range", |row| &row.range.name).only_for_programs(),
            C::time("start_ns", "start", |row| row.instance().span.start),
            C::duration("duration_ns", "duration", |row| {
                row.instance().span.duration()
            }),
            C::real(
                "times_median",
                "x median",
                units::figure,
                InstanceRow::times_median,
            )
            .only_for_screens(),
            C::text("text", "name", |row| &row.instance().text),
        ]
    }

    fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn row(&self, index: usize) -> InstanceRow {
        let range_index = self.ends.partition_point(|&end| end <= index);
        let range = self.range(range_index);
        let first_row = self.ends[range_index] - range.slowest.len();
        InstanceRow {
            range,
            position: index - first_row,
        }
    }

    fn why_empty(&self) -> String {
        self.ranges.why_empty()
    }
}
