//! Which time a stream says nothing about, and so must never be called idle.

use std::collections::{BTreeMap, BTreeSet};

use super::Span;
use crate::block::Summary;
use crate::codes::HoleCause;
use crate::record::{Checkpoint, Hole, ProcessEnd};
use crate::{ProcessId, Record};

/// The number of latest holes that a new one may continue. A link that is over its budget extends
/// several holes in turn, for as long as that lasts.
const MAX_OPEN_HOLES: usize = 32;

/// Follows the frames of one recording, and works out its holes: those it declares and those its
/// counts reveal.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    processes: BTreeMap<ProcessId, Progress>,
    /// The processes that have an [`unsure_from`](Progress::unsure_from).
    unsure: BTreeSet<Unsure>,
    /// The latest time up to which the stream has told of every process that began.
    told_ns: u64,
    holes: Vec<Hole>,
    /// The time at which the first part of the stream begins.
    begin_ns: Option<u64>,
    /// The time at which the current part begins.
    part_begin_ns: u64,
    next_sequence: u64,
    missing_frames: u64,
    /// How often a new encoder has started.
    restarts: u64,
    /// The time up to which the previous encoder was complete, until the new one's header arrives.
    resumed_from: Option<u64>,
    changed_from: Option<u64>,
}

/// A process whose GPU work may be missing from some time on. The earliest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Unsure {
    from_ns: u64,
    process: ProcessId,
}

/// The two counts that a checkpoint carries.
#[derive(Clone, Copy, Debug, Default)]
struct ItemCounts {
    events: u64,
    holes: u64,
}

/// How far one process's records have come.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    described: bool,
    cuda_since_ns: Option<u64>,
    complete_ns: u64,
    ended: bool,
    /// The number of restarts before the encoder that `seen` and `missing` belong to.
    restarts: u64,
    /// The events and holes that have arrived from that encoder.
    seen: ItemCounts,
    /// The events and holes that the process's last checkpoint showed to be missing.
    missing: ItemCounts,
    missing_frames_at_checkpoint: u64,
}

impl Progress {
    /// The time from which the process's GPU work may be missing, unless more is heard of it.
    fn unsure_from(&self) -> Option<u64> {
        self.cuda_since_ns
            .filter(|_| !self.ended)
            .map(|since| since.max(self.complete_ns))
    }
}

impl Coverage {
    /// Takes the number of a frame. It must be called for every good frame, before
    /// [`block`](Self::block) or [`record`](Self::record).
    pub fn frame(&mut self, sequence: u64) {
        if sequence < self.next_sequence {
            self.restarts += 1;
            let complete_ns = self
                .unsure
                .first()
                .map_or(self.told_ns, |first| first.from_ns.min(self.told_ns));
            self.resumed_from.get_or_insert(complete_ns);
        } else {
            self.missing_frames = self
                .missing_frames
                .saturating_add(sequence - self.next_sequence);
        }
        self.next_sequence = sequence.saturating_add(1);
    }

    /// Takes the summary of a block.
    pub fn block(&mut self, summary: &Summary) {
        self.update(summary.process, |progress| {
            progress.seen.events += u64::from(summary.events);
            if !progress.described && summary.gpu_events > 0 {
                progress.cuda_since_ns.get_or_insert(summary.gpu_first_ns);
            }
        });
        self.change(summary.first_ns);
    }

    /// Takes a record.
    pub fn record(&mut self, record: &Record) {
        match record {
            Record::Header(header) => self.begin_part(header.begin_ns),
            Record::Process(process) => self.update(process.id, |progress| {
                progress.described = true;
                progress.cuda_since_ns = process.cuda_since_ns;
            }),
            Record::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Record::Hole(hole) => {
                self.progress(hole.process).seen.holes += 1;
                self.add(*hole);
            }
            Record::ProcessEnd(end) => self.end_process(end),
            Record::End(end) => self.told_ns = self.told_ns.max(end.time_ns),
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
            | Record::Outline(_)
            | Record::Output(_)
            | Record::Totals(_)
            | Record::Stalls(_)
            | Record::Holdings(_)
            | Record::Counter(_)
            | Record::Counts(_) => {}
        }
    }

    /// What is known so far, with every time later by `by_ns`.
    pub fn moved(&self, by_ns: u64) -> Coverage {
        let later = |time: u64| time + by_ns;
        let mut moved = Coverage {
            unsure: BTreeSet::new(),
            told_ns: later(self.told_ns),
            begin_ns: Some(later(self.begin_ns())),
            part_begin_ns: later(self.part_begin_ns),
            resumed_from: self.resumed_from.map(later),
            changed_from: self.changed_from.map(later),
            ..self.clone()
        };
        for (&process, progress) in &mut moved.processes {
            progress.cuda_since_ns = progress.cuda_since_ns.map(later);
            progress.complete_ns = later(progress.complete_ns);
            if let Some(from_ns) = progress.unsure_from() {
                moved.unsure.insert(Unsure { from_ns, process });
            }
        }
        for hole in &mut moved.holes {
            hole.start_ns = later(hole.start_ns);
            hole.end_ns = later(hole.end_ns);
        }
        moved
    }

    fn end_process(&mut self, end: &ProcessEnd) {
        let progress = *self.progress(end.process);
        // The last block and its checkpoint may both be gone, which only the frame numbers reveal.
        let frames_lost = self.missing_frames > progress.missing_frames_at_checkpoint;
        if let Some(from) = progress.unsure_from()
            && (frames_lost || !end.flushed)
        {
            let cause = if end.flushed {
                HoleCause::DAMAGE
            } else {
                HoleCause::TAIL
            };
            self.infer(end.process, Span::new(from, end.time_ns), cause);
        }
        self.update(end.process, |progress| progress.ended = true);
    }

    /// Begins a part of the stream. The hole between two parts is the node's, because a process may
    /// have come and gone in it unseen.
    fn begin_part(&mut self, begin_ns: u64) {
        let resumed_from = self.resumed_from.take();
        if self.begin_ns.is_none() {
            self.begin_ns = Some(begin_ns);
            self.change(0);
        } else if let Some(from) = resumed_from {
            self.infer(
                ProcessId::NODE,
                Span::new(from.max(self.begin_ns()), begin_ns),
                HoleCause::NOT_RECORDED,
            );
        }
        self.part_begin_ns = begin_ns;
        self.told_ns = self.told_ns.max(begin_ns);
    }

    /// Compares a checkpoint's counts with what has arrived, and makes a hole of any new
    /// difference.
    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint {
            process,
            complete_ns,
            newest_ns,
            events,
            holes,
        } = *checkpoint;
        self.told_ns = self.told_ns.max(complete_ns);
        let before = *self.progress(process);
        let missing = ItemCounts {
            events: events.saturating_sub(before.seen.events),
            holes: holes.saturating_sub(before.seen.holes),
        };
        if missing.events > before.missing.events || missing.holes > before.missing.holes {
            let start_ns = before.complete_ns.max(self.part_begin_ns).min(newest_ns);
            let events = missing.events.saturating_sub(before.missing.events);
            self.add(Hole {
                process,
                start_ns,
                end_ns: newest_ns,
                cause: HoleCause::DAMAGE,
                events,
            });
        }
        let missing_frames = self.missing_frames;
        self.update(process, |progress| {
            progress.complete_ns = progress.complete_ns.max(complete_ns);
            progress.missing = missing;
            progress.missing_frames_at_checkpoint = missing_frames;
        });
    }

    /// The progress of a process. After a restart its counts are reset here, on first use, since
    /// resetting all at once would cost every process for each restart.
    fn progress(&mut self, process: ProcessId) -> &mut Progress {
        let progress = self.processes.entry(process).or_default();
        if progress.restarts != self.restarts {
            progress.restarts = self.restarts;
            progress.seen = ItemCounts::default();
            progress.missing = ItemCounts::default();
        }
        progress
    }

    /// Changes the progress of a process, and keeps `unsure` in step with it.
    fn update(&mut self, process: ProcessId, change: impl FnOnce(&mut Progress)) {
        let progress = self.progress(process);
        let before = progress.unsure_from();
        change(progress);
        let after = progress.unsure_from();
        if before == after {
            return;
        }

        if let Some(from_ns) = before {
            self.unsure.remove(&Unsure { from_ns, process });
            self.change(from_ns);
        }
        if let Some(from_ns) = after {
            self.unsure.insert(Unsure { from_ns, process });
            self.change(from_ns);
        }
    }

    /// Adds a hole that the stream does not declare, unless it is empty.
    fn infer(&mut self, process: ProcessId, span: Span, cause: HoleCause) {
        if !span.is_empty() {
            self.add(Hole {
                process,
                start_ns: span.start,
                end_ns: span.end,
                cause,
                events: 0,
            });
        }
    }

    /// Adds a hole, joined to a recent one that it continues.
    fn add(&mut self, mut hole: Hole) {
        self.change(hole.start_ns);
        let first_open = self.holes.len().saturating_sub(MAX_OPEN_HOLES);
        let continued = self.holes[first_open..]
            .iter()
            .rposition(|earlier| continues(earlier, &hole));
        if let Some(index) = continued {
            hole = self.holes.remove(first_open + index).joined(hole);
        }
        self.holes.push(hole);
    }

    /// Notes that something was learnt about this time.
    fn change(&mut self, time: u64) {
        self.changed_from = Some(self.changed_from.map_or(time, |from| from.min(time)));
    }

    /// The earliest time about which anything was learnt since the last call.
    pub fn take_change(&mut self) -> Option<u64> {
        self.changed_from.take()
    }

    /// Where the stream begins. Earlier time is unknown.
    pub fn begin_ns(&self) -> u64 {
        self.begin_ns.unwrap_or(0)
    }

    /// The number that the next frame should have.
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// The number of frames whose numbers were passed over.
    pub fn missing_frames(&self) -> u64 {
        self.missing_frames
    }

    /// The holes so far, both declared and inferred.
    pub fn holes(&self) -> &[Hole] {
        &self.holes
    }

    /// Forgets earlier holes, and takes the stream to begin at `time` from now on.
    pub fn forget_before(&mut self, time: u64) {
        self.begin_ns = Some(self.begin_ns().max(time));
        self.holes.retain(|hole| hole.end_ns > time);
        self.change(0);
    }

    /// Forgets a process that has ended. No more of its records may follow.
    pub fn forget_process(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }

    /// Hands over the holes found so far, and forgets them.
    pub fn take_holes(&mut self) -> Vec<Hole> {
        std::mem::take(&mut self.holes)
    }

    /// The processes that may still give work to a GPU, each with the time up to which its work is
    /// all here.
    pub fn unfinished(&self) -> impl Iterator<Item = (ProcessId, u64)> {
        self.processes
            .iter()
            .filter_map(|(&id, progress)| Some((id, progress.unsure_from()?)))
    }

    /// The union of all time in which GPU work may be missing. Lost sensor samples say nothing
    /// about that.
    pub fn unknown(&self) -> Vec<Span> {
        let mut spans = vec![Span::new(0, self.begin_ns())];
        for hole in &self.holes {
            let concerns_gpu =
                hole.process != ProcessId::NODE || hole.cause == HoleCause::NOT_RECORDED;
            if concerns_gpu && hole.cause.hides_gpu_work() {
                spans.push(Span::new(hole.start_ns, hole.end_ns));
            }
        }
        spans.extend(self.unfinished().map(|(_, from)| Span::new(from, u64::MAX)));
        Span::union(spans)
    }
}

/// Whether `hole` has the process and cause of `earlier`, and starts in it or at its end.
fn continues(earlier: &Hole, hole: &Hole) -> bool {
    earlier.process == hole.process
        && earlier.cause == hole.cause
        && (earlier.start_ns..=earlier.end_ns).contains(&hole.start_ns)
}
