//! Takes in a recording's records and events, and decides how far each round goes.

use std::time::Duration;

use wire::codes::HoleCause;
use wire::kinds::DropClass;
use wire::measure::Span;
use wire::record::{End, Hole, Process};
use wire::{Batch, Record};

use super::sender::Sender;

/// The smallest budget, which 9600 baud gives.
pub const MIN_BYTES_PER_SECOND: u64 = 900;

const MAX_BYTES_PER_SECOND: u64 = 1 << 30;

/// The longest that events wait for a process that has not said that its records are complete.
const HOLD_TIMEOUT_NS: u64 = 500_000_000;

/// Encodes a recording within a budget of bytes a second.
///
/// Push what the recording gives, and call [`round`](Self::round) once every
/// [`period`](Self::period).
pub struct BudgetEncoder {
    sender: Sender,
    /// The time at which the first header says that the stream begins.
    first_begin_ns: Option<u64>,
    /// The time from which GPU work is counted and sent. A later header may move it on.
    begin_ns: u64,
    /// The latest time that any record or event has mentioned.
    newest_ns: u64,
    /// The latest end of an event.
    newest_event_ns: u64,
}

impl BudgetEncoder {
    pub fn new(recording: u32, bytes_per_second: u64) -> Self {
        let rate = bytes_per_second.clamp(MIN_BYTES_PER_SECOND, MAX_BYTES_PER_SECOND);
        BudgetEncoder {
            sender: Sender::new(recording, rate as usize),
            first_begin_ns: None,
            begin_ns: 0,
            newest_ns: 0,
            newest_event_ns: 0,
        }
    }

    /// The time between two rounds.
    pub fn period(&self) -> Duration {
        self.sender.period()
    }

    /// The whole frames that are ready. The caller drains them.
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.sender.writer.output()
    }

    /// Takes a record. An `End` closes the stream with a last round.
    pub fn push_record(&mut self, record: &Record) {
        self.newest_ns = self.newest_ns.max(record.latest_time());
        match record {
            Record::Header(header) => {
                self.begin_at(header.begin_ns);
                self.sender.queue_record(record);
            }
            Record::Process(process) => {
                self.track_process(process);
                self.sender.queue_record(record);
            }
            Record::Checkpoint(checkpoint) => self
                .sender
                .process(checkpoint.process)
                .complete_until(checkpoint.complete_ns),
            Record::Hole(hole) => self.push_hole(*hole),
            Record::ProcessEnd(end) => {
                if !self.sender.announcer.has_ended(end.process) {
                    self.sender.process(end.process).end = Some(*end);
                }
            }
            Record::Output(output) => self.sender.program_output.push(output),
            Record::Holdings(holdings) => self.sender.memory_tables.push(holdings),
            // The totals of a replayed stream would overlap ours, and count its events twice.
            Record::Totals(_) | Record::Outline(_) => {}
            Record::End(end) => self.close(*end),
            Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Thread(_)
            | Record::Note(_)
            | Record::Exit(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Stalls(_)
            | Record::Counter(_)
            | Record::Counts(_) => self.sender.queue_record(record),
        }
    }

    fn begin_at(&mut self, begin_ns: u64) {
        self.first_begin_ns.get_or_insert(begin_ns);
        if self.sender.released_ns < begin_ns {
            self.begin_ns = begin_ns;
            self.sender.begin_at(begin_ns);
        }
    }

    fn track_process(&mut self, process: &Process<String>) {
        if !self.sender.announcer.has_ended(process.id) {
            let state = self.sender.process(process.id);
            state.uses_cuda = process.cuda_since_ns.is_some();
            state.complete_until(process.cuda_since_ns.unwrap_or(0));
        }
    }

    fn push_hole(&mut self, mut hole: Hole) {
        // Only a replayed stream has such holes, and without its totals that work is lost.
        if hole.cause == HoleCause::TOTALS_ONLY {
            hole.cause = HoleCause::SLOW_OUTPUT;
        }
        self.sender
            .process(hole.process)
            .pending_loss
            .add_keeping_turns(hole);
    }

    /// Takes events, which wait for the round that their start falls in.
    pub fn push_batch(&mut self, batch: &Batch) {
        let process = self.sender.process(batch.process);
        for event in &batch.events {
            if !event.has_valid_times() {
                process.add_hole(
                    HoleCause::UNTIMED,
                    Span::new(self.newest_ns, self.newest_ns),
                    1,
                );
                continue;
            }
            self.newest_ns = self.newest_ns.max(event.end);
            self.newest_event_ns = self.newest_event_ns.max(event.end);

            let class = event.kind.info().drop_class;
            if class != DropClass::Work || event.start >= self.begin_ns {
                process.held.push(class, event, batch);
                continue;
            }
            // The totals begin with the stream, so earlier work is left out. Time before the stream
            // is unknown anyway, but the rest of that work's time would look idle.
            let in_stream = Span::new(event.start.max(self.first_begin_ns.unwrap_or(0)), event.end);
            if !in_stream.is_empty() {
                process.add_hole(HoleCause::NOT_RECORDED, in_stream, 0);
            }
        }
    }

    /// Sends one round. `backlog` is the number of bytes taken from [`output`](Self::output) that
    /// the link has not carried yet.
    pub fn round(&mut self, backlog: usize) {
        let settled_ns = self.sender.complete_ns().min(self.newest_ns);
        let until_ns = settled_ns.max(self.newest_ns.saturating_sub(HOLD_TIMEOUT_NS));
        self.sender.round(until_ns, settled_ns, backlog);
    }

    fn close(&mut self, end: End) {
        // A round leaves out its last instant, so it must pass every event. It must not pass the end
        // without need, since a reader takes any time after the last pause for a further turn.
        let until_ns = self.newest_ns.max(self.newest_event_ns + 1);
        self.sender.last_round(until_ns);
        // The end goes twice, so that one damaged byte does not leave a reader waiting.
        self.sender.writer.write(&end);
        self.sender.writer.write(&end);
    }
}
