//! GPU work, grouped by name and by one thing more.

use serde::{Deserialize, Serialize};
use trace::{DetailGroups, DetailKey, NameId, Names, Total, Totals, View, WorkKey, WorkTotals};
use wire::Kind;
use wire::record::Shape;

use crate::describe;
use crate::output::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    #[default]
    Name,
    /// The innermost NVTX range that it was launched in
    Range,
    Device,
    Process,
    /// Grid, block, registers and shared memory
    Shape,
}

/// What a row is about, beside its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    All,
    Range(Option<NameId>),
    Device(wire::DeviceId),
    Process(wire::ProcessId),
    Shape(Option<ShownShape>),
}

/// The fields of a launch shape that are shown, and so tell rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShownShape {
    grid: [u32; 3],
    block: [u32; 3],
    registers: u32,
    static_shared_bytes: u32,
    dynamic_shared_bytes: u32,
}

impl ShownShape {
    /// `None` for work that is no kernel, and if the shape is not known.
    pub fn of(view: &View, key: &DetailKey) -> Option<Self> {
        let shape = view.shape(key.op).filter(|_| key.kind == Kind::Kernel)?;
        let Shape { grid, block, registers, static_shared_bytes, dynamic_shared_bytes, .. } = shape;
        Some(ShownShape { grid, block, registers, static_shared_bytes, dynamic_shared_bytes })
    }
}

/// The work of one name and part.
pub struct Row {
    pub name: NameId,
    pub part: Part,
    pub work: WorkTotals,
}

/// The rows of a table, most time first. There can be a million by shape or by range, so each is made when needed.
pub struct Rows {
    by: By,
    view: View,
    groups: Groups,
    /// The GPU time of all rows together.
    pub total_ns: u64,
    /// The runs of all rows together.
    pub count: u64,
}

enum Groups {
    Whole(Vec<((NameId, Part), WorkTotals)>),
    Detailed(DetailGroups),
}

impl By {
    pub const fn title(self) -> &'static str {
        match self {
            By::Name => "name",
            By::Range => "range",
            By::Device => "device",
            By::Process => "process",
            By::Shape => "shape",
        }
    }

    pub fn part(self, view: &View, key: &DetailKey) -> Part {
        match self {
            By::Name => Part::All,
            By::Range => Part::Range(key.range),
            By::Device => Part::Device(key.device),
            By::Process => Part::Process(key.process),
            By::Shape => Part::Shape(ShownShape::of(view, key)),
        }
    }

    /// The `wanted` kinds of work.
    pub fn rows(self, view: &View, totals: &Totals, wanted: impl Fn(Kind) -> bool) -> Rows {
        let whole = |part: fn(&WorkKey) -> Part| {
            Groups::Whole(totals.work_by(|key| Some((key.name, part(key))).filter(|_| wanted(key.kind))))
        };
        let groups = match self {
            By::Name => whole(|_| Part::All),
            By::Device => whole(|key| Part::Device(key.device)),
            By::Process => whole(|key| Part::Process(key.process)),
            By::Range | By::Shape => {
                let names = totals.work_names(|key| wanted(key.kind));
                Groups::Detailed(totals.group_details(names, |key| Some(self.part(view, key))))
            }
        };
        let durations = totals.work.iter().filter(|(key, _)| wanted(key.kind)).map(|(_, work)| &work.durations);
        Rows {
            by: self,
            view: view.clone(),
            groups,
            total_ns: durations.clone().map(|durations| durations.total_ns()).total(),
            count: durations.map(|durations| durations.count()).total(),
        }
    }
}

impl Rows {
    pub fn len(&self) -> usize {
        match &self.groups {
            Groups::Whole(groups) => groups.len(),
            Groups::Detailed(groups) => groups.len(),
        }
    }

    pub fn get(&self, index: usize) -> Row {
        match &self.groups {
            Groups::Whole(groups) => {
                let ((name, part), work) = groups[index].clone();
                Row { name, part, work }
            }
            Groups::Detailed(groups) => {
                let (key, work) = groups.get(index);
                Row { name: key.name, part: self.by.part(&self.view, &key), work }
            }
        }
    }

    /// A row's work by shape and range. `totals` are those that the rows were made from.
    pub fn details<'a>(
        &'a self,
        totals: &'a Totals,
        index: usize,
    ) -> Box<dyn Iterator<Item = (DetailKey, WorkTotals)> + 'a> {
        match &self.groups {
            Groups::Whole(groups) => {
                let (name, part) = groups[index].0;
                Box::new(totals.details(name).filter(move |(key, _)| self.by.part(&self.view, key) == part))
            }
            Groups::Detailed(groups) => Box::new(groups.members(index)),
        }
    }
}

impl Part {
    pub fn value<'a>(self, view: &View, names: &'a Names) -> Value<'a> {
        match self {
            Part::Range(Some(range)) => Value::text(names.short(range)),
            Part::Device(id) => Value::id(id.0),
            Part::Process(id) => Value::text(describe::process(view.facts(), id)),
            Part::Shape(Some(ShownShape { grid, block, registers, static_shared_bytes, dynamic_shared_bytes })) => {
                let shape =
                    Shape { grid, block, registers, static_shared_bytes, dynamic_shared_bytes, ..Shape::default() };
                Value::text(describe::shape(&shape))
            }
            Part::All | Part::Range(None) | Part::Shape(None) => Value::Missing,
        }
    }
}

/// In bytes a second while it ran.
pub fn bandwidth(work: &WorkTotals) -> Option<f64> {
    (work.bytes > 0 && work.durations.total_ns() > 0)
        .then(|| (work.bytes as f64 * 1e9 / work.durations.total_ns() as f64).round())
}
