//! Fills the tables that grow with a recording's events, a part of the window at a time.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use analysis::Analysis;
use analysis::tables::events::{self, EventRow};
use analysis::tables::gaps::GapRow;
use analysis::tables::steps::StepRow;
use trace::{Cause, Gap, Item, Job, NameId, Names, StackId, Visitor};
use wire::kinds::CorrelationField;
use wire::{Event, Label};

use super::row_group::{RowGroups, signed};
use super::table_file::TableFile;

/// The columns that [`EventKey`] leaves open.
pub const VARYING_IN_EVENTS: [&str; 3] = ["start_ns", "end_ns", "correlation"];

/// The columns that [`GapKey`] leaves open.
pub const VARYING_IN_GAPS: [&str; 6] = [
    "start_ns",
    "duration_ns",
    "host_ns",
    "launch_ns",
    "profiler_ns",
    "unknown_ns",
];

pub const VARYING_IN_STEPS: [&str; 1] = ["start_ns"];

/// An event without its times and its id.
#[derive(PartialEq, Eq, Hash)]
struct EventKey {
    /// The fields in pairs, since they are hashed and compared for each event.
    words: Words<5>,
    label: Option<Arc<Label>>,
}

impl EventKey {
    #[inline(always)]
    fn of(item: &Item) -> Self {
        let Event {
            start: _,
            end: _,
            value,
            op,
            lane,
            correlation,
            overrides,
            stack,
            device,
            kind,
        } = item.event;
        let correlation = match kind.info().correlation {
            CorrelationField::Call | CorrelationField::CallIfAny | CorrelationField::Range => 0,
            CorrelationField::Unused => correlation,
        };
        let place = u32::from(device.0) << 8 | u32::from(kind.code());
        EventKey {
            words: Words([
                pair(item.name.0, op),
                pair(stack.0, lane),
                pair(item.process.0, correlation),
                pair(overrides, place),
                value as u64,
            ]),
            label: item.label.clone(),
        }
    }
}

/// A gap without its times.
type GapKey = Words<2>;

#[inline(always)]
fn key_of_gap(gap: &Gap) -> GapKey {
    let word = |name: Option<NameId>| name.map_or(0, |name| name.0 + 1);
    let place = u32::from(gap.device.0) << 8 | gap.causes.largest() as u32;
    Words([
        pair(word(gap.before), word(gap.after)),
        pair(StackId::to_word(gap.stack), place),
    ])
}

#[inline(always)]
fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Numbers that are hashed and compared one by one. A plain array would be taken as bytes, by a
/// function that is slow for so few.
#[derive(Eq)]
struct Words<const COUNT: usize>([u64; COUNT]);

impl<const COUNT: usize> PartialEq for Words<COUNT> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (0..COUNT).all(|index| self.0[index] == other.0[index])
    }
}

impl<const COUNT: usize> Hash for Words<COUNT> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for word in self.0 {
            hasher.write_u64(word);
        }
    }
}

/// The files that one pass over the window fills.
pub struct StreamFiles {
    pub events: TableFile<EventRow, { VARYING_IN_EVENTS.len() }>,
    pub gaps: TableFile<GapRow, { VARYING_IN_GAPS.len() }>,
    pub steps: TableFile<StepRow, { VARYING_IN_STEPS.len() }>,
}

/// Writes one part of the window.
pub struct PartWriter<'a> {
    analysis: &'a Analysis,
    files: &'a StreamFiles,
    job: &'a Job,
    events: RowGroups<'a, EventRow, EventKey, { VARYING_IN_EVENTS.len() }>,
    gaps: RowGroups<'a, GapRow, GapKey, { VARYING_IN_GAPS.len() }>,
    steps: RowGroups<'a, StepRow, (), { VARYING_IN_STEPS.len() }>,
    names: Arc<Names>,
}

impl<'a> PartWriter<'a> {
    pub fn new(analysis: &'a Analysis, files: &'a StreamFiles, job: &'a Job) -> Self {
        PartWriter {
            analysis,
            files,
            job,
            events: RowGroups::new(&files.events),
            gaps: RowGroups::new(&files.gaps),
            steps: RowGroups::new(&files.steps),
            names: analysis.names.clone(),
        }
    }
}

impl Visitor for PartWriter<'_> {
    fn set_names(&mut self, names: Arc<Names>) {
        self.names = names;
    }

    #[inline(always)]
    fn visit_event(&mut self, item: Item) {
        if let Some(step) = StepRow::of_range(self.analysis, &item) {
            self.steps.push(&step);
        }
        let event = &item.event;
        let numbers = [
            signed(event.start),
            signed(event.end),
            events::call_id(event).map(i64::from),
        ];
        self.events.push_alike(EventKey::of(&item), numbers, || {
            EventRow::new(self.analysis.view.clone(), self.names.clone(), item)
        });
    }

    #[inline(always)]
    fn visit_gap(&mut self, gap: &Gap) {
        // Only the totals know the gaps in what a slow link left out.
        if self.analysis.totals.lacks_work {
            return;
        }
        let numbers = [
            gap.span.start,
            gap.span.duration(),
            gap.causes[Cause::Host],
            gap.causes[Cause::Launch],
            gap.causes[Cause::Profiler],
            gap.causes[Cause::Unknown],
        ];
        let make_row = || GapRow::single(self.names.clone(), gap);
        self.gaps
            .push_alike(key_of_gap(gap), numbers.map(signed), make_row);
    }

    fn finish(self) {
        self.events.finish();
        self.gaps.finish();
        self.steps.finish();
        // Closing the file gives the reason.
        if self.files.events.has_failed() || self.files.gaps.has_failed() {
            self.job.cancel();
        }
    }
}
