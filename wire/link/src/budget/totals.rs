//! Counts all GPU work, and reports it for as long as some of it is left out.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use wire::kinds::{OpField, ValueField};
use wire::measure::{Span, Tally};
use wire::record::{BusyTotal, Subject, Totals, WorkTotal};
use wire::{DefinitionId, DeviceId, Event, ProcessId, limits};

use super::announcer::Announcer;
use super::busy::{BusyInterval, BusyTime};
use super::writer::RoundWriter;

const ENTRIES_PER_RECORD: usize = 48;

/// A new series starts once the table has more entries than this and most are idle, or it is full.
const MAX_MOSTLY_IDLE_ENTRIES: usize = 128;

/// The number of tables that follow the last omission, in case frames are lost.
const TABLES_AFTER_OMISSION: u8 = 3;

/// The approximate size of one bin of an outline.
const BIN_BYTES: usize = 4;

/// The sums that [`Totals`] and [`Outline`](wire::record::Outline) records are made from.
#[derive(Default)]
pub struct RunningTotals {
    /// The start of the current series of tables.
    since_ns: u64,
    entries: FxHashMap<EntryKey, Entry>,
    devices: BTreeMap<DeviceId, BusyTime>,
    /// The time whose work was left out, and which has no outline yet.
    pending_outline: Span,
    /// The end of the last outline. Earlier time gets no second one.
    outlined_ns: u64,
    /// Whether no work has been sent since the last omission, so that the gap after it goes on.
    is_gap_open: bool,
    /// The number of tables still to send.
    pending_tables: u8,
    /// Whether the series has work that only its tables tell of.
    has_omissions: bool,
    /// The records of a table that is on its way.
    unsent: VecDeque<Totals>,
    /// The bytes that were written beyond the share, and come out of the next one.
    overrun_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EntryKey {
    process: ProcessId,
    device: DeviceId,
    subject: Subject,
}

#[derive(Default)]
struct Entry {
    /// The durations up to the last table.
    earlier: Tally,
    /// The durations since the last table.
    recent: Tally,
    bytes: u64,
}

impl Entry {
    /// Makes the entry's row for a new table, from which the next recent durations count.
    fn take_row(&mut self, key: EntryKey) -> WorkTotal {
        let recent = std::mem::take(&mut self.recent);
        self.earlier.merge(&recent);
        let recent_extremes = if recent.count > 0 {
            Some([recent.min_ns, recent.max_ns])
        } else {
            None
        };
        WorkTotal {
            process: key.process,
            device: key.device,
            subject: key.subject,
            count: self.earlier.count,
            total_ns: self.earlier.total_ns,
            bytes: self.bytes,
            extremes: [self.earlier.min_ns, self.earlier.max_ns],
            recent_extremes,
        }
    }
}

impl RunningTotals {
    pub fn begin_at(&mut self, begin_ns: u64) {
        self.since_ns = begin_ns;
    }

    /// Counts GPU work, and returns the number of events for which the table had no room.
    pub fn count(&mut self, process: ProcessId, work: &[Event], announcer: &Announcer) -> u64 {
        let mut names_of_shapes = FxHashMap::default();
        let mut intervals = BTreeMap::<DeviceId, Vec<BusyInterval>>::new();
        let mut uncounted = 0;
        for event in work {
            let info = event.kind.info();
            let mut subject = Subject {
                kind: event.kind,
                op: event.op,
            };
            if info.op == OpField::Shape {
                let name = names_of_shapes
                    .entry(event.op)
                    .or_insert_with(|| announcer.name_of(event.definition()));
                subject.op = name.0;
            }
            let span = Span::new(event.start, event.end);
            intervals
                .entry(event.device)
                .or_default()
                .push(BusyInterval {
                    span,
                    first: subject,
                    last: subject,
                });

            let key = EntryKey {
                process,
                device: event.device,
                subject,
            };
            if self.is_full() && !self.entries.contains_key(&key) {
                uncounted += 1;
                continue;
            }
            let entry = self.entries.entry(key).or_default();
            entry.recent.add(event.duration());
            if info.value == ValueField::Bytes {
                entry.bytes = entry.bytes.saturating_add(event.value.max(0) as u64);
            }
        }

        for (device, intervals) in intervals {
            self.devices.entry(device).or_default().add(intervals);
        }
        uncounted
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= limits::TOTALS_ENTRIES
    }

    /// Notes that work in `span` was left out, so that tables and an outline must stand in for it.
    pub fn stand_in_for(&mut self, mut span: Span) {
        self.is_gap_open = true;
        self.has_omissions = true;
        self.pending_tables = TABLES_AFTER_OMISSION;

        if !self.pending_outline.is_empty() {
            span = span.hull(self.pending_outline);
        }
        self.pending_outline = span.clip(Span::new(self.outlined_ns, u64::MAX));
    }

    /// Notes that all of a round's work, up to `until_ns`, was sent. After an omission the outline
    /// goes on to the first such work, because only this end knows how long the gap before it was.
    pub fn note_all_sent(&mut self, until_ns: u64, has_work: bool) {
        if self.is_gap_open {
            self.pending_outline.end = until_ns;
            self.is_gap_open = !has_work;
        }
    }

    /// Writes the pending outlines up to `settled_ns`. In later time, a kernel that is still
    /// running would look like idle time.
    pub fn write_outlines(&mut self, settled_ns: u64, share: usize, writer: &mut RoundWriter) {
        let span = self.pending_outline.clip(Span::new(0, settled_ns));
        if span.is_empty() {
            return;
        }
        self.pending_outline.start = span.end;
        self.outlined_ns = span.end;

        let bins = (share / BIN_BYTES / self.devices.len().max(1)).clamp(4, 500);
        for (&device, busy) in &self.devices {
            if let Some(outline) = busy.outline(device, span, bins) {
                writer.write(&outline);
            }
        }
    }

    /// Writes one round's share of tables. It must be called once a round.
    pub fn write_tables(
        &mut self,
        until_ns: u64,
        settled_ns: u64,
        share: usize,
        writer: &mut RoundWriter,
        announcer: &mut Announcer,
    ) {
        let mut spent = self.overrun_bytes;
        if self.unsent.is_empty() && spent < share {
            if self.is_full() || (settled_ns == until_ns && self.is_mostly_idle()) {
                self.end_series(until_ns, announcer);
            } else if self.pending_tables > 0 {
                self.pending_tables -= 1;
                let table = self.make_table(until_ns, announcer);
                self.unsent.extend(table);
            }
        }

        while spent < share
            && let Some(record) = self.unsent.pop_front()
        {
            spent += writer.write(&record);
        }
        self.overrun_bytes = spent.saturating_sub(share);
    }

    fn is_mostly_idle(&self) -> bool {
        let idle = self
            .entries
            .values()
            .filter(|entry| entry.recent.count == 0)
            .count();
        self.entries.len() > MAX_MOSTLY_IDLE_ENTRIES && idle > self.entries.len() / 2
    }

    /// Ends the series, and writes all that is left whatever room it takes.
    pub fn close(&mut self, until_ns: u64, writer: &mut RoundWriter, announcer: &mut Announcer) {
        self.end_series(until_ns, announcer);
        for record in self.unsent.drain(..) {
            writer.write(&record);
        }
    }

    fn end_series(&mut self, until_ns: u64, announcer: &mut Announcer) {
        if self.has_omissions {
            // No later table makes good the last one, so it is sent twice.
            let table = self.make_table(until_ns, announcer);
            self.unsent.extend(table.clone());
            self.unsent.extend(table);
        }

        self.has_omissions = false;
        self.entries.clear();
        self.since_ns = until_ns;
        self.pending_tables = 0;
        for busy in self.devices.values_mut() {
            busy.end_series(until_ns);
        }
    }

    /// Makes the records of one table.
    fn make_table(&mut self, until_ns: u64, announcer: &mut Announcer) -> Vec<Totals> {
        let mut rows = Vec::with_capacity(self.entries.len());
        for (&key, entry) in &mut self.entries {
            if key.subject.kind.is_defined() {
                announcer.use_definition(DefinitionId(key.subject.op));
            }
            rows.push(entry.take_row(key));
        }

        let devices: Vec<BusyTotal> = self
            .devices
            .iter()
            .map(|(&device, busy)| busy.total(device, until_ns))
            .collect();
        let mut records = Vec::new();
        for (index, part) in rows.chunks(ENTRIES_PER_RECORD).enumerate() {
            records.push(Totals {
                since_ns: self.since_ns,
                until_ns,
                entries: rows.len() as u32,
                first_entry: (index * ENTRIES_PER_RECORD) as u32,
                devices: devices.clone(),
                work: part.to_vec(),
            });
        }
        records
    }
}
