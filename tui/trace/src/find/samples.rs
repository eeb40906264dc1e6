//! Reads samples one by one.

use wire::measure::Span;
use wire::metrics::Role;
use wire::{Event, MetricId, ProcessId};

use crate::ids::ThreadKey;
use crate::reader::Reader;
use crate::tracks::sensors::Sample;

/// The samples around a span are looked for this far on either side of it.
const SAMPLE_REACH_NS: u64 = 300_000_000;

/// How long a thread waited for a CPU between two samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuWait {
    pub waited_ns: u64,
    /// The time from the one sample to the other.
    pub span: Span,
}

/// The samples of all processes in `window`, in order. They are read a tile at a time.
pub(crate) fn all(reader: Reader<'_>, window: Span) -> impl Iterator<Item = Sample> {
    let tiles = reader.state.plan().tiles_in(window);
    tiles
        .iter()
        .flat_map(move |tile| reader.samples(tile.clip(window), |_| true))
}

/// How long a thread waited for a CPU between the two samples around `span`.
pub(crate) fn cpu_wait(reader: Reader<'_>, thread: ThreadKey, span: Span) -> Option<CpuWait> {
    let metric = reader.state.facts.metric(Role::CpuWait, None)?.id;
    let earlier = Span::new(span.start.saturating_sub(SAMPLE_REACH_NS), span.start + 1);
    let later = Span::new(span.end, span.end + SAMPLE_REACH_NS);
    let before = of_thread(reader, thread, metric, earlier).last()?;
    let after = of_thread(reader, thread, metric, later).next()?;
    Some(CpuWait {
        waited_ns: after.value.saturating_sub(before.value).max(0) as u64,
        span: Span::new(before.start, after.start),
    })
}

/// The samples in `window` in which `metric` has a reading for a thread.
fn of_thread(
    reader: Reader<'_>,
    key: ThreadKey,
    metric: MetricId,
    window: Span,
) -> impl Iterator<Item = Event> {
    let of_process = all(reader, window).filter(move |sample| sample.process == key.process);
    of_process.map(|sample| sample.event).filter(move |event| {
        event.metric() == metric && event.thread() == key.thread && event.value != Event::NO_READING
    })
}

/// The samples of hardware counters that start in `window`, a block's worth at a time.
pub(crate) fn of_counters(reader: Reader<'_>, window: Span) -> impl Iterator<Item = Vec<Event>> {
    let entries = reader
        .state
        .blocks
        .within(window)
        .filter(|entry| entry.summary.process == ProcessId::NODE);
    let batches = entries.map(move |entry| {
        let mut samples = reader.chunk(entry).tracks.counters.samples.clone();
        samples.retain(|sample| window.contains(sample.start));
        samples
    });
    batches.filter(|samples| !samples.is_empty())
}
