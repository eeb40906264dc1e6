//! Fills the tables that grow with a recording's events, a part of the window at a time.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use analysis::Analysis;
use analysis::tables::events::EventRow;
use analysis::tables::gaps::GapRow;
use analysis::tables::steps::StepRow;
use trace::{Cause, Gap, Item, Job, NameId, Names, StackId, Visitor};
use wire::kinds::CorrelationField;
use wire::{DeviceId, Event, Label, ProcessId};

use super::row_group::RowGroups;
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

/// An event without its times and its id.
#[derive(PartialEq, Eq)]
struct EventKey {
    process: ProcessId,
    event: Event,
    name: NameId,
    label: Option<Arc<Label>>,
}

impl EventKey {
    #[inline]
    fn of(item: &Item) -> Self {
        let mut event = Event {
            start: 0,
            end: 0,
            ..item.event
        };
        if matches!(
            event.kind.info().correlation,
            CorrelationField::Call | CorrelationField::CallIfAny | CorrelationField::Range
        ) {
            event.correlation = 0;
        }
        EventKey {
            process: item.process,
            event,
            name: item.name,
            label: item.label.clone(),
        }
    }
}

impl Hash for EventKey {
    /// Hashes the fields in pairs, since this is done for each event.
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let event = &self.event;
        hasher.write_u64(pair(self.name.0, event.op));
        hasher.write_u64(pair(event.stack.0, event.lane));
        hasher.write_u64(pair(self.process.0, event.correlation));
        hasher.write_i64(event.value);
        if let Some(label) = &self.label {
            label.text.hash(hasher);
        }
    }
}

/// A gap without its times.
#[derive(PartialEq, Eq, Hash)]
struct GapKey {
    device: DeviceId,
    cause: Cause,
    before: Option<NameId>,
    after: Option<NameId>,
    stack: Option<StackId>,
}

/// The files that one pass over the window fills.
pub struct StreamFiles {
    pub events: TableFile<EventRow>,
    pub gaps: TableFile<GapRow>,
    pub steps: TableFile<StepRow>,
}

/// Writes one part of the window.
pub struct PartWriter<'a> {
    analysis: &'a Analysis,
    files: &'a StreamFiles,
    job: &'a Job,
    events: RowGroups<'a, EventRow, EventKey>,
    gaps: RowGroups<'a, GapRow, GapKey>,
    steps: RowGroups<'a, StepRow, ()>,
    /// The latest event's row, and the names for the next gap's. They are used again, because
    /// threads that count references to the same table hold each other up.
    event_row: Option<EventRow>,
    spare_names: Option<Arc<Names>>,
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
            event_row: None,
            spare_names: None,
            names: analysis.names.clone(),
        }
    }
}

impl Visitor for PartWriter<'_> {
    fn set_names(&mut self, names: Arc<Names>) {
        self.event_row = None;
        self.spare_names = None;
        self.names = names;
    }

    #[inline]
    fn visit_event(&mut self, item: Item) {
        if let Some(step) = StepRow::of_range(self.analysis, &item) {
            self.steps.push(&step);
        }
        let key = EventKey::of(&item);
        let row = match &mut self.event_row {
            Some(row) => {
                row.item = item;
                row
            }
            none => {
                let view = self.analysis.view.clone();
                none.insert(EventRow::new(view, self.names.clone(), item))
            }
        };
        self.events.push_alike(key, row);
    }

    #[inline]
    fn visit_gap(&mut self, gap: &Gap) {
        // Only the totals know the gaps in what a slow link left out.
        if self.analysis.totals.lacks_work {
            return;
        }
        let key = GapKey {
            device: gap.device,
            cause: gap.causes.largest(),
            before: gap.before,
            after: gap.after,
            stack: gap.stack,
        };
        let names = self.spare_names.take();
        let row = GapRow::single(names.unwrap_or_else(|| self.names.clone()), gap);
        self.gaps.push_alike(key, &row);
        self.spare_names = Some(row.into_names());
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
