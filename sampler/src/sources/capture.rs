//! `--capture-range`: keeps what a process does inside its ranges, and marks the rest of its time as not recorded.
//!
//! The probe traces throughout, so a range can begin at any instant and CUPTI is never switched under a running
//! program. Records come out of order, so each waits until a checkpoint says that the ranges around it are known.
//! Everything here is in the probe's own numbering and clock.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;
use wire::DefinitionId;
use wire::measure::Span;
use wire::record::Name;
use wire::{Batch, Event, Kind};

/// Beyond this, the oldest events are judged by what is known so far.
const HELD_BYTES: usize = 32 << 20;
const MAX_WINDOWS: usize = 1 << 14;
const MAX_LAUNCHES: usize = 1 << 17;

#[derive(Clone)]
pub enum CaptureRange {
    ProfilerApi,
    Nvtx(WildMatch),
}

impl CaptureRange {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.strip_prefix("nvtx:") {
            Some(name) if !name.is_empty() => Ok(CaptureRange::Nvtx(WildMatch::new(name))),
            _ if text == "cudaProfilerApi" => Ok(CaptureRange::ProfilerApi),
            _ => Err("write cudaProfilerApi, or nvtx:NAME with the name of a range, in which * is any text".to_owned()),
        }
    }

    pub fn never_began(&self) -> String {
        let cause = match self {
            CaptureRange::ProfilerApi => "a cudaProfilerStart".to_owned(),
            CaptureRange::Nvtx(name) => format!("an NVTX range named {name}"),
        };
        format!(
            "there are no kernels because none ran within {cause}. Check that the program has one, or leave out --capture-range"
        )
    }
}

/// What has been decided.
#[derive(Default)]
pub struct Passed {
    pub batches: Vec<Batch>,
    pub unrecorded: Vec<Span>,
}

pub struct Gate {
    range: CaptureRange,
    /// The name ids of `cuProfilerStart` (true) and `cuProfilerStop`.
    switches: FxHashMap<DefinitionId, bool>,
    /// Their calls, by time, that no checkpoint has reached yet.
    flips: Vec<(u64, bool)>,
    /// The starts of ranges that have not ended, by id.
    open: FxHashMap<u32, u64>,
    closed: Vec<Span>,
    /// The correlations of calls that were kept, older and newer. Their work is kept even if it runs after the range.
    launches: [FxHashSet<u32>; 2],
    held: VecDeque<Batch>,
    held_bytes: usize,
    settled_ns: u64,
}

impl Gate {
    pub fn new(range: CaptureRange) -> Self {
        let (switches, open, launches) = Default::default();
        let (flips, closed, held) = Default::default();
        Gate { range, switches, flips, open, closed, launches, held, held_bytes: 0, settled_ns: 0 }
    }

    pub fn define(&mut self, name: &Name<String>) {
        if let Some(is_start) = wire::probe::switches_capture(&name.text) {
            if self.switches.len() >= MAX_WINDOWS {
                self.switches.clear();
            }
            self.switches.insert(name.id, is_start);
        }
    }

    pub fn take(&mut self, batch: Batch) -> Passed {
        for event in &batch.events {
            match (&self.range, event.kind) {
                (CaptureRange::ProfilerApi, Kind::Call) => {
                    self.flips.extend(self.switches.get(&event.definition()).map(|&is_start| (event.end, is_start)));
                }
                (CaptureRange::Nvtx(name), Kind::Range | Kind::OpenRange)
                    if batch.label(event).is_some_and(|label| name.matches(&label.text)) =>
                {
                    if event.kind == Kind::Range {
                        self.open.remove(&event.correlation);
                        self.closed.push(Span::new(event.start, event.end));
                    } else if self.open.len() < MAX_WINDOWS {
                        self.open.insert(event.correlation, event.start);
                    }
                }
                _ => {}
            }
        }
        self.held_bytes += batch.bytes();
        self.held.push_back(batch);
        if self.held_bytes < HELD_BYTES {
            return Passed::default();
        }
        let older_half = self.held.iter().take(self.held.len().div_ceil(2)).flat_map(|batch| &batch.events);
        self.settle(older_half.map(Event::due_ns).max().unwrap_or(0))
    }

    /// All that was to come up to `complete_ns` has come.
    pub fn settle(&mut self, complete_ns: u64) -> Passed {
        let windows = self.windows(complete_ns);
        let is_inside = |event: &Event| {
            let next = windows.partition_point(|window| window.end < event.start);
            windows.get(next).is_some_and(|window| window.start <= event.end)
        };
        let is_due = |event: &Event| event.due_ns() <= complete_ns;
        let calls = self.held.iter().flat_map(|batch| &batch.events).filter(|event| event.kind == Kind::Call);
        for call in calls.filter(|call| is_due(call) && is_inside(call)) {
            if self.launches[1].len() >= MAX_LAUNCHES {
                self.launches[0] = std::mem::take(&mut self.launches[1]);
            }
            self.launches[1].insert(call.correlation);
        }
        let was_launched_inside = |event: &Event| {
            event.kind.is_gpu_work() && self.launches.iter().any(|launches| launches.contains(&event.correlation))
        };
        let mut passed = Passed::default();
        for batch in &mut self.held {
            let due = batch.events.extract_if(.., |event| is_due(event));
            let kept: Vec<Event> = due.filter(|event| is_inside(event) || was_launched_inside(event)).collect();
            if !kept.is_empty() {
                passed.batches.push(batch.with_events(kept));
            }
        }
        self.held.retain(|batch| !batch.events.is_empty());
        self.held_bytes = self.held.iter().map(Batch::bytes).sum();
        let fresh = Span::new(self.settled_ns, complete_ns);
        fresh.split(&windows, |span, is_inside| passed.unrecorded.extend((!is_inside).then_some(span)));
        self.settled_ns = self.settled_ns.max(complete_ns);
        passed
    }

    /// The union of the recent ranges, in which one that has not ended lasts for ever.
    fn windows(&mut self, complete_ns: u64) -> Vec<Span> {
        self.flips.sort_unstable();
        for (time, is_start) in self.flips.extract_if(.., |&mut (time, _)| time <= complete_ns) {
            if is_start {
                self.open.entry(0).or_insert(time);
            } else {
                self.closed.extend(self.open.remove(&0).map(|start| Span::new(start, time)));
            }
        }
        self.closed = Span::union(std::mem::take(&mut self.closed));
        let settled = self.closed.partition_point(|window| window.end < self.settled_ns);
        self.closed.drain(..settled.saturating_sub(MAX_WINDOWS));
        Span::union(self.closed.iter().copied().chain(self.open.values().map(|&start| Span::new(start, u64::MAX))))
    }
}
