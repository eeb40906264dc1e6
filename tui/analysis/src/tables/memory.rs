//! Who holds GPU memory: a table of the program's lines, and one of the layers.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use trace::{MemoryKey, Stack, StackEntry, View};
use wire::memory::{Heap, Owner};

use crate::code::words;
use crate::memory::{Holding, Layer, Statement, signed_bytes};
use crate::table::{Column, Table};

/// What the lines are sorted by, with the most first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryOrder {
    #[default]
    Peak,
    Live,
    Growth,
}

/// The figures of a line, of an owner that is no line, or of a layer.
#[derive(Clone)]
pub struct MemoryRow {
    pub key: MemoryKey,
    pid: Option<u32>,
    pub stack: Option<Arc<Stack>>,
    pub heap: Option<Heap>,
    /// What programs call the holder or the layer.
    holder: &'static str,
    /// What people call it.
    pub label: String,
    pub live_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub growth_bytes: Option<i64>,
    allocations: Option<u64>,
}

impl MemoryRow {
    fn of_holding(statement: &Statement<'_>, holding: Holding) -> Self {
        let owner = holding.identity.owner;
        MemoryRow {
            key: statement.key,
            pid: statement.view.facts().pid(statement.key.process),
            heap: Some(holding.identity.heap),
            holder: if holding.stack.is_some() {
                "line"
            } else {
                owner.name()
            },
            label: holding.label(),
            live_bytes: Some(holding.live_bytes),
            peak_bytes: Some(holding.peak_bytes),
            growth_bytes: holding.growth_bytes,
            allocations: Some(holding.allocations)
                .filter(|_| [Owner::STACK, Owner::SMALL].contains(&owner)),
            stack: holding.stack,
        }
    }

    fn of_layer(statement: &Statement<'_>, layer: Layer) -> Self {
        let mut label = "· ".repeat(layer.depth()) + layer.name();
        if layer == Layer::Unexplained {
            label += &format!(": {}", statement.unexplained_label());
        }
        MemoryRow {
            key: statement.key,
            pid: statement.view.facts().pid(statement.key.process),
            stack: None,
            heap: None,
            holder: layer.name(),
            label,
            live_bytes: statement.layer_at(layer, statement.now),
            peak_bytes: statement.layer_peak(layer),
            growth_bytes: statement.layer_growth(layer),
            allocations: statement.layer_allocations(layer),
        }
    }

    /// The row by which the lines add up to what the process holds.
    fn of_unexplained(statement: &Statement<'_>) -> Option<Self> {
        let row = MemoryRow {
            label: format!("(unexplained: {})", statement.unexplained_label()),
            peak_bytes: statement.layer_at(Layer::Unexplained, statement.peak),
            ..MemoryRow::of_layer(statement, Layer::Unexplained)
        };
        (row.live_bytes.is_some() || row.peak_bytes.is_some()).then_some(row)
    }

    fn location(&self) -> Option<&StackEntry> {
        Some(self.stack.as_ref()?.location())
    }

    /// A sort key by which lines come before the rest, and the largest first.
    fn rank(&self, order: MemoryOrder) -> impl Ord + use<> {
        let live = i128::from(self.live_bytes.unwrap_or(0));
        let peak = i128::from(self.peak_bytes.unwrap_or(0));
        let figures = match order {
            MemoryOrder::Peak => [peak, live],
            MemoryOrder::Live => [live, peak],
            MemoryOrder::Growth => [self.growth_bytes.unwrap_or(0).into(), live],
        };
        (self.stack.is_none(), Reverse(figures))
    }
}

pub struct MemoryReport {
    view: View,
    pub rows: Vec<MemoryRow>,
    is_by_layer: bool,
    /// Whether the rows are of more than one process or GPU.
    has_several: bool,
}

impl MemoryReport {
    /// Lists the lines, and then the owners that are none.
    pub fn by_line(view: &View, statements: &[Statement<'_>], order: MemoryOrder) -> Self {
        let mut rows = Vec::new();
        for statement in statements {
            let holdings = statement.holdings().into_iter();
            rows.extend(holdings.map(|holding| MemoryRow::of_holding(statement, holding)));
            rows.extend(MemoryRow::of_unexplained(statement));
        }
        rows.sort_by(|a, b| {
            let by_size = a.rank(order).cmp(&b.rank(order));
            by_size.then_with(|| a.location().cmp(&b.location()))
        });
        MemoryReport {
            view: view.clone(),
            rows,
            is_by_layer: false,
            has_several: statements.len() > 1,
        }
    }

    /// Lists the layers of each process and GPU.
    pub fn by_layer(view: &View, statements: &[Statement<'_>]) -> Self {
        let mut rows = Vec::new();
        for statement in statements {
            let layers = statement.layers().into_iter();
            rows.extend(layers.map(|layer| MemoryRow::of_layer(statement, layer)));
        }
        MemoryReport {
            view: view.clone(),
            rows,
            is_by_layer: true,
            has_several: statements.len() > 1,
        }
    }

    /// Counts the rows that are lines.
    pub fn line_count(&self) -> usize {
        self.rows.partition_point(|row| row.stack.is_some())
    }

    /// Drops all but the first `count` lines. The other rows stay.
    pub fn keep_first(&mut self, count: usize) {
        let line_count = self.line_count();
        self.rows.drain(count.min(line_count)..line_count);
    }
}

/// Says why a trace tells nothing of who holds memory, in lower case and without a full stop.
pub fn why_no_memory(view: &View) -> String {
    if view.memory().next().is_some() {
        "no table of memory lies in this window".into()
    } else {
        "this trace does not say who holds memory. To see that, record with a sampler later than \
         0.1.0, with CUPTI, and without --memory off. gptui metrics has what the sensors read"
            .into()
    }
}

impl Table for MemoryReport {
    type Row = MemoryRow;

    fn columns(&self) -> Vec<Column<MemoryRow>> {
        type C = Column<MemoryRow>;
        let (heading, peak_heading) = if self.is_by_layer {
            ("layer", "most")
        } else {
            ("line", "at the peak")
        };
        let figures = [
            C::id("device", "GPU", |row| Some(row.key.device.0)).for_people_if(self.has_several),
            C::bytes("live_bytes", "live", |row| row.live_bytes),
            C::bytes("peak_bytes", peak_heading, |row| row.peak_bytes),
            C::real("growth_bytes", "growth", signed_bytes, |row| {
                Some(row.growth_bytes? as f64)
            }),
            C::count("allocations", "allocations", |row| row.allocations),
            C::id("pid", "pid", |row| row.pid).for_people_if(self.has_several),
        ];
        let label = C::text("label", heading, |row| &row.label).only_for_people();

        let mut columns = Vec::new();
        if self.is_by_layer {
            columns.push(C::text("layer", "layer", |row| row.holder).only_for_programs());
            columns.extend(figures);
            columns.push(label);
            return columns;
        }
        let location = [
            C::optional_text("file", "file", |row| {
                words::known(&row.location()?.file).map(Cow::from)
            }),
            C::id("line", "line", |row| words::line(row.location()?)),
            C::optional_text("function", "function", |row| {
                words::known(&row.location()?.function).map(Cow::from)
            }),
        ];
        columns.extend(location.map(Column::only_for_programs));
        columns.extend(figures);
        columns.extend([
            C::optional_text("heap", "heap", |row| Some(row.heap?.name().into())),
            C::text("holder", "holder", |row| row.holder).only_for_programs(),
            label,
            words::stack_column(|row: &MemoryRow| row.stack.as_deref()),
        ]);
        columns
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn row(&self, index: usize) -> MemoryRow {
        self.rows[index].clone()
    }

    fn why_empty(&self) -> String {
        why_no_memory(&self.view)
    }
}
