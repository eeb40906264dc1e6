//! Kernels or copies, grouped by name and by one thing more.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use trace::{
    DetailGroups, DetailKey, LocationId, NameId, Names, Stack, StackId, Total, Totals, View,
    WorkKey, WorkTotals,
};
use wire::kinds::ValueField;
use wire::{DeviceId, Kind, ProcessId};

use crate::code::words;
use crate::counters::{Counters, HEADLINES, Usage};
use crate::shape::ShownShape;
use crate::table::{Column, Table};
use crate::{describe, units};

/// What tells the rows of one name apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum By {
    /// Nothing does, so each name has one row.
    #[default]
    Name,
    /// The innermost NVTX range that the work was launched in.
    Range,
    Device,
    Process,
    /// A kernel's grid, block, registers and shared memory.
    Shape,
    /// The location of the stack that the work was launched from.
    Line,
}

impl By {
    /// Gives the field name and the heading of the column that this grouping adds.
    pub const fn title(self) -> &'static str {
        match self {
            By::Name => "name",
            By::Range => "range",
            By::Device => "device",
            By::Process => "process",
            By::Shape => "shape",
            By::Line => "line",
        }
    }

    fn part(self, view: &View, names: &Names, key: &DetailKey) -> Part {
        match self {
            By::Name => Part::All,
            By::Range => Part::Range(key.range),
            By::Device => Part::Device(key.device),
            By::Process => Part::Process(key.process),
            By::Shape => Part::Shape(ShownShape::of(view, key)),
            By::Line => Part::Line(key.stack.map(|stack| names.stack(stack).location_id())),
        }
    }
}

/// Which part of a name's work a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    All,
    Range(Option<NameId>),
    Device(DeviceId),
    Process(ProcessId),
    Shape(Option<ShownShape>),
    Line(Option<LocationId>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowKey {
    name: NameId,
    part: Part,
}

/// The sums of all rows.
enum Groups {
    /// Few sums, which are kept as they are.
    Whole(Vec<(RowKey, WorkTotals)>),
    /// Sums by shape, range or line. There can be a million, so they stay packed.
    Detailed(DetailGroups),
}

/// What a table shares with its rows.
struct Contents {
    view: View,
    names: Arc<Names>,
    totals: Arc<Totals>,
    /// The window's counters. A table of copies has none.
    counters: Option<Arc<Counters>>,
    by: By,
    groups: Groups,
    total_ns: u64,
    run_count: u64,
}

/// A table of kernels or of copies, with the most time first. A row's share is of the time of all
/// its rows.
pub struct KernelTable(Arc<Contents>);

/// Whether work of this kind belongs in the table of copies, and not in that of kernels.
fn moves_bytes(kind: Kind) -> bool {
    kind.info().value == ValueField::Bytes
}

impl KernelTable {
    /// Lists the kernels, and the graphs that were recorded as a whole.
    pub fn kernels(view: &View, totals: &Arc<Totals>, counters: &Arc<Counters>, by: By) -> Self {
        Self::new(view, totals, Some(counters.clone()), by, |kind| {
            !moves_bytes(kind)
        })
    }

    /// Lists the copies and memsets.
    pub fn copies(view: &View, totals: &Arc<Totals>, by: By) -> Self {
        Self::new(view, totals, None, by, moves_bytes)
    }

    fn new(
        view: &View,
        totals: &Arc<Totals>,
        counters: Option<Arc<Counters>>,
        by: By,
        is_listed: fn(Kind) -> bool,
    ) -> Self {
        let names = view.names();
        let groups = match by {
            By::Name => group_whole(totals, is_listed, |_| Part::All),
            By::Device => group_whole(totals, is_listed, |key| Part::Device(key.device)),
            By::Process => group_whole(totals, is_listed, |key| Part::Process(key.process)),
            By::Range | By::Shape | By::Line => {
                let listed = totals.work_names(|key| is_listed(key.kind));
                Groups::Detailed(
                    totals.group_details(listed, |key| Some(by.part(view, &names, key))),
                )
            }
        };
        let durations = totals
            .work
            .iter()
            .filter(|(key, _)| is_listed(key.kind))
            .map(|(_, work)| &work.durations);
        KernelTable(Arc::new(Contents {
            view: view.clone(),
            names,
            totals: totals.clone(),
            counters,
            by,
            groups,
            total_ns: durations
                .clone()
                .map(|durations| durations.total_ns())
                .total(),
            run_count: durations.map(|durations| durations.count()).total(),
        }))
    }

    /// Gives the GPU time of all rows together.
    pub fn total_ns(&self) -> u64 {
        self.0.total_ns
    }

    /// Counts the runs of all rows together.
    pub fn run_count(&self) -> u64 {
        self.0.run_count
    }

    /// Whether the rows are kernels, of a recording that was asked for counters.
    pub fn has_counters(&self) -> bool {
        self.0
            .counters
            .as_ref()
            .is_some_and(|counters| counters.were_asked_for())
    }

    /// Whether the rows are kernels, of a recording that was asked for stalls.
    pub fn has_stalls(&self) -> bool {
        self.0
            .counters
            .as_ref()
            .is_some_and(|counters| counters.has_stalls())
    }

    fn lists_copies(&self) -> bool {
        self.0.counters.is_none()
    }

    /// Lists the columns that say how a kernel uses the GPU. People get the limits of a launch
    /// where a row is one shape, and counters where the trace has any.
    fn usage_columns(&self) -> Vec<C> {
        let is_by_shape = self.0.by == By::Shape;
        let mut columns = vec![
            C::count("registers", "registers", |row| {
                Some(row.usage().occupancy?.registers.into())
            })
            .only_for_programs(),
            C::bytes("shared_bytes", "shared", |row| {
                Some(row.usage().occupancy?.shared_bytes)
            })
            .only_for_programs(),
            C::share("theoretical_occupancy_percent", "max occup.", |row| {
                Some(row.usage().occupancy?.theoretical)
            })
            .for_people_if(is_by_shape),
            C::optional_text("occupancy_limit", "limit", |row| {
                row.usage().occupancy?.limit.map(Cow::from)
            })
            .for_people_if(is_by_shape),
            C::real("waves", "waves", units::figure, |row| {
                Some(row.usage().occupancy?.waves)
            })
            .for_people_if(is_by_shape),
            C::nested("counters", "counters", |row| {
                Some(row.usage().profile.all_readings())
            })
            .only_for_programs(),
            C::count("measured_launches", "measured", |row| {
                row.usage().profile.measured_launches
            })
            .only_for_programs(),
            C::share("measured_percent", "coverage", |row| {
                row.usage().profile.coverage
            })
            .only_for_programs(),
            C::optional_text("verdict", "verdict", |row| {
                row.usage().profile.verdict.as_ref().map(Cow::from)
            })
            .only_for_programs(),
            C::optional_text("unmeasured", "unmeasured", |row| {
                row.usage().profile.why_missing.map(Cow::from)
            })
            .only_for_programs(),
        ];
        if self.has_counters() {
            for headline in HEADLINES {
                let column = C::nested(headline.name, headline.heading, move |row| {
                    row.usage().profile.cell(headline.name)
                });
                columns.push(column.only_for_people());
            }
        }
        columns
    }
}

type C = Column<KernelRow>;

/// Lists the columns that say why a kernel is slow.
fn diagnosis_columns() -> impl Iterator<Item = C> {
    let columns = [
        C::optional_text("limiting_unit", "limiting unit", |row| {
            row.usage().profile.limiting_unit().map(Cow::from)
        }),
        C::nested("faults", "faults", |row| {
            Some(row.usage().profile.all_faults())
        }),
        C::nested("stalls", "stalls", |row| row.usage().profile.all_stalls()),
        C::nested("lines", "lines", |row| row.usage().profile.all_lines()),
        C::optional_text("unsampled", "unsampled", |row| {
            row.usage().profile.why_unsampled.map(Cow::from)
        }),
    ];
    columns.into_iter().map(C::only_for_programs)
}

fn group_whole(totals: &Totals, is_listed: fn(Kind) -> bool, part: fn(&WorkKey) -> Part) -> Groups {
    Groups::Whole(totals.work_by(|key| {
        if is_listed(key.kind) {
            Some(RowKey {
                name: key.name,
                part: part(key),
            })
        } else {
            None
        }
    }))
}

impl Table for KernelTable {
    type Row = KernelRow;

    fn columns(&self) -> Vec<Column<KernelRow>> {
        let mut columns = vec![
            C::text("name", "name", KernelRow::short_name).last_for_people(),
            C::text("raw_name", "raw name", |row| row.table.names.raw(row.name))
                .only_for_programs(),
            C::share("share_percent", "share", |row| {
                units::share(row.work.durations.total_ns(), row.table.total_ns)
            }),
            C::count("count", "count", |row| row.work.durations.count()),
            C::duration("total_ns", "total", |row| row.work.durations.total_ns()),
            C::duration("min_ns", "min", |row| row.work.durations.tally().min_ns),
            C::duration("median_ns", "median", |row| row.work.durations.median()),
            C::duration("p99_ns", "p99", |row| row.work.durations.percentile(99)),
            C::duration("max_ns", "max", |row| row.work.durations.tally().max_ns),
        ];
        if self.lists_copies() {
            columns.push(C::bytes("bytes", "bytes", |row| {
                Some(row.work.bytes).filter(|&bytes| bytes > 0)
            }));
            columns.push(C::real(
                "bytes_per_second",
                "bandwidth",
                units::bandwidth,
                |row| bandwidth(&row.work),
            ));
        }
        match self.0.by {
            By::Name | By::Line => {}
            By::Device => columns.push(C::id("device", "device", |row| Some(row.device()?.0))),
            by @ (By::Range | By::Process | By::Shape) => {
                columns.push(C::optional_text(
                    by.title(),
                    by.title(),
                    KernelRow::part_name,
                ));
            }
        }
        if !self.lists_copies() {
            columns.extend(self.usage_columns());
        }
        let shows_lines = self.0.by == By::Line;
        columns.extend(words::location_columns(shows_lines, KernelRow::stack));
        if !self.lists_copies() {
            columns.extend(diagnosis_columns());
        }
        columns
    }

    fn len(&self) -> usize {
        match &self.0.groups {
            Groups::Whole(groups) => groups.len(),
            Groups::Detailed(groups) => groups.len(),
        }
    }

    fn row(&self, index: usize) -> KernelRow {
        let (RowKey { name, part }, work) = match &self.0.groups {
            Groups::Whole(groups) => groups[index].clone(),
            Groups::Detailed(groups) => {
                let (key, work) = groups.get(index);
                (
                    RowKey {
                        name: key.name,
                        part: self.0.by.part(&self.0.view, &self.0.names, &key),
                    },
                    work,
                )
            }
        };
        KernelRow {
            name,
            work,
            part,
            table: self.0.clone(),
            index,
            usage: OnceCell::new(),
            stack: OnceCell::new(),
        }
    }

    fn why_empty(&self) -> String {
        if self.0.totals.work.is_empty() {
            describe::why_empty(&self.0.view)
        } else if self.lists_copies() {
            "there are no copies or memsets".into()
        } else {
            "there are no kernels, only copies; list those with --copies".into()
        }
    }
}

/// The work of one name, or of one part of it.
pub struct KernelRow {
    pub name: NameId,
    pub work: WorkTotals,
    part: Part,
    table: Arc<Contents>,
    index: usize,
    /// This goes through all of the row's shapes, so it is worked out only if it is asked for.
    usage: OnceCell<Usage>,
    /// So does this.
    stack: OnceCell<Option<StackId>>,
}

/// The launch shapes of a row.
pub struct RowShapes {
    /// The shapes with the most time.
    pub longest: Vec<ShapeRuns>,
    /// How many shapes the row has in all.
    pub count: usize,
}

/// The runs of a kernel with one launch shape.
pub struct ShapeRuns {
    /// The shape in words, if it is known.
    pub shape: Option<String>,
    pub count: u64,
    pub median_ns: Option<u64>,
}

impl KernelRow {
    /// Gives the name as it is shown.
    pub fn short_name(&self) -> &str {
        self.table.names.short(self.name)
    }

    /// Gives the name, and the part of its work that the row is about.
    pub fn title(&self) -> String {
        if self.part == Part::All {
            return self.short_name().to_owned();
        }
        format!(
            "{} ({})",
            self.short_name(),
            self.part_name().as_deref().unwrap_or("-")
        )
    }

    /// Names the range, device, process, shape or line that the row is about, if there is one and it is
    /// known.
    pub fn part_name(&self) -> Option<Cow<'_, str>> {
        match self.part {
            Part::All => None,
            Part::Range(range) => Some(self.table.names.short(range?).into()),
            Part::Device(id) => Some(id.to_string().into()),
            Part::Process(id) => Some(describe::process(self.table.view.facts(), id).into()),
            Part::Shape(shape) => Some(shape?.describe().into()),
            Part::Line(_) => Some(words::entry(self.stack()?.location()).into()),
        }
    }

    /// Gives the costliest stack of the location that launched the most of the row's GPU time.
    pub fn stack(&self) -> Option<&Stack> {
        let stack = self.stack.get_or_init(|| {
            let Contents { names, totals, .. } = &*self.table;
            if totals.launched.is_empty() {
                return None;
            }
            match &self.table.groups {
                Groups::Whole(_) => {
                    let details = totals.details(self.name);
                    main_stack(details.filter(|(key, _)| self.includes(key)), names)
                }
                Groups::Detailed(groups) => main_stack(groups.members(self.index), names),
            }
        });
        Some(self.table.names.stack((*stack)?))
    }

    fn device(&self) -> Option<DeviceId> {
        if let Part::Device(id) = self.part {
            Some(id)
        } else {
            None
        }
    }

    /// Says how the row's kernels use the GPU. That of a copy is empty.
    pub fn usage(&self) -> &Usage {
        self.usage.get_or_init(|| {
            let Some(counters) = &self.table.counters else {
                return Usage::default();
            };
            let is_whole_kernel = self.part == Part::All;
            match &self.table.groups {
                Groups::Whole(_) => {
                    let details = self
                        .table
                        .totals
                        .details(self.name)
                        .filter(|(key, _)| self.includes(key));
                    counters.usage(details, is_whole_kernel)
                }
                Groups::Detailed(groups) => {
                    counters.usage(groups.members(self.index), is_whole_kernel)
                }
            }
        })
    }

    /// Groups the row's kernels by their launch shape, and describes up to `max_count` of those
    /// with the most time.
    pub fn shapes(&self, max_count: usize) -> RowShapes {
        let view = &self.table.view;
        let shapes = self.table.totals.group_details([self.name], |key| {
            if key.kind == Kind::Kernel && self.includes(key) {
                Some(ShownShape::of(view, key))
            } else {
                None
            }
        });
        let longest = shapes.iter().take(max_count).map(|(key, work)| ShapeRuns {
            shape: ShownShape::of(view, &key).map(|shape| shape.describe()),
            count: work.durations.count(),
            median_ns: work.durations.median(),
        });
        RowShapes {
            longest: longest.collect(),
            count: shapes.len(),
        }
    }

    /// Whether some work of the row's name is in the row's part.
    fn includes(&self, key: &DetailKey) -> bool {
        self.table.by.part(&self.table.view, &self.table.names, key) == self.part
    }
}

/// The costliest stack of the location that launched the most GPU time of `details`.
fn main_stack(
    details: impl Iterator<Item = (DetailKey, WorkTotals)>,
    names: &Names,
) -> Option<StackId> {
    let mut by_stack = HashMap::<StackId, u64>::new();
    let mut by_location = HashMap::<LocationId, u64>::new();
    for (key, work) in details {
        let Some(stack) = key.stack else { continue };
        let location = names.stack(stack).location_id();
        for ns in [
            by_stack.entry(stack).or_default(),
            by_location.entry(location).or_default(),
        ] {
            *ns = ns.saturating_add(work.durations.total_ns());
        }
    }
    by_stack.keys().copied().max_by_key(|id| {
        let stack = names.stack(*id);
        let location_ns = by_location[&stack.location_id()];
        (location_ns, by_stack[id], Reverse(stack.entries()))
    })
}

/// Gives the bytes a second that some work moved while it ran, if it moved any.
pub fn bandwidth(work: &WorkTotals) -> Option<f64> {
    let ns = work.durations.total_ns();
    if work.bytes == 0 || ns == 0 {
        return None;
    }
    Some((work.bytes as f64 * 1e9 / ns as f64).round())
}
