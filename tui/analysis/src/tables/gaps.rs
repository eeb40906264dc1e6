//! The gaps in the work of all GPUs: the longest, or those that repeat between the same two names.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use trace::{
    ByCause, Cause, Gap, GapSides, NameId, Names, Span, Stack, StackId, Tally, Total, Totals, View,
};
use wire::DeviceId;

use crate::code::words;
use crate::describe;
use crate::table::{Column, Table};

/// One gap, or all gaps on a GPU between the same two names.
#[derive(Clone)]
pub struct GapRow {
    names: Arc<Names>,
    pub device: DeviceId,
    /// The gap, or the longest of those that repeat.
    pub span: Span,
    /// The lengths of the gaps that repeat. It is `None` for a single gap.
    pub repeats: Option<Tally>,
    pub causes: ByCause,
    /// The work that ran before the gap.
    pub before: Option<NameId>,
    /// The work that ran after the gap, and so ended it.
    pub after: Option<NameId>,
    stack: Option<StackId>,
}

impl GapRow {
    /// Makes the row of one gap.
    pub fn single(names: Arc<Names>, gap: &Gap) -> Self {
        GapRow {
            names,
            device: gap.device,
            span: gap.span,
            repeats: None,
            causes: gap.causes,
            before: gap.before,
            after: gap.after,
            stack: gap.stack,
        }
    }

    /// The stack that is most to blame for the gap, or for the longest of those that repeat.
    pub fn stack(&self) -> Option<&Stack> {
        Some(self.names.stack(self.stack?))
    }

    fn short_name(&self, name: Option<NameId>) -> Option<Cow<'_, str>> {
        Some(self.names.short(name?).into())
    }
}

/// Where the totals keep the figures of a row.
#[derive(Clone, Copy)]
enum Entry {
    /// A gap, by its position among the longest of its device.
    Single(DeviceId, usize),
    Repeating(DeviceId, GapSides),
}

/// A table of gaps, with the most time first.
pub struct GapTable {
    view: View,
    names: Arc<Names>,
    totals: Arc<Totals>,
    entries: Vec<Entry>,
    is_repeating: bool,
}

impl GapTable {
    /// Lists the longest gaps, as many as `totals` have kept.
    pub fn longest(view: &View, totals: &Arc<Totals>) -> Self {
        let mut gaps = Vec::new();
        for device in totals.devices.values() {
            gaps.extend(device.longest.iter().enumerate());
        }
        gaps.sort_by_key(|(_, gap)| (Reverse(gap.span.duration()), gap.span.start));
        let entries = gaps
            .into_iter()
            .map(|(position, gap)| Entry::Single(gap.device, position))
            .collect();
        GapTable {
            view: view.clone(),
            names: view.names(),
            totals: totals.clone(),
            entries,
            is_repeating: false,
        }
    }

    /// Sums up the gaps that recur on a GPU between the same two names.
    pub fn repeating(view: &View, totals: &Arc<Totals>) -> Self {
        let mut pairs = Vec::new();
        for (&id, device) in &totals.devices {
            for (&sides, pair) in device
                .pairs
                .iter()
                .filter(|(_, pair)| pair.durations.count > 1)
            {
                pairs.push((Entry::Repeating(id, sides), pair));
            }
        }
        pairs.sort_by_key(|(_, pair)| (Reverse(pair.durations.total_ns), pair.longest));
        let entries = pairs.into_iter().map(|(entry, _)| entry).collect();
        GapTable {
            view: view.clone(),
            names: view.names(),
            totals: totals.clone(),
            entries,
            is_repeating: true,
        }
    }

    /// Counts all gaps of the window, whether the table lists them or not.
    pub fn gap_count(&self) -> u64 {
        self.totals
            .devices
            .values()
            .map(|device| device.gap_count)
            .total()
    }

    /// Adds up the idle time of all GPUs by its cause.
    pub fn idle_time(&self) -> ByCause {
        let mut causes = ByCause::default();
        for device in self.totals.devices.values() {
            causes.merge(&device.idle.causes);
        }
        causes
    }
}

/// Gives the name of the field that holds the idle time with this cause.
const fn cause_field(cause: Cause) -> &'static str {
    match cause {
        Cause::Host => "host_ns",
        Cause::Launch => "launch_ns",
        Cause::Profiler => "profiler_ns",
        Cause::Unknown => "unknown_ns",
    }
}

/// Lists the columns of a table of single gaps, or of those that repeat.
pub fn columns(view: &View, is_repeating: bool) -> Vec<Column<GapRow>> {
    type C = Column<GapRow>;
    let mut columns = vec![C::id("device", "GPU", |row| Some(row.device.0))];
    if is_repeating {
        columns.extend([
            C::count("count", "count", |row| Some(row.repeats?.count)),
            C::duration("total_ns", "total", |row| Some(row.repeats?.total_ns)),
            C::duration("mean_ns", "mean", |row| row.repeats?.mean_ns()),
            C::duration("max_ns", "max", |row| Some(row.repeats?.max_ns)),
            C::time("start_ns", "longest at", |row| row.span.start),
        ]);
    } else {
        columns.push(C::time("start_ns", "start", |row| row.span.start));
        columns.push(C::duration("duration_ns", "duration", |row| {
            row.span.duration()
        }));
    }
    columns.push(C::text("cause", "cause", |row| row.causes.largest().name()));
    for cause in Cause::ALL {
        columns.push(
            C::duration(cause_field(cause), cause.name(), move |row| {
                row.causes[cause]
            })
            .only_for_programs(),
        );
    }
    columns.push(C::optional_text("before", "before", |row| {
        row.short_name(row.before)
    }));
    columns.push(C::optional_text("after", "after", |row| {
        row.short_name(row.after)
    }));
    columns.extend(words::location_columns(view.has_stacks(), GapRow::stack));
    columns
}

impl Table for GapTable {
    type Row = GapRow;

    fn columns(&self) -> Vec<Column<GapRow>> {
        columns(&self.view, self.is_repeating)
    }

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn row(&self, index: usize) -> GapRow {
        let names = self.names.clone();
        match self.entries[index] {
            Entry::Single(device, position) => {
                GapRow::single(names, &self.totals.devices[&device].longest[position])
            }
            Entry::Repeating(device, sides) => {
                let pair = &self.totals.devices[&device].pairs[&sides];
                GapRow {
                    names,
                    device,
                    span: pair.longest,
                    repeats: Some(pair.durations),
                    causes: pair.causes,
                    before: Some(sides.before),
                    after: Some(sides.after),
                    stack: pair.stack,
                }
            }
        }
    }

    fn why_empty(&self) -> String {
        if self.totals.work.is_empty() {
            describe::why_empty(&self.view)
        } else {
            "no such gaps".into()
        }
    }
}
