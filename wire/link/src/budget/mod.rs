//! An encoder for a link that carries only so many bytes a second.
//!
//! It works in rounds. Each takes the events that start in the next stretch of time, and sends the most detail that
//! fits what the link can carry until the next round, so the stream never falls behind. What is left out is marked
//! with a hole, and GPU work is counted whether it is sent or not.

mod announcer;
mod busy;
mod events;
mod ledger;
mod line;
mod round;
mod samples;
mod text;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use announcer::Announcer;
use events::Events;
use ledger::Ledger;
use line::Line;
use samples::Samples;
use text::Text;
use wire::codes::HoleCause;
use wire::measure::Losses;
use wire::record::{Checkpoint, End, Hole, ProcessEnd};
use wire::{Batch, ProcessId, Record};

/// The smallest budget, which 9600 baud gives.
pub const MIN_BYTES_PER_SECOND: u64 = 900;

/// Records of other kinds wait for room, up to this many.
const MAX_WAITING_RECORDS: usize = 1024;

/// Push what a recording gives, and call [`round`](Self::round) once every [`period`](Self::period).
pub struct BudgetEncoder {
    rate: usize,
    line: Line,
    announcer: Announcer,
    ledger: Ledger,
    samples: Samples,
    text: Text,
    other_records: VecDeque<Record>,
    processes: BTreeMap<ProcessId, Process>,
    /// Where the stream begins, up to where its events have been dealt with, and the latest time heard of.
    begin_ns: u64,
    released_ns: u64,
    newest_ns: u64,
}

#[derive(Default)]
struct Process {
    held: Events,
    uses_cuda: bool,
    complete_ns: u64,
    end: Option<ProcessEnd>,
    /// Not written yet.
    holes: Losses,
    /// What has been written of it, and the last checkpoint that said so.
    sent: Checkpoint,
    checkpoint: Checkpoint,
    /// The latest end of its GPU work that has been written.
    sent_work_ns: Option<u64>,
}

impl BudgetEncoder {
    pub fn new(recording: u32, bytes_per_second: u64) -> Self {
        let rate = bytes_per_second.clamp(MIN_BYTES_PER_SECOND, 1 << 30) as usize;
        BudgetEncoder {
            rate,
            line: Line::new(recording, rate),
            announcer: Announcer::new((rate / 4).max(1024)),
            ledger: Ledger::default(),
            samples: Samples::default(),
            text: Text::default(),
            other_records: VecDeque::new(),
            processes: BTreeMap::new(),
            begin_ns: 0,
            released_ns: 0,
            newest_ns: 0,
        }
    }

    /// Slower links have longer rounds, because every round has a fixed cost.
    pub fn period(&self) -> Duration {
        Duration::from_millis(match self.rate {
            ..4_000 => 1000,
            4_000..40_000 => 500,
            _ => 200,
        })
    }

    /// Whole frames that are ready. The caller drains it.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.line.frames.output
    }

    /// An `End` closes the stream with a last round.
    pub fn push_record(&mut self, record: &Record) {
        self.newest_ns = self.newest_ns.max(record.latest_time());
        match record {
            Record::Checkpoint(checkpoint) => {
                let process = self.processes.entry(checkpoint.process).or_default();
                process.complete_ns = process.complete_ns.max(checkpoint.complete_ns);
            }
            Record::Hole(hole) => {
                // Only a replayed stream has such holes, and without its totals that work is lost.
                let cause = if hole.cause == HoleCause::TOTALS_ONLY { HoleCause::SLOW_OUTPUT } else { hole.cause };
                self.processes.entry(hole.process).or_default().holes.add(Hole { cause, ..*hole });
            }
            Record::ProcessEnd(end) if self.announcer.has_ended(end.process) => {}
            Record::ProcessEnd(end) => self.processes.entry(end.process).or_default().end = Some(*end),
            Record::Output(output) => self.text.push(output, self.rate),
            // Those of a replayed stream would overlap ours, and count its events twice.
            Record::Totals(_) | Record::Outline(_) => {}
            Record::End(end) => self.close(*end),
            _ => {
                self.note(record);
                if !self.announcer.push(record) && wire::encoding::body_size(record) < self.rate {
                    self.other_records.push_back(record.clone());
                }
                if self.other_records.len() > MAX_WAITING_RECORDS {
                    self.other_records.pop_front();
                    self.line.skip_frame();
                }
            }
        }
    }

    fn note(&mut self, record: &Record) {
        match record {
            Record::Header(header) if self.released_ns < header.begin_ns => {
                (self.begin_ns, self.released_ns) = (header.begin_ns, header.begin_ns);
                self.ledger.begin(header.begin_ns);
            }
            Record::Process(described) if !self.announcer.has_ended(described.id) => {
                let process = self.processes.entry(described.id).or_default();
                process.uses_cuda = described.cuda_since_ns.is_some();
                process.complete_ns = process.complete_ns.max(described.cuda_since_ns.unwrap_or(0));
            }
            _ => {}
        }
    }

    pub fn push_batch(&mut self, batch: &Batch) {
        let process = self.processes.entry(batch.process).or_default();
        for event in batch.events.iter().filter(|event| event.has_valid_times()) {
            self.newest_ns = self.newest_ns.max(event.end);
            if batch.process == ProcessId::NODE && !event.kind.is_labelled() {
                self.samples.push(*event);
            } else if event.start >= self.begin_ns || !event.kind.is_gpu_work() {
                process.held.push(*event, batch);
            }
        }
    }

    fn close(&mut self, end: End) {
        self.last_round();
        // Twice, so that one damaged byte does not leave a reader waiting.
        self.line.write(&end);
        self.line.write(&end);
    }
}
