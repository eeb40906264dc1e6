//! Which time a stream says nothing about, and so must never be called idle.

use std::collections::{BTreeMap, BTreeSet};

use super::Span;
use crate::block::Summary;
use crate::codes::HoleCause;
use crate::record::{Checkpoint, Hole};
use crate::{ProcessId, Record};

/// Follows the frames of one recording, and works out its holes: those it declares and those its counts reveal.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    processes: BTreeMap<ProcessId, Progress>,
    /// The times and ids of the processes that have an [`unsure_from`](Progress::unsure_from).
    unsure: BTreeSet<(u64, ProcessId)>,
    /// The latest time up to which the stream has told of every process that began.
    told_ns: u64,
    holes: Vec<Hole>,
    /// Where the first part of the stream begins, and where the current one does.
    begin_ns: Option<u64>,
    part_begin_ns: u64,
    next_sequence: u64,
    missing_frames: u64,
    /// How often a new encoder has started.
    restarts: u64,
    /// Until the new encoder's header arrives: up to when the one before it was complete.
    resumed_from: Option<u64>,
    changed_from: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    described: bool,
    cuda_since_ns: Option<u64>,
    complete_ns: u64,
    ended: bool,
    /// The encoder that the two counts below are of.
    restarts: u64,
    /// Events and holes that arrived from it, and those that its last checkpoint showed missing.
    seen: [u64; 2],
    missing: [u64; 2],
    missing_frames_at_checkpoint: u64,
}

impl Progress {
    /// From when its GPU work may be missing, unless more is heard of it.
    fn unsure_from(&self) -> Option<u64> {
        self.cuda_since_ns.filter(|_| !self.ended).map(|since| since.max(self.complete_ns))
    }
}

impl Coverage {
    /// Call it for every good frame, before [`block`](Self::block) or [`record`](Self::record).
    pub fn frame(&mut self, sequence: u64) {
        if sequence < self.next_sequence {
            self.restarts += 1;
            let complete_ns = self.unsure.first().map_or(self.told_ns, |&(from, _)| from.min(self.told_ns));
            self.resumed_from.get_or_insert(complete_ns);
        } else {
            self.missing_frames = self.missing_frames.saturating_add(sequence - self.next_sequence);
        }
        self.next_sequence = sequence.saturating_add(1);
    }

    pub fn block(&mut self, summary: &Summary) {
        self.update(summary.process, |progress| {
            progress.seen[0] += u64::from(summary.events);
            if !progress.described && summary.gpu_events > 0 {
                progress.cuda_since_ns.get_or_insert(summary.gpu_first_ns);
            }
        });
        self.change(summary.first_ns);
    }

    pub fn record(&mut self, record: &Record) {
        match record {
            Record::Header(header) => self.begin_part(header.begin_ns),
            Record::Process(process) => self.update(process.id, |progress| {
                (progress.described, progress.cuda_since_ns) = (true, process.cuda_since_ns);
            }),
            Record::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Record::Hole(hole) => {
                self.progress(hole.process).seen[1] += 1;
                self.add(*hole);
            }
            Record::ProcessEnd(end) => {
                let progress = *self.progress(end.process);
                // The last block and its checkpoint may both be gone, which only the frame numbers reveal.
                let frames_lost = self.missing_frames > progress.missing_frames_at_checkpoint;
                if let Some(from) = progress.unsure_from().filter(|_| frames_lost || !end.flushed) {
                    let cause = if end.flushed { HoleCause::DAMAGE } else { HoleCause::TAIL };
                    self.infer(end.process, Span::new(from, end.time_ns), cause);
                }
                self.update(end.process, |progress| progress.ended = true);
            }
            Record::End(end) => self.told_ns = self.told_ns.max(end.time_ns),
            _ => {}
        }
    }

    /// The hole between two parts is the node's, because a process may have come and gone in it unseen.
    fn begin_part(&mut self, begin_ns: u64) {
        let resumed_from = self.resumed_from.take();
        if self.begin_ns.is_none() {
            self.begin_ns = Some(begin_ns);
            self.change(0);
        } else if let Some(from) = resumed_from {
            self.infer(ProcessId::NODE, Span::new(from.max(self.begin_ns()), begin_ns), HoleCause::NOT_RECORDED);
        }
        (self.part_begin_ns, self.told_ns) = (begin_ns, self.told_ns.max(begin_ns));
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { process, complete_ns, newest_ns, events, holes } = *checkpoint;
        self.told_ns = self.told_ns.max(complete_ns);
        let before = *self.progress(process);
        let missing = [events.saturating_sub(before.seen[0]), holes.saturating_sub(before.seen[1])];
        if missing[0] > before.missing[0] || missing[1] > before.missing[1] {
            let start_ns = before.complete_ns.max(self.part_begin_ns).min(newest_ns);
            let events = missing[0].saturating_sub(before.missing[0]);
            self.add(Hole { process, start_ns, end_ns: newest_ns, cause: HoleCause::DAMAGE, events });
        }
        let missing_frames = self.missing_frames;
        self.update(process, |progress| {
            progress.complete_ns = progress.complete_ns.max(complete_ns);
            (progress.missing, progress.missing_frames_at_checkpoint) = (missing, missing_frames);
        });
    }

    /// Counts start again here and not with the encoder, which would cost every process for each restart.
    fn progress(&mut self, process: ProcessId) -> &mut Progress {
        let progress = self.processes.entry(process).or_default();
        if std::mem::replace(&mut progress.restarts, self.restarts) != self.restarts {
            (progress.seen, progress.missing) = Default::default();
        }
        progress
    }

    fn update(&mut self, process: ProcessId, change: impl FnOnce(&mut Progress)) {
        let progress = self.progress(process);
        let before = progress.unsure_from();
        change(progress);
        let after = progress.unsure_from();
        if before != after {
            before.into_iter().for_each(|time| _ = self.unsure.remove(&(time, process)));
            self.unsure.extend(after.map(|time| (time, process)));
            before.into_iter().chain(after).for_each(|time| self.change(time));
        }
    }

    fn infer(&mut self, process: ProcessId, span: Span, cause: HoleCause) {
        if !span.is_empty() {
            self.add(Hole { process, start_ns: span.start, end_ns: span.end, cause, events: 0 });
        }
    }

    fn add(&mut self, hole: Hole) {
        self.change(hole.start_ns);
        let continues = |last: &Hole| {
            (last.process, last.cause) == (hole.process, hole.cause)
                && (last.start_ns..=last.end_ns).contains(&hole.start_ns)
        };
        // A link that is over its budget extends several holes in turn, for as long as that lasts.
        let recent = self.holes.len().saturating_sub(32);
        let earlier = self.holes[recent..].iter().rposition(continues).map(|at| self.holes.remove(recent + at));
        self.holes.push(earlier.map_or(hole, |earlier| earlier.joined(hole)));
    }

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

    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Frames whose numbers were passed over.
    pub fn missing_frames(&self) -> u64 {
        self.missing_frames
    }

    pub fn holes(&self) -> &[Hole] {
        &self.holes
    }

    /// The stream is taken to begin here from now on.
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

    /// The processes that may still give work to a GPU, each with the time up to which its work is all here.
    pub fn unfinished(&self) -> impl Iterator<Item = (ProcessId, u64)> {
        self.processes.iter().filter_map(|(&id, progress)| Some((id, progress.unsure_from()?)))
    }

    /// The union of all time in which GPU work may be missing. Lost sensor samples say nothing about that.
    pub fn unknown(&self) -> Vec<Span> {
        let holes =
            self.holes.iter().filter(|hole| hole.process != ProcessId::NODE || hole.cause == HoleCause::NOT_RECORDED);
        let holes = holes.filter(|hole| hole.cause.hides_gpu_work());
        let tails = self.unfinished().map(|(_, from)| Span::new(from, u64::MAX));
        let holes = holes.map(|hole| Span::new(hole.start_ns, hole.end_ns));
        Span::union(holes.chain(tails).chain([Span::new(0, self.begin_ns())]))
    }
}
