//! What a link remembers of one process.

use wire::ProcessId;
use wire::block::Summary;
use wire::codes::HoleCause;
use wire::measure::{Losses, Span};
use wire::record::{Checkpoint, Hole, ProcessEnd};

use super::held::HeldEvents;
use super::writer::RoundWriter;

/// One process's waiting events and holes, and how much of it has been sent.
#[derive(Default)]
pub struct ProcessState {
    id: ProcessId,
    pub held: HeldEvents,
    pub uses_cuda: bool,
    /// The time up to which the process's records have arrived here.
    pub complete_ns: u64,
    /// The process's end, which waits until all of its events have had their round.
    pub end: Option<ProcessEnd>,
    /// The holes that have not been written yet.
    pub pending_loss: Losses,
    /// The counts of what has been written, in the form of the next checkpoint.
    sent: Checkpoint,
    last_checkpoint: Checkpoint,
    /// The latest end of the GPU work that has been written.
    pub sent_work_ns: Option<u64>,
}

impl ProcessState {
    pub fn new(id: ProcessId) -> Self {
        ProcessState {
            id,
            ..ProcessState::default()
        }
    }

    pub fn complete_until(&mut self, time_ns: u64) {
        self.complete_ns = self.complete_ns.max(time_ns);
    }

    /// Marks a span in which events are left out. `events` counts those that are lost for good.
    pub fn add_hole(&mut self, cause: HoleCause, span: Span, events: u64) {
        self.pending_loss.add(Hole {
            process: self.id,
            start_ns: span.start,
            end_ns: span.end,
            cause,
            events,
        });
    }

    /// Counts a block that has been written.
    pub fn count_block(&mut self, summary: &Summary) {
        if summary.gpu_events > 0 {
            self.sent_work_ns = self.sent_work_ns.max(Some(summary.gpu_last_ns));
        }
        self.sent.events += u64::from(summary.events);
        self.sent.newest_ns = self.sent.newest_ns.max(summary.last_ns);
    }

    /// Writes the pending holes, and then a checkpoint if it would say something new.
    pub fn write_progress(&mut self, released_ns: u64, writer: &mut RoundWriter) {
        for hole in self.pending_loss.take() {
            self.sent.holes += 1;
            self.sent.newest_ns = self.sent.newest_ns.max(hole.end_ns);
            writer.write(&hole);
        }

        let complete_ns = self.complete_ns.min(released_ns);
        let newest_ns = self.sent.newest_ns.max(complete_ns);
        let checkpoint = Checkpoint {
            process: self.id,
            complete_ns,
            newest_ns,
            ..self.sent
        };
        if checkpoint != self.last_checkpoint {
            self.last_checkpoint = checkpoint;
            writer.write(&checkpoint);
        }
    }

    /// The process's end, once the rounds have come that far and none of its events is waiting.
    pub fn due_end(&self, released_ns: u64) -> Option<ProcessEnd> {
        self.end
            .filter(|end| end.time_ns <= released_ns && self.held.is_empty())
    }
}
