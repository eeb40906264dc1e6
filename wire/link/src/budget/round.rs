//! One round: shares the link's room out, and chooses the level of detail.

use super::events::{ALWAYS, Choice, Events, NEVER};
use super::line::{Blocks, Packed, could_fit, hull};
use super::{BudgetEncoder, Process};
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::record::{Checkpoint, Hole};
use wire::{Event, ProcessId};

/// Events wait at most this long for a process that has not said that its records are complete.
const LONGEST_HOLD_NS: u64 = 500_000_000;

/// To keep all GPU work, a round may overrun by this share of a second. Later rounds make up for it.
const OVERRUN_PERCENT: usize = 35;

/// The most of a round that each of these may take from events, in percent.
mod share {
    pub const REPETITION: usize = 7;
    pub const TEXT: usize = 15;
    pub const OTHER_RECORDS: usize = 10;
    pub const SAMPLES: usize = 25;
    pub const TOTALS: usize = 25;
    pub const OUTLINES: usize = 5;
    pub const RANGES: usize = 20;
}

/// What a checkpoint takes, about, and what an event does in a small block.
const CHECKPOINT_BYTES: usize = 32;
const EVENT_BYTES: usize = 5;

const EVERYTHING: Choice = Choice { work: ALWAYS, calls: ALWAYS, ranges: true };
const WITHOUT_CALLS: Choice = Choice { calls: NEVER, ..EVERYTHING };
const WORK_ONLY: Choice = Choice { ranges: false, ..WITHOUT_CALLS };
const RANGES_ONLY: Choice = Choice { work: NEVER, ..WITHOUT_CALLS };
const NOTHING: Choice = Choice { ranges: false, ..RANGES_ONLY };

/// The events of a round, by process.
struct Released {
    span: Span,
    /// All GPU work that starts before this is known.
    settled_ns: u64,
    events: Vec<(ProcessId, Events)>,
    /// GPU work for which the totals had no room.
    uncounted: u64,
}

impl Released {
    fn count(&self, choice: &Choice) -> usize {
        self.events.iter().map(|(_, events)| events.count(choice)).sum()
    }
}

impl BudgetEncoder {
    /// `backlog` is how many of the bytes taken from [`output`](Self::output) the link has not carried yet.
    pub fn round(&mut self, backlog: usize) {
        let working = self.processes.values().filter(|process| process.uses_cuda && process.end.is_none());
        let settled_ns = working.map(|process| process.complete_ns).fold(self.newest_ns, u64::min);
        let released = self.release(settled_ns.max(self.newest_ns.saturating_sub(LONGEST_HOLD_NS)), settled_ns);
        if backlog < self.round_bytes() {
            return self.send(&released, self.round_bytes() - backlog);
        }
        self.mark_omissions(&released, &NOTHING);
        let hole = self.samples.discard();
        hole.into_iter().for_each(|hole| self.processes.entry(ProcessId::NODE).or_default().holes.add(hole));
    }

    /// Leaves nothing waiting but names, of which there may be any number.
    pub(super) fn last_round(&mut self) {
        let released = self.release(self.newest_ns + 1, self.newest_ns + 1);
        self.send(&released, self.round_bytes());
        self.ledger.close(self.released_ns, &mut self.line, &mut self.announcer);
        self.text.write(&mut self.line, self.rate * 2);
        self.other_records.drain(..).for_each(|record| _ = self.line.write(&record));
        self.settle_processes(usize::MAX);
        self.announcer.write_fresh(&mut self.line, self.rate * 3);
    }

    /// A little under the rate, so that a backlog always drains.
    fn round_bytes(&self) -> usize {
        (self.rate as u64 * self.period().as_millis() as u64 / 1000 * 99 / 100) as usize
    }

    fn release(&mut self, until_ns: u64, settled_ns: u64) -> Released {
        let span = Span::new(self.released_ns, until_ns.max(self.released_ns));
        self.released_ns = span.end;
        let events = self.processes.iter_mut().map(|(&id, process)| (id, process.held.take_before(span.end)));
        let events: Vec<_> = events.filter(|(_, events)| !events.is_empty()).collect();
        let uncounted = events.iter().map(|(id, events)| self.ledger.count(*id, events.work(), &self.announcer)).sum();
        Released { span, settled_ns: settled_ns.min(span.end), events, uncounted }
    }

    fn send(&mut self, released: &Released, room: usize) {
        let round_bytes = self.round_bytes();
        let share = |percent: usize| round_bytes * percent / 100;
        let closing_bytes = CHECKPOINT_BYTES * (2 * released.events.len() + 1);
        let room = room.saturating_sub(closing_bytes);
        let spare = room.saturating_sub(released.count(&EVERYTHING) * EVENT_BYTES);
        self.line.begin_round();
        self.announcer.write_facts(&mut self.line, room / 2);
        self.announcer.write_share(&mut self.line, share(share::REPETITION));
        self.text.write(&mut self.line, share(share::TEXT).max(spare / 2));
        let mut allowance = share(share::OTHER_RECORDS);
        while let Some(record) = (allowance > 0).then(|| self.other_records.pop_front()).flatten() {
            allowance = allowance.saturating_sub(self.line.write(&record));
        }
        let allowance = share(share::SAMPLES).max(self.line.left_of(spare));
        let (blocks, hole) = self.samples.pack(&mut self.line, allowance, &self.announcer);
        self.write_blocks(blocks);
        hole.into_iter().for_each(|hole| self.processes.entry(ProcessId::NODE).or_default().holes.add(hole));

        let overrun = self.rate * OVERRUN_PERCENT / 100;
        let levels = [
            (EVERYTHING, Blocks::Small, room),
            (WITHOUT_CALLS, Blocks::Small, room),
            (WITHOUT_CALLS, Blocks::Large, room + overrun / 2),
            (WORK_ONLY, Blocks::Large, room + overrun),
        ];
        let mut fits =
            |(choice, size, room): &(Choice, _, _)| self.try_send(released, choice, *size, self.line.left_of(*room));
        let level = levels.into_iter().find(&mut fits).map(|(choice, ..)| choice);
        match level {
            Some(_) => self.ledger.go_on_in_detail(released.span.end, released.count(&WORK_ONLY) > 0),
            None => self.ledger.stand_in_for(released.span),
        }
        let (until_ns, settled_ns) = (released.span.end, released.settled_ns);
        self.ledger.write_totals(until_ns, settled_ns, share(share::TOTALS), &mut self.line, &mut self.announcer);
        let choice = level.unwrap_or_else(|| self.send_a_little(released, room.saturating_sub(share(share::OUTLINES))));
        self.mark_omissions(released, &choice);
        self.ledger.write_outlines(settled_ns, share(share::OUTLINES), &mut self.line);
        let for_names = self.line.left_of(room + overrun / 2);
        self.announcer.write_fresh(&mut self.line, for_names);
        let left = self.line.left_of(room);
        self.announcer.write_spare(&mut self.line, left);
        self.settle_processes(room + closing_bytes + overrun);
    }

    /// Ranges if they are few, and then a window of full detail in what is left.
    fn send_a_little(&mut self, released: &Released, room: usize) -> Choice {
        let for_ranges = self.line.left_of(room).min(self.round_bytes() * share::RANGES / 100);
        let ranges = self.try_send(released, &RANGES_ONLY, Blocks::Small, for_ranges);
        let for_names = self.line.left_of(room) / 2;
        self.announcer.write_fresh(&mut self.line, for_names);
        let for_repetition = self.line.left_of(room) / 8;
        self.announcer.write_spare(&mut self.line, for_repetition);

        let left = self.line.left_of(room);
        let all = released.events.iter().flat_map(|(_, events)| events.work().iter().chain(&events.calls));
        let mut starts: Vec<u64> = all.map(|event| event.start).filter(|&start| start >= released.span.start).collect();
        let mut wanted = (left / EVENT_BYTES).min(starts.len().saturating_sub(1));
        while wanted >= 16 {
            let window = released.span.start..*starts.select_nth_unstable(wanted).1;
            let choice = Choice { work: window.clone(), calls: window, ranges: false };
            if self.try_send(released, &choice, Blocks::Small, left) {
                return Choice { ranges, ..choice };
            }
            wanted = wanted * 4 / 5;
        }
        Choice { ranges, ..NOTHING }
    }

    fn try_send(&mut self, released: &Released, choice: &Choice, size: Blocks, room: usize) -> bool {
        let batches = released.events.iter().map(|(process, events)| events.batch(*process, choice));
        let blocks = could_fit(released.count(choice), room).then(|| self.line.pack(batches, size, room)).flatten();
        blocks.map(|blocks| self.write_blocks(blocks)).is_some()
    }

    fn write_blocks(&mut self, blocks: Vec<Packed>) {
        for block in blocks {
            block.definitions.iter().for_each(|&id| self.announcer.use_definition(id));
            let Process { sent, sent_work_ns, .. } = self.processes.entry(block.summary.process).or_default();
            *sent_work_ns = (block.summary.gpu_events > 0).then_some(block.summary.gpu_last_ns).max(*sent_work_ns);
            sent.events += u64::from(block.summary.events);
            sent.newest_ns = sent.newest_ns.max(block.summary.last_ns);
            self.line.write(&block);
        }
    }

    fn mark_omissions(&mut self, released: &Released, choice: &Choice) {
        let mut uncounted = released.uncounted;
        for (id, events) in &released.events {
            let process = self.processes.entry(*id).or_default();
            let sent_work_ns = process.sent_work_ns;
            let mut mark = |cause, span: Span, events| {
                process.holes.add(Hole { process: *id, start_ns: span.start, end_ns: span.end, cause, events });
            };
            // To the round's edges, so that the holes of one round after another join up.
            let widened = |span: Span, sent_until: u64| {
                span.hull(Span::new(sent_until.clamp(released.span.start, released.span.end), released.span.end))
            };
            let left_out = |event: &&Event| !choice.work.contains(&event.start);
            if let Some(span) = hull(events.work().iter().filter(left_out)) {
                // The gap that this work ends would otherwise be blamed on the next work that is sent.
                let span = widened(span, choice.work.end);
                let span = Span::new(sent_work_ns.map_or(span.start, |end| end.min(span.start)), span.end);
                self.ledger.stand_in_for(span.clip(Span::new(0, released.span.end)));
                mark(HoleCause::TOTALS_ONLY, span, 0);
                if uncounted > 0 {
                    mark(HoleCause::SLOW_OUTPUT, span, std::mem::take(&mut uncounted));
                }
            } else if let Some(span) = hull(events.calls.iter().filter(|event| !choice.calls.contains(&event.start))) {
                mark(HoleCause::NO_CALLS, widened(span, choice.calls.end), 0);
            }
            if let Some(span) = hull(events.labelled.iter().map(|(event, _)| event).filter(|_| !choice.ranges)) {
                mark(HoleCause::NO_RANGES, widened(span, 0), 0);
            }
        }
    }

    /// Writes each process's holes, then its checkpoint, then its end. Those over `room` wait for the next round.
    fn settle_processes(&mut self, room: usize) {
        self.processes.retain(|&id, process| {
            if self.line.left_of(room) == 0 {
                return true;
            }
            for hole in process.holes.take() {
                process.sent.holes += 1;
                process.sent.newest_ns = process.sent.newest_ns.max(hole.end_ns);
                self.line.write(&hole);
            }
            let complete_ns = process.complete_ns.min(self.released_ns);
            let newest_ns = process.sent.newest_ns.max(complete_ns);
            let checkpoint = Checkpoint { process: id, complete_ns, newest_ns, ..process.sent };
            if std::mem::replace(&mut process.checkpoint, checkpoint) != checkpoint {
                self.line.write(&checkpoint);
            }
            let end = process.end.filter(|end| end.time_ns <= self.released_ns && process.held.is_empty());
            end.inspect(|&end| self.announcer.write_now(end.into(), &mut self.line)).is_none()
        });
    }
}
