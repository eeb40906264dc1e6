//! A stream that holds one span of a recording and is whole in itself: a rotated file, a snapshot, a piece of the ring.

use std::collections::{BTreeMap, HashSet};

use wire::ProcessId;
use wire::measure::Span;
use wire::record::{Checkpoint, End, Header, Hole};
use wire::{Batch, Encoder, EncoderOptions, Event, Metadata, Record};

pub struct Excerpt {
    pub encoder: Encoder,
    pub span: Span,
    /// Which file of a rotated recording it is, from 1, or else 0.
    pub part: u32,
}

impl Excerpt {
    pub fn new(recording: u32, span: Span, options: EncoderOptions) -> Self {
        Excerpt { encoder: Encoder::new(recording, options), span, part: 0 }
    }

    /// Begins with all that stands, apart from the processes that have ended.
    pub fn carry_on(&mut self, standing: &Metadata) {
        let live: HashSet<ProcessId> = standing.live_processes().map(|process| process.id).collect();
        for record in standing.records() {
            let process = match &**record {
                Record::Process(process) => Some(process.id),
                Record::Thread(thread) => Some(thread.process),
                Record::ProcessEnd(end) => Some(end.process),
                Record::Counts(counts) => Some(counts.process),
                _ => None,
            };
            if process.is_none_or(|process| live.contains(&process)) {
                self.push_record(record);
            }
        }
    }

    /// Whatever speaks of a later time is cut back or left out.
    pub fn push_record(&mut self, record: &Record) {
        let Span { start, end } = self.span;
        let changed: Record = match record {
            Record::Header(header) => {
                Header { begin_ns: header.begin_ns.max(start), part: self.part, ..header.clone() }.into()
            }
            Record::Checkpoint(it) => Checkpoint { complete_ns: it.complete_ns.min(end), ..*it }.into(),
            Record::Hole(hole) if hole.start_ns < end => Hole { end_ns: hole.end_ns.min(end), ..*hole }.into(),
            _ if record.latest_time() > end => return,
            _ => return self.encoder.push_record(record),
        };
        self.encoder.push_record(&changed);
    }

    pub fn push_events(&mut self, batch: &Batch, belongs: impl Fn(&Event) -> bool) {
        if batch.events.iter().all(&belongs) {
            self.encoder.push_batch(batch);
        } else if batch.events.iter().any(&belongs) {
            let events = batch.events.iter().copied().filter(belongs).collect();
            self.encoder.push_batch(&batch.with_events(events));
        }
    }

    /// Ends a snapshot, or a rotated file that another will follow.
    pub fn close(&mut self) {
        self.encoder.push_record(&End { time_ns: self.span.end, continues: self.part > 0 }.into());
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(self.encoder.output())
    }
}

/// How far the records of the node and of each running process have arrived.
#[derive(Default)]
pub struct Arrived(BTreeMap<ProcessId, u64>);

impl Arrived {
    /// How long an excerpt waits for a process whose records are behind. Its tail is then marked unknown.
    pub const TIMEOUT_NS: u64 = 3_000_000_000;

    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Process(process) => drop(self.0.entry(process.id).or_insert(process.start_ns)),
            Record::Checkpoint(checkpoint) => drop(self.0.insert(checkpoint.process, checkpoint.complete_ns)),
            Record::ProcessEnd(end) => drop(self.0.remove(&end.process)),
            _ => {}
        }
    }

    pub fn of(&self, process: ProcessId) -> u64 {
        self.0.get(&process).copied().unwrap_or(0)
    }

    pub fn of_all(&self) -> u64 {
        self.0.values().copied().min().unwrap_or(0)
    }

    /// Whether an excerpt that ends at this time has no more to wait for.
    pub fn has_passed(&self, time_ns: u64) -> bool {
        self.of_all() >= time_ns || self.of(ProcessId::NODE) >= time_ns.saturating_add(Self::TIMEOUT_NS)
    }
}
