//! Every sample of every sensor, in order of time.

use std::borrow::Cow;
use std::hash::Hash;

use trace::{Facts, Span, View};
use wire::codes::Scope;
use wire::record::Metric;
use wire::{Event, ProcessId, ThreadId};

use crate::table::Column;

/// What the report says if there are no samples.
pub const NO_SAMPLES: &str = "no sensor was sampled in this time";

/// One sample.
pub struct SampleRow<'a> {
    facts: &'a Facts,
    /// The description of the sample's metric, unless that was lost.
    metric: Option<&'a Metric<String>>,
    process: ProcessId,
    sample: Event,
}

/// Lists the columns of the table.
pub fn columns<'a>() -> Vec<Column<SampleRow<'a>>> {
    vec![
        Column::time("time_ns", "time", SampleRow::time_ns),
        Column::optional_text("name", "name", |row: &SampleRow| Some(row.name())),
        Column::real(
            "value",
            "value",
            |value| value.to_string(),
            |row: &SampleRow| row.value(),
        ),
        Column::optional_text("unit", "unit", |row: &SampleRow| {
            Some(row.metric?.unit.as_str().into())
        }),
        Column::id("pid", "pid", |row: &SampleRow| row.pid()),
        Column::id("thread", "thread", |row: &SampleRow| Some(row.thread()?.0)),
    ]
}

/// Hands each sample that was taken in `window` to `each`, until that fails.
pub fn for_each_row<'a, E>(
    view: &'a View,
    window: Span,
    mut each: impl FnMut(&SampleRow<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let facts = view.facts();
    view.for_each_sample(window, |process, &sample| {
        each(&SampleRow {
            facts,
            metric: facts.metrics.get(&sample.metric()),
            process,
            sample,
        })
    })
}

impl SampleRow<'_> {
    pub fn time_ns(&self) -> u64 {
        self.sample.start
    }

    /// A key that rows share if they differ only in their time.
    pub fn without_time(&self) -> impl Hash + Eq + use<> {
        let sample = &self.sample;
        (self.process, sample.op, sample.lane, sample.value)
    }

    fn name(&self) -> Cow<'_, str> {
        match self.metric {
            Some(metric) => metric.name.as_str().into(),
            None => format!("metric #{}", self.sample.metric()).into(),
        }
    }

    fn value(&self) -> Option<f64> {
        // Without its description, a sample's scale is not known.
        self.metric.and(self.facts.reading(&self.sample))
    }

    fn has_scope(&self, scope: Scope) -> bool {
        self.metric.is_some_and(|metric| metric.scope == scope)
    }

    fn pid(&self) -> Option<u32> {
        if self.has_scope(Scope::PER_PID) {
            Some(self.sample.lane)
        } else {
            self.facts.pid(self.process)
        }
    }

    fn thread(&self) -> Option<ThreadId> {
        if self.has_scope(Scope::PER_THREAD) {
            Some(self.sample.thread())
        } else {
            None
        }
    }
}
