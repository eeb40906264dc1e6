//! Lists the GPU work of a span with what its threads were doing, for comparing processes.

use std::collections::BTreeMap;

use wire::measure::Span;
use wire::{DeviceId, Kind, ProcessId, StreamId};

use crate::ids::{NameId, StackId, ThreadKey};
use crate::item::{Launch, Work};
use crate::reader::Reader;
use crate::slice::Slice;
use crate::store::state::State;
use crate::tracks::host_samples::SampleRun;

/// A kernel, copy, memset or graph.
#[derive(Clone, Copy, Debug)]
pub struct WorkEvent {
    pub process: ProcessId,
    pub device: DeviceId,
    pub stream: StreamId,
    pub kind: Kind,
    pub op: u32,
    pub value: i64,
    pub name: NameId,
    pub span: Span,
    pub launch: Option<Launch>,
    pub stack: Option<StackId>,
    /// Whether it is a collective kernel.
    pub communicates: bool,
}

impl WorkEvent {
    #[inline]
    fn of(work: &Work) -> Self {
        WorkEvent {
            process: work.process,
            device: work.device,
            stream: work.stream,
            kind: work.kind,
            op: work.op,
            value: work.value,
            name: work.name,
            span: work.span,
            launch: work.launch(),
            stack: work.stack(),
            communicates: work.communicates(),
        }
    }
}

/// Samples of one thread that followed each other and were all alike.
#[derive(Clone, Copy, Debug)]
pub struct SamplesAlike(SampleRun);

impl SamplesAlike {
    pub fn span(&self) -> Span {
        self.0.span
    }

    pub fn stack(&self) -> Option<StackId> {
        self.0.stack
    }

    /// How many of the samples were taken in `window`.
    pub fn count_in(&self, window: Span) -> u64 {
        self.0.taken_in(window).map_or(0, |taken| taken.count)
    }
}

/// The samples of each thread, in order.
pub type SamplesByThread = BTreeMap<ThreadKey, Vec<SamplesAlike>>;

/// Gives all work that has a moment in `window` once, and returns the window's host samples.
pub(crate) fn for_each(
    reader: Reader<'_>,
    window: Span,
    mut each: impl FnMut(&WorkEvent),
) -> SamplesByThread {
    let mut samples = SamplesByThread::new();
    for tile in reader.state.plan().tiles_in(window) {
        let slice = Slice::load(reader, tile.clip(window));
        // What began before a later slice was given with an earlier one.
        let is_first = slice.span.start == window.start;
        let is_new = |span: Span| is_first || span.start >= slice.span.start;
        for work in slice.tracks.work.all() {
            if work.span.falls_in(slice.span) && is_new(work.span) {
                each(&WorkEvent::of(work));
            }
        }
        for (&thread, runs) in &slice.tracks.host_samples.threads {
            let runs = runs.iter().filter(|run| is_new(run.span));
            let own = samples.entry(thread).or_default();
            own.extend(runs.copied().map(SamplesAlike));
        }
    }
    samples
}

/// About how many events of any kind lie in `window`, by the summaries of the blocks.
pub(crate) fn estimate_events(state: &State, window: Span) -> u64 {
    let in_blocks = state.blocks.within(window).map(|entry| {
        let span = entry.dense_span();
        let share = span.clip(window).duration() as f64 / span.duration() as f64;
        f64::from(entry.summary.events) * share
    });
    in_blocks.sum::<f64>() as u64
}

/// How much GPU work each process has in the blocks that touch `window`.
pub(crate) fn by_process(state: &State, window: Span) -> BTreeMap<ProcessId, u64> {
    let mut counts = BTreeMap::new();
    for entry in state.blocks.within(window) {
        if entry.gpu_span().is_some_and(|span| span.falls_in(window)) {
            *counts.entry(entry.summary.process).or_default() +=
                u64::from(entry.summary.gpu_events);
        }
    }
    counts
}
