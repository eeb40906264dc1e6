//! Open ranges, and finished ones waiting to be sent.
//!
//! Whatever has happened since the last flush is also in the spool's journal, for a process that ends with `_exit` or
//! is killed.

use std::collections::hash_map::Entry;

use cupti::clock::monotonic_ns;
use rustc_hash::FxHashMap;
use wire::block::RowBlock;
use wire::codes::Level;
use wire::probe::JournalSent;
use wire::probe::spool;
use wire::{Event, Kind};

use crate::outbox::{Outbox, Parcel};
use crate::spool::Journal;
use crate::system;

/// The memory that open ranges may take. A program that never closes them must not grow for ever.
const OPEN_BYTES: usize = 4 << 20;

/// Room for the longest domain and text together.
type Rows = RowBlock<{ 16 << 10 }, { 2 * wire::limits::TEXT_BYTES + 16 }>;

/// Who calls, when, and in which domain.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: u64,
    pub thread: u32,
    pub domain: &'static str,
}

struct Open {
    event: Event,
    domain: &'static str,
    text: Box<str>,
    announced: bool,
}

#[derive(Default)]
struct Stack {
    ranges: Vec<Open>,
    /// Pushes that found no room, whose pops must not close an outer range.
    skipped: usize,
}

#[derive(Default)]
pub struct Annotations {
    /// By thread and domain. Empty stacks are removed, since threads come and go.
    stacks: FxHashMap<(u32, &'static str), Stack>,
    started: FxHashMap<u32, Open>,
    open_bytes: usize,
    /// What this recording has been warned of.
    warnings: Vec<String>,
    last_id: u32,
    finished: Finished,
    journal: Option<Journal>,
}

struct Finished(Box<Rows>);

impl Default for Finished {
    fn default() -> Self {
        Finished(Box::new(Rows::new(wire::ProcessId::NODE)))
    }
}

impl Open {
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.text.len()
    }
}

impl Annotations {
    pub fn mark(&mut self, outbox: &Outbox, at: Moment, text: &str) {
        let event = Event { kind: Kind::Mark, start: at.time, end: at.time, lane: at.thread, ..Event::default() };
        self.finish(outbox, event, at.domain, wire::limits::clip(text));
    }

    /// Returns the depth of the new range, from 0.
    pub fn push(&mut self, outbox: &Outbox, at: Moment, text: &str) -> usize {
        let key = (at.thread, at.domain);
        let has_skipped = self.stacks.get(&key).is_some_and(|stack| stack.skipped > 0);
        let open = if has_skipped { None } else { self.open(outbox, at, text, 0) };
        let stack = match (self.stacks.entry(key), &open) {
            (Entry::Vacant(_), None) => return 0,
            (entry, _) => entry.or_default(),
        };
        stack.skipped += usize::from(open.is_none());
        stack.ranges.extend(open);
        stack.ranges.len() + stack.skipped - 1
    }

    /// Returns the depth of the range that ended, if one did. `late_text` is for a range that was opened without any.
    pub fn pop(&mut self, outbox: &Outbox, at: Moment, late_text: &str) -> Option<usize> {
        let Entry::Occupied(mut entry) = self.stacks.entry((at.thread, at.domain)) else { return None };
        let stack = entry.get_mut();
        let ended = if stack.skipped > 0 { None } else { stack.ranges.pop() };
        stack.skipped = stack.skipped.saturating_sub(1);
        let depth = stack.ranges.len() + stack.skipped;
        if depth == 0 {
            entry.remove();
        }
        self.close(outbox, ended, at.time, late_text);
        Some(depth)
    }

    /// Returns the id to end it with, or 0.
    pub fn start(&mut self, outbox: &Outbox, at: Moment, text: &str) -> u32 {
        let Some(open) = self.open(outbox, at, text, Event::UNNESTED) else { return 0 };
        self.started.insert(self.last_id, open);
        self.last_id
    }

    pub fn end(&mut self, outbox: &Outbox, id: u32, time: u64, late_text: &str) {
        let ended = self.started.remove(&id);
        self.close(outbox, ended, time, late_text);
    }

    pub fn warn_once(&mut self, outbox: &Outbox, text: &str) {
        if !self.warnings.iter().any(|earlier| earlier == text) {
            self.warnings.push(text.to_owned());
            system::without_signals(|| outbox.note(Level::WARNING, text));
        }
    }

    fn open(&mut self, outbox: &Outbox, at: Moment, text: &str, value: i64) -> Option<Open> {
        if self.open_bytes >= OPEN_BYTES {
            let text = "it has too many NVTX ranges open, so new ones are left out. Close each range that is opened";
            self.warn_once(outbox, text);
            return None;
        }
        self.last_id = self.last_id.wrapping_add(1).max(1);
        let event = Event { start: at.time, lane: at.thread, correlation: self.last_id, value, ..Event::default() };
        let open = Open { event, domain: at.domain, text: wire::limits::clip(text).into(), announced: false };
        self.open_bytes += open.bytes();
        self.make_journal_room(outbox, open.domain, &open.text);
        self.write_journal(&Event { kind: Kind::OpenRange, ..event }, open.domain, &open.text);
        Some(open)
    }

    fn close(&mut self, outbox: &Outbox, open: Option<Open>, time: u64, late_text: &str) {
        if let Some(open) = open {
            self.open_bytes -= open.bytes();
            let range = Event { kind: Kind::Range, end: time.max(open.event.start), ..open.event };
            // NVTX would let the end rename any range. But the sampler may have acted on the first name already, as for
            // `--capture-range`, and waits for a range of that name to end.
            let text = if open.text.is_empty() { wire::limits::clip(late_text) } else { &open.text };
            self.finish(outbox, range, open.domain, text);
        }
    }

    fn finish(&mut self, outbox: &Outbox, event: Event, domain: &str, text: &str) {
        self.make_journal_room(outbox, domain, text);
        while !self.finished.0.push_labelled(&event, domain, text) {
            self.flush_on_program_thread(outbox);
        }
        self.write_journal(&event, domain, text);
    }

    fn make_journal_room(&mut self, outbox: &Outbox, domain: &str, text: &str) {
        if self.journal.as_ref().is_some_and(|journal| !journal.has_room_for(domain, text)) {
            self.flush_on_program_thread(outbox);
        }
    }

    fn write_journal(&mut self, event: &Event, domain: &str, text: &str) {
        if let Some(journal) = &mut self.journal {
            journal.append(&spool::Entry::new(event, domain, text));
        }
    }

    /// A handler that called `exit` in the middle of this would keep the outbox locked for good.
    fn flush_on_program_thread(&mut self, outbox: &Outbox) {
        system::without_signals(|| self.flush(outbox));
    }

    /// Sends what has finished, and announces the ranges that are still open, so that a kill cannot hide them.
    pub fn flush(&mut self, outbox: &Outbox) {
        let now = monotonic_ns();
        let rows = &mut self.finished.0;
        let mut parcel = Parcel::default();
        let stacked = self.stacks.values_mut().flat_map(|stack| &mut stack.ranges);
        for open in stacked.chain(self.started.values_mut()).filter(|open| !open.announced) {
            open.announced = true;
            let event = Event { kind: Kind::OpenRange, end: now.max(open.event.start), ..open.event };
            while !rows.push_labelled(&event, open.domain, &open.text) {
                parcel.take_rows(rows);
            }
        }
        parcel.take_rows(rows);
        // In one parcel with the events, so that the sampler gets each of them from the stream or from the journal.
        if let Some(generation) = self.journal.as_ref().and_then(Journal::generation) {
            parcel.add(&JournalSent { generation });
        }
        outbox.offer(parcel);
        self.journal.iter_mut().for_each(Journal::start_next_generation);
    }

    pub fn keep_journal(&mut self, outbox: &Outbox, journal: Journal) {
        self.flush(outbox);
        self.journal = Some(journal);
    }

    /// Ids go on counting, so that one from an earlier recording cannot end a new range.
    pub fn forget(&mut self) {
        *self = Annotations { last_id: self.last_id, ..Self::default() };
    }
}
