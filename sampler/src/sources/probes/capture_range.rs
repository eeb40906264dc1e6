//! `--capture-range`: keeps what a process does inside its ranges, and marks the rest of its time
//! as not recorded.
//!
//! A probe suspends tracing only when no range has been open for seconds, so the exact edges are
//! cut here. Records come out of order, so each waits until a checkpoint says that the ranges
//! around it are known. Everything here is in the probe's own numbering and clock.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;
use wire::kinds::{CorrelationField, LaneField};
use wire::measure::Span;
use wire::probe::KeptTime;
use wire::record::Name;
use wire::{Batch, DefinitionId, Event, Kind};

/// How much memory the waiting events may take. Beyond this, the oldest are judged by what is known
/// so far.
const MAX_HELD_BYTES: usize = 32 << 20;
const MAX_WINDOWS: usize = 1 << 14;
const MAX_LAUNCHES: usize = 1 << 17;

/// The id under which the span between `cudaProfilerStart` and `cudaProfilerStop` is an open range.
const PROFILER_RANGE_ID: u32 = 0;

/// What marks the time that is to be recorded.
#[derive(Clone)]
pub enum CaptureRange {
    /// Calls of `cudaProfilerStart` and `cudaProfilerStop`.
    ProfilerApi,
    /// The NVTX ranges whose names match.
    Nvtx(WildMatch),
}

impl CaptureRange {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text == "cudaProfilerApi" {
            return Ok(CaptureRange::ProfilerApi);
        }
        match text.strip_prefix("nvtx:") {
            Some(name) if !name.is_empty() => Ok(CaptureRange::Nvtx(WildMatch::new(name))),
            _ => Err(
                "write cudaProfilerApi, or nvtx:NAME with the name of a range, in which * is \
                      any text"
                    .to_owned(),
            ),
        }
    }

    /// What probes are told of this. With a pattern that is too long to send, they trace throughout.
    pub fn kept_time(&self) -> KeptTime {
        match self {
            CaptureRange::ProfilerApi => KeptTime::ProfilerRanges,
            CaptureRange::Nvtx(name) if name.pattern().len() > KeptTime::MAX_PATTERN_BYTES => {
                KeptTime::All
            }
            CaptureRange::Nvtx(name) => KeptTime::NvtxRanges(name.pattern()),
        }
    }

    /// The warning for a recording in which no kernel ran within a range.
    pub fn explain_no_kernels(&self) -> String {
        let range = match self {
            CaptureRange::ProfilerApi => "a cudaProfilerStart".to_owned(),
            CaptureRange::Nvtx(name) => format!("an NVTX range named {name}"),
        };
        format!(
            "there are no kernels because none ran within {range}. Check that the program has one, \
             or leave out --capture-range"
        )
    }
}

/// The events that the filter has let through, and the spans that it has left out.
#[derive(Default)]
pub struct Filtered {
    pub batches: Vec<Batch>,
    pub unrecorded: Vec<Span>,
}

/// A call that starts or stops the profiler.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProfilerCall {
    time_ns: u64,
    is_start: bool,
}

/// The correlation ids of the newest calls that were kept, in bounded memory.
#[derive(Default)]
struct KeptCalls {
    older: FxHashSet<u32>,
    newer: FxHashSet<u32>,
}

impl KeptCalls {
    fn insert(&mut self, correlation: u32) {
        if self.newer.len() >= MAX_LAUNCHES {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(correlation);
    }

    /// Whether one of the calls put this event on a stream.
    fn have_launched(&self, event: &Event) -> bool {
        let info = event.kind.info();
        let has_launch =
            info.lane == LaneField::Stream && info.correlation == CorrelationField::Call;
        has_launch
            && (self.older.contains(&event.correlation) || self.newer.contains(&event.correlation))
    }
}

/// Applies a [`CaptureRange`] to one process's events.
pub struct CaptureFilter {
    range: CaptureRange,
    /// For the name of each call that switches the profiler, whether the call starts it.
    profiler_names: FxHashMap<DefinitionId, bool>,
    /// The calls of those names that no checkpoint has reached yet.
    profiler_calls: Vec<ProfilerCall>,
    /// The start of each range that has not ended, by the range's id.
    open: FxHashMap<u32, u64>,
    closed: Vec<Span>,
    /// The calls inside ranges, whose work is kept even if it runs after the range.
    kept_calls: KeptCalls,
    /// The events that no checkpoint has reached yet.
    held: VecDeque<Batch>,
    held_bytes: usize,
    /// The time up to which all has been decided.
    settled_ns: u64,
}

impl CaptureFilter {
    pub fn new(range: CaptureRange) -> Self {
        CaptureFilter {
            range,
            profiler_names: FxHashMap::default(),
            profiler_calls: Vec::new(),
            open: FxHashMap::default(),
            closed: Vec::new(),
            kept_calls: KeptCalls::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            settled_ns: 0,
        }
    }

    pub fn define(&mut self, name: &Name<String>) {
        if let Some(is_start) = wire::probe::switches_capture(&name.text) {
            if self.profiler_names.len() >= MAX_WINDOWS {
                self.profiler_names.clear();
            }
            self.profiler_names.insert(name.id, is_start);
        }
    }

    /// Takes a `cudaProfilerStart` that has no event.
    pub fn start_profiler(&mut self, time_ns: u64) {
        if matches!(self.range, CaptureRange::ProfilerApi)
            && self.profiler_calls.len() < MAX_WINDOWS
        {
            self.profiler_calls.push(ProfilerCall {
                time_ns,
                is_start: true,
            });
        }
    }

    /// Holds a batch until it can be judged. If too much is held, returns the verdict on the older
    /// half.
    pub fn take(&mut self, batch: Batch) -> Filtered {
        for event in &batch.events {
            self.find_range_bounds(event, &batch);
        }
        self.held_bytes += batch.bytes();
        self.held.push_back(batch);
        if self.held_bytes < MAX_HELD_BYTES {
            return Filtered::default();
        }

        let older_half = self
            .held
            .iter()
            .take(self.held.len().div_ceil(2))
            .flat_map(|batch| &batch.events);
        let complete_ns = older_half.map(Event::due_ns).max().unwrap_or(0);
        self.settle(complete_ns)
    }

    /// Remembers the event if it begins or ends a capture range.
    fn find_range_bounds(&mut self, event: &Event, batch: &Batch) {
        match &self.range {
            CaptureRange::ProfilerApi => {
                if event.kind == Kind::Call
                    && let Some(&is_start) = self.profiler_names.get(&event.definition())
                {
                    self.profiler_calls.push(ProfilerCall {
                        time_ns: event.end,
                        is_start,
                    });
                }
            }
            CaptureRange::Nvtx(name) => {
                let is_range = event.kind.info().correlation == CorrelationField::Range;
                if !is_range
                    || !batch
                        .label(event)
                        .is_some_and(|label| name.matches(&label.text))
                {
                    return;
                }
                if event.kind != Kind::OpenRange {
                    self.open.remove(&event.correlation);
                    self.closed.push(Span::new(event.start, event.end));
                } else if self.open.len() < MAX_WINDOWS {
                    self.open.insert(event.correlation, event.start);
                }
            }
        }
    }

    /// Judges the events up to `complete_ns`, given that all of those have come.
    pub fn settle(&mut self, complete_ns: u64) -> Filtered {
        let windows = self.windows(complete_ns);
        for event in self.held.iter().flat_map(|batch| &batch.events) {
            if event.kind == Kind::Call
                && event.due_ns() <= complete_ns
                && touches_any(event, &windows)
            {
                self.kept_calls.insert(event.correlation);
            }
        }

        let mut filtered = Filtered::default();
        for batch in &mut self.held {
            let due = batch
                .events
                .extract_if(.., |event| event.due_ns() <= complete_ns);
            let kept: Vec<Event> = due
                .filter(|event| {
                    touches_any(event, &windows) || self.kept_calls.have_launched(event)
                })
                .collect();
            if !kept.is_empty() {
                filtered.batches.push(batch.with_events(kept));
            }
        }
        self.held.retain(|batch| !batch.events.is_empty());
        self.held_bytes = self.held.iter().map(Batch::bytes).sum();

        Span::new(self.settled_ns, complete_ns).split(&windows, |span, is_inside| {
            if !is_inside {
                filtered.unrecorded.push(span);
            }
        });
        self.settled_ns = self.settled_ns.max(complete_ns);
        filtered
    }

    /// The union of the recent ranges, in which one that has not ended lasts for ever.
    fn windows(&mut self, complete_ns: u64) -> Vec<Span> {
        self.profiler_calls.sort_unstable();
        for call in self
            .profiler_calls
            .extract_if(.., |call| call.time_ns <= complete_ns)
        {
            if call.is_start {
                self.open.entry(PROFILER_RANGE_ID).or_insert(call.time_ns);
            } else if let Some(start_ns) = self.open.remove(&PROFILER_RANGE_ID) {
                self.closed.push(Span::new(start_ns, call.time_ns));
            }
        }

        self.closed = Span::union(std::mem::take(&mut self.closed));
        let settled = self
            .closed
            .partition_point(|window| window.end < self.settled_ns);
        self.closed.drain(..settled.saturating_sub(MAX_WINDOWS));

        let mut windows = self.closed.clone();
        windows.extend(
            self.open
                .values()
                .map(|&start_ns| Span::new(start_ns, u64::MAX)),
        );
        Span::union(windows)
    }
}

/// Whether an event overlaps or touches one of the windows, which are sorted and apart.
fn touches_any(event: &Event, windows: &[Span]) -> bool {
    let next = windows.partition_point(|window| window.end < event.start);
    windows
        .get(next)
        .is_some_and(|window| window.start <= event.end)
}
