//! Sends one round: shares out the link's room, chooses the level of detail, and marks what was
//! left out.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use wire::codes::HoleCause;
use wire::encoding::{MetadataKey, body_size};
use wire::kinds::DropClass;
use wire::measure::Span;
use wire::{Event, ProcessId, Record};

use super::announcer::Announcer;
use super::held::{HeldEvents, Selection};
use super::memory::MemoryTables;
use super::output::ProgramOutput;
use super::process::ProcessState;
use super::samples::SampleThinner;
use super::totals::RunningTotals;
use super::writer::{BlockSize, PackedBlock, RoundWriter, could_fit};

/// The share of a second by which a round may overrun to keep all GPU work. Later rounds make up
/// for it.
const OVERRUN_PERCENT: usize = 35;

/// The most of a round that each of these may take from events, in percent.
mod share {
    pub const REPETITION: usize = 7;
    pub const OUTPUT: usize = 15;
    pub const OTHER_RECORDS: usize = 10;
    pub const MEMORY: usize = 6;
    pub const SAMPLES: usize = 25;
    pub const TOTALS: usize = 25;
    pub const OUTLINES: usize = 5;
    pub const RANGES: usize = 20;
}

/// The approximate size of a checkpoint or a hole.
const CHECKPOINT_BYTES: usize = 32;

/// The approximate size of an event in a small block.
const EVENT_BYTES: usize = 5;

/// The fewest events for which a window of full detail is worth sending.
const MIN_WINDOW_EVENTS: usize = 16;

/// The most records that wait for room, apart from metadata.
const MAX_WAITING_RECORDS: usize = 1024;

/// A level of detail that keeps all GPU work.
struct DetailLevel {
    selection: Selection,
    block_size: BlockSize,
    /// The part of the allowed overrun that the level may use, in halves.
    overrun_halves: usize,
}

/// The levels in the order in which they are tried.
const DETAIL_LEVELS: [DetailLevel; 4] = [
    DetailLevel {
        selection: Selection::EVERYTHING,
        block_size: BlockSize::Small,
        overrun_halves: 0,
    },
    DetailLevel {
        selection: Selection::WITHOUT_CALLS,
        block_size: BlockSize::Small,
        overrun_halves: 0,
    },
    DetailLevel {
        selection: Selection::WITHOUT_CALLS,
        block_size: BlockSize::Large,
        overrun_halves: 1,
    },
    DetailLevel {
        selection: Selection::WORK_ONLY,
        block_size: BlockSize::Large,
        overrun_halves: 2,
    },
];

/// The events of one round.
struct Round {
    span: Span,
    /// All GPU work that starts before this time is known.
    settled_ns: u64,
    events: BTreeMap<ProcessId, HeldEvents>,
    /// For each process, the number of its GPU events for which the totals had no room.
    uncounted: BTreeMap<ProcessId, u64>,
}

impl Round {
    fn count(&self, selection: &Selection) -> usize {
        self.events
            .values()
            .map(|events| events.count(selection))
            .sum()
    }

    /// The room to keep for a hole and a checkpoint of each process, and the node's checkpoint.
    fn closing_bytes(&self) -> usize {
        let processes = self
            .events
            .keys()
            .filter(|&&process| process != ProcessId::NODE)
            .count();
        CHECKPOINT_BYTES * (2 * processes + 1)
    }

    /// Widens a hole to the time from `sent_until_ns` to the round's end, so that the holes of one
    /// round after another join up.
    fn widen(&self, hole: Span, sent_until_ns: u64) -> Span {
        let start = sent_until_ns.clamp(self.span.start, self.span.end);
        hole.hull(Span::new(start, self.span.end))
    }
}

/// All that waits for room on the link, and the means to write it.
pub struct Sender {
    /// The budget in bytes a second.
    rate: usize,
    pub writer: RoundWriter,
    pub announcer: Announcer,
    pub program_output: ProgramOutput,
    pub memory_tables: MemoryTables,
    totals: RunningTotals,
    sample_thinner: SampleThinner,
    /// The waiting records that are not metadata.
    other_records: VecDeque<Record>,
    processes: BTreeMap<ProcessId, ProcessState>,
    /// The end of the last round. Events that start earlier have been sent or marked as left out.
    pub released_ns: u64,
}

impl Sender {
    pub fn new(recording: u32, rate: usize) -> Self {
        Sender {
            rate,
            writer: RoundWriter::new(recording, rate),
            announcer: Announcer::new((rate / 4).max(1024)),
            program_output: ProgramOutput::new(rate),
            memory_tables: MemoryTables::new(rate),
            totals: RunningTotals::default(),
            sample_thinner: SampleThinner::default(),
            other_records: VecDeque::new(),
            processes: BTreeMap::new(),
            released_ns: 0,
        }
    }

    /// The time between two rounds. Slower links have longer ones, as every round has a fixed cost.
    pub fn period(&self) -> Duration {
        let milliseconds = match self.rate {
            ..4_000 => 1000,
            4_000..40_000 => 500,
            _ => 200,
        };
        Duration::from_millis(milliseconds)
    }

    /// The room in one round. It is a little under the rate, so that a backlog always drains.
    fn round_bytes(&self) -> usize {
        (self.rate as u64 * self.period().as_millis() as u64 / 1000 * 99 / 100) as usize
    }

    fn share(&self, percent: usize) -> usize {
        self.round_bytes() * percent / 100
    }

    fn overrun_bytes(&self) -> usize {
        self.rate * OVERRUN_PERCENT / 100
    }

    pub fn process(&mut self, id: ProcessId) -> &mut ProcessState {
        self.processes
            .entry(id)
            .or_insert_with(|| ProcessState::new(id))
    }

    /// The time up to which every process that may still give work to a GPU is complete.
    pub fn complete_ns(&self) -> u64 {
        let working = self
            .processes
            .values()
            .filter(|process| process.uses_cuda && process.end.is_none());
        working
            .map(|process| process.complete_ns)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Lets the next round and the totals begin at this time.
    pub fn begin_at(&mut self, begin_ns: u64) {
        self.released_ns = begin_ns;
        self.totals.begin_at(begin_ns);
    }

    /// Lets a record wait for room. One that will never get any leaves a gap in the frames'
    /// numbers.
    pub fn queue_record(&mut self, record: &Record) {
        if let Some(key) = MetadataKey::of(record) {
            self.announcer.push(key, record);
        } else if body_size(record) >= self.rate {
            self.writer.skip_frame();
        } else {
            self.other_records.push_back(record.clone());
            if self.other_records.len() > MAX_WAITING_RECORDS {
                self.other_records.pop_front();
                self.writer.skip_frame();
            }
        }
    }

    /// Sends the round that ends at `until_ns`, or only marks its events if the backlog fills it.
    pub fn round(&mut self, until_ns: u64, settled_ns: u64, backlog: usize) {
        let round = self.release(until_ns, settled_ns);
        if backlog < self.round_bytes() {
            self.send(&round, self.round_bytes() - backlog);
        } else {
            self.mark_omissions(&round, &Selection::NOTHING);
            self.mark_omitted_samples(&round, &[]);
        }
    }

    /// Sends a round that leaves nothing waiting but names, of which there may be any number.
    pub fn last_round(&mut self, until_ns: u64) {
        let round = self.release(until_ns, until_ns);
        self.send(&round, self.round_bytes());

        self.totals
            .close(self.released_ns, &mut self.writer, &mut self.announcer);
        self.program_output.write(&mut self.writer, self.rate * 2);
        self.write_other_records(usize::MAX);
        self.memory_tables
            .write(self.rate * 2, &mut self.writer, &mut self.announcer);
        self.write_progress(usize::MAX);
        self.announcer.write_new(&mut self.writer, self.rate * 3);
    }

    /// Takes out the events of the round that ends at `until_ns`, and counts their GPU work.
    fn release(&mut self, until_ns: u64, settled_ns: u64) -> Round {
        let span = Span::new(self.released_ns, until_ns.max(self.released_ns));
        self.released_ns = span.end;

        let mut round = Round {
            span,
            settled_ns: settled_ns.min(span.end),
            events: BTreeMap::new(),
            uncounted: BTreeMap::new(),
        };
        for (&id, process) in &mut self.processes {
            let events = process.held.take_before(span.end);
            if !events.is_empty() {
                let uncounted = self.totals.count(id, &events.work.events, &self.announcer);
                round.uncounted.insert(id, uncounted);
                round.events.insert(id, events);
            }
        }
        round
    }

    fn send(&mut self, round: &Round, available_bytes: usize) {
        let free_bytes = available_bytes.saturating_sub(round.closing_bytes());
        // What the events are not expected to need may go to output and samples beyond their
        // shares.
        let spare = free_bytes.saturating_sub(round.count(&Selection::EVERYTHING) * EVENT_BYTES);
        self.writer.begin_round();
        self.send_records(free_bytes, spare);
        self.send_samples(round, spare);
        self.send_events(round, free_bytes);

        let for_names = self.writer.left_of(free_bytes + self.overrun_bytes() / 2);
        self.announcer.write_new(&mut self.writer, for_names);
        let for_repetition = self.writer.left_of(free_bytes);
        self.announcer.write_spare(&mut self.writer, for_repetition);
        self.write_progress(free_bytes + round.closing_bytes() + self.overrun_bytes());
    }

    fn send_records(&mut self, free_bytes: usize, spare: usize) {
        self.announcer
            .write_essentials(&mut self.writer, free_bytes / 2);
        let for_repetition = self.share(share::REPETITION);
        self.announcer.write_share(&mut self.writer, for_repetition);

        let for_output = self.share(share::OUTPUT).max(spare / 2);
        self.program_output.write(&mut self.writer, for_output);
        self.write_other_records(self.share(share::OTHER_RECORDS));

        let for_memory = self.share(share::MEMORY).max(spare / 8);
        self.memory_tables
            .write(for_memory, &mut self.writer, &mut self.announcer);
    }

    fn write_other_records(&mut self, mut free_bytes: usize) {
        while free_bytes > 0
            && let Some(record) = self.other_records.pop_front()
        {
            free_bytes = free_bytes.saturating_sub(self.writer.write(&record));
        }
    }

    fn send_samples(&mut self, round: &Round, spare: usize) {
        let free_bytes = self.share(share::SAMPLES).max(self.writer.left_of(spare));
        let blocks =
            self.sample_thinner
                .pack(&round.events, free_bytes, &mut self.writer, &self.announcer);
        self.write_blocks(&blocks);
        self.mark_omitted_samples(round, &blocks);
    }

    /// Sends the most detail that fits, with totals and outlines in place of the rest.
    fn send_events(&mut self, round: &Round, free_bytes: usize) {
        let level = self.send_all_work(round, free_bytes);
        if level.is_some() {
            let has_work = round.count(&Selection::WORK_ONLY) > 0;
            self.totals.note_all_sent(round.span.end, has_work);
        } else {
            self.totals.stand_in_for(round.span);
        }
        let for_totals = self.share(share::TOTALS);
        self.totals.write_tables(
            round.span.end,
            round.settled_ns,
            for_totals,
            &mut self.writer,
            &mut self.announcer,
        );

        let for_outlines = self.share(share::OUTLINES);
        let selection = match level {
            Some(selection) => selection,
            None => self.send_excerpt(round, free_bytes.saturating_sub(for_outlines)),
        };
        self.mark_omissions(round, &selection);
        self.totals
            .write_outlines(round.settled_ns, for_outlines, &mut self.writer);
    }

    /// Sends the first of the [`DETAIL_LEVELS`] that fits, if any, and returns what was sent.
    fn send_all_work(&mut self, round: &Round, free_bytes: usize) -> Option<Selection> {
        for level in DETAIL_LEVELS {
            let left = self
                .writer
                .left_of(free_bytes + self.overrun_bytes() * level.overrun_halves / 2);
            if self.try_send(round, &level.selection, level.block_size, left) {
                return Some(level.selection);
            }
        }
        None
    }

    /// Sends the ranges if they are few, and then a window of full detail in what is left.
    fn send_excerpt(&mut self, round: &Round, free_bytes: usize) -> Selection {
        let for_ranges = self
            .writer
            .left_of(free_bytes)
            .min(self.share(share::RANGES));
        let ranges = self.try_send(round, &Selection::RANGES_ONLY, BlockSize::Small, for_ranges);

        let for_names = self.writer.left_of(free_bytes) / 2;
        self.announcer.write_new(&mut self.writer, for_names);
        let for_repetition = self.writer.left_of(free_bytes) / 8;
        self.announcer.write_spare(&mut self.writer, for_repetition);

        let window = self.send_window(round, self.writer.left_of(free_bytes));
        Selection { ranges, ..window }
    }

    /// Sends the work and calls from the round's start for as far as they fit.
    fn send_window(&mut self, round: &Round, free_bytes: usize) -> Selection {
        let mut starts = Vec::new();
        for events in round.events.values() {
            let candidates = events.work.events.iter().chain(&events.calls.events);
            starts.extend(
                candidates
                    .map(|event| event.start)
                    .filter(|&start| start >= round.span.start),
            );
        }

        let mut wanted = (free_bytes / EVENT_BYTES).min(starts.len().saturating_sub(1));
        while wanted >= MIN_WINDOW_EVENTS {
            let (_, &mut end_ns, _) = starts.select_nth_unstable(wanted);
            let window = round.span.start..end_ns;
            let selection = Selection {
                work: window.clone(),
                calls: window,
                ranges: false,
            };
            if self.try_send(round, &selection, BlockSize::Small, free_bytes) {
                return selection;
            }
            wanted = wanted * 4 / 5;
        }
        Selection::NOTHING
    }

    /// Sends the selected events if they all fit in `free_bytes`, and returns whether they did.
    fn try_send(
        &mut self,
        round: &Round,
        selection: &Selection,
        size: BlockSize,
        free_bytes: usize,
    ) -> bool {
        if !could_fit(round.count(selection), free_bytes) {
            return false;
        }
        let batches = round
            .events
            .iter()
            .map(|(&process, events)| events.select(process, selection));
        let Some(blocks) = self.writer.pack(batches, size, free_bytes) else {
            return false;
        };
        self.write_blocks(&blocks);
        true
    }

    fn write_blocks(&mut self, blocks: &[PackedBlock]) {
        for block in blocks {
            for &id in &block.definitions {
                self.announcer.use_definition(id);
            }
            self.process(block.summary.process)
                .count_block(&block.summary);
            self.writer.write(block);
        }
    }

    /// Leaves a hole for each process that has samples which are not among those `sent`.
    fn mark_omitted_samples(&mut self, round: &Round, sent: &[PackedBlock]) {
        let mut sent_counts = BTreeMap::<ProcessId, usize>::new();
        for block in sent {
            *sent_counts.entry(block.summary.process).or_default() += block.summary.events as usize;
        }
        for (&id, events) in &round.events {
            let samples = &events.samples.events;
            if sent_counts.get(&id) != Some(&samples.len())
                && let Some(span) = hull(samples)
            {
                self.process(id)
                    .add_hole(DropClass::Samples.hole_cause(), span, 0);
            }
        }
    }

    /// Leaves holes for the work, calls and ranges that are not among those `sent`.
    fn mark_omissions(&mut self, round: &Round, sent: &Selection) {
        for (&id, events) in &round.events {
            let work_hole = self.mark_omitted_work(round, id, &events.work.events, sent);

            // A hole for work stands for the calls in it too.
            let unsent_calls = events
                .calls
                .events
                .iter()
                .filter(|call| !sent.calls.contains(&call.start));
            let unmarked_calls = unsent_calls
                .filter(|call| work_hole.is_none_or(|hole| !span_of(call).falls_in(hole)));
            if let Some(span) = hull(unmarked_calls) {
                self.process(id).add_hole(
                    DropClass::Calls.hole_cause(),
                    round.widen(span, sent.calls.end),
                    0,
                );
            }

            if !sent.ranges
                && let Some(span) = hull(&events.ranges.events)
            {
                self.process(id)
                    .add_hole(DropClass::Ranges.hole_cause(), round.widen(span, 0), 0);
            }
        }
    }

    /// Leaves a hole for the part of a process's work that was not sent, and returns its span.
    fn mark_omitted_work(
        &mut self,
        round: &Round,
        id: ProcessId,
        work: &[Event],
        sent: &Selection,
    ) -> Option<Span> {
        let unsent = hull(
            work.iter()
                .filter(|event| !sent.work.contains(&event.start)),
        )?;
        let mut hole = round.widen(unsent, sent.work.end);

        let process = self.process(id);
        // The gap that this work ends would otherwise be blamed on the next work that is sent.
        if let Some(sent_work_ns) = process.sent_work_ns {
            hole.start = hole.start.min(sent_work_ns);
        }
        process.add_hole(DropClass::Work.hole_cause(), hole, 0);
        if round.uncounted[&id] > 0 {
            process.add_hole(HoleCause::SLOW_OUTPUT, hole, round.uncounted[&id]);
        }

        self.totals
            .stand_in_for(hole.clip(Span::new(0, round.span.end)));
        Some(hole)
    }

    /// Writes each process's holes, then its checkpoint, then its end. Processes that come after
    /// `free_bytes` are used up wait for the next round.
    fn write_progress(&mut self, free_bytes: usize) {
        self.processes.retain(|_, process| {
            if self.writer.left_of(free_bytes) == 0 {
                return true;
            }
            process.write_progress(self.released_ns, &mut self.writer);

            let Some(end) = process.due_end(self.released_ns) else {
                return true;
            };
            self.announcer.write_now(end.into(), &mut self.writer);
            false
        });
    }
}

fn span_of(event: &Event) -> Span {
    Span::new(event.start, event.end)
}

/// The span from the first start to the last end.
fn hull<'a>(events: impl IntoIterator<Item = &'a Event>) -> Option<Span> {
    events.into_iter().map(span_of).reduce(Span::hull)
}
