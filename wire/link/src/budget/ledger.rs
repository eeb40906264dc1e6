//! Counts all GPU work, and reports it for as long as some of it is left out.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::announcer::Announcer;
use super::busy::{Stretch, Union};
use super::line::Line;
use wire::measure::{Span, Tally};
use wire::record::{Subject, Totals, WorkTotal};
use wire::{DefinitionId, DeviceId, Event, Kind, ProcessId, limits};

const ENTRIES_A_RECORD: usize = 48;

/// A new series starts once the table has this many entries of which most are idle, or it is full.
const ENTRIES_WORTH_SHEDDING: usize = 128;

/// After the last omission the table is sent this often, in case frames are lost.
const TABLES_AFTERWARDS: u8 = 3;

const BIN_BYTES: usize = 4;

#[derive(Default)]
pub struct Ledger {
    since_ns: u64,
    entries: FxHashMap<(ProcessId, DeviceId, Subject), Entry>,
    devices: BTreeMap<DeviceId, Union>,
    /// Time whose work was left out, and has no outline yet. Earlier time gets no second one.
    unoutlined: Span,
    outlined_ns: u64,
    /// No work has been sent since, so the gap after the last that was left out has not ended.
    is_gap_open: bool,
    tables_owed: u8,
    /// Whether the series has anything that only its tables tell.
    is_needed: bool,
    /// Records of a table that is on its way, and the bytes by which earlier ones overran their share.
    unsent: VecDeque<Totals>,
    debt: usize,
}

#[derive(Default)]
struct Entry {
    earlier: Tally,
    /// Since the last table.
    recent: Tally,
    bytes: u64,
}

impl Ledger {
    pub fn begin(&mut self, begin_ns: u64) {
        self.since_ns = begin_ns;
    }

    /// Returns how many the table had no room for.
    pub fn count(&mut self, process: ProcessId, work: &[Event], announcer: &Announcer) -> u64 {
        let (mut names, mut stretches) = (FxHashMap::default(), BTreeMap::<DeviceId, Vec<Stretch>>::new());
        let mut uncounted = 0;
        for event in work {
            let op = match event.kind {
                Kind::Kernel => *names.entry(event.op).or_insert_with(|| announcer.name_of(event.definition()).0),
                _ => event.op,
            };
            let (subject, span) = (Subject { kind: event.kind, op }, Span::new(event.start, event.end));
            stretches.entry(event.device).or_default().push(Stretch { span, first: subject, last: subject });
            let key = (process, event.device, subject);
            if self.entries.len() >= limits::TOTALS_ENTRIES && !self.entries.contains_key(&key) {
                uncounted += 1;
                continue;
            }
            let entry = self.entries.entry(key).or_default();
            entry.recent.add(event.duration());
            if matches!(event.kind, Kind::Copy | Kind::Memset) {
                entry.bytes = entry.bytes.saturating_add(event.value.max(0) as u64);
            }
        }
        stretches.into_iter().for_each(|(device, work)| self.devices.entry(device).or_default().add(work));
        uncounted
    }

    /// Work in `span` was left out.
    pub fn stand_in_for(&mut self, span: Span) {
        self.is_gap_open = true;
        (self.tables_owed, self.is_needed) = (TABLES_AFTERWARDS, true);
        let span = if self.unoutlined.is_empty() { span } else { span.hull(self.unoutlined) };
        self.unoutlined = span.clip(Span::new(self.outlined_ns, u64::MAX));
    }

    /// All work up to `until_ns` was sent. Only we can tell how long the gap before the first of it was.
    pub fn go_on_in_detail(&mut self, until_ns: u64, has_work: bool) {
        if self.is_gap_open {
            (self.unoutlined.end, self.is_gap_open) = (until_ns, !has_work);
        }
    }

    /// Only settled time is outlined: a kernel that is still running would look like idle time.
    pub fn write_outlines(&mut self, settled_ns: u64, share: usize, line: &mut Line) {
        let span = self.unoutlined.clip(Span::new(0, settled_ns));
        if span.is_empty() {
            return;
        }
        (self.unoutlined.start, self.outlined_ns) = (span.end, span.end);
        let bins = (share / BIN_BYTES / self.devices.len().max(1)).clamp(4, 500);
        for outline in self.devices.iter().filter_map(|(&device, union)| union.outline(device, span, bins)) {
            line.write(&outline);
        }
    }

    pub fn write_totals(
        &mut self,
        until_ns: u64,
        settled_ns: u64,
        share: usize,
        line: &mut Line,
        names: &mut Announcer,
    ) {
        if self.unsent.is_empty() && self.debt < share {
            let idle = self.entries.values().filter(|entry| entry.recent.count == 0).count();
            let is_stale = self.entries.len() > ENTRIES_WORTH_SHEDDING && idle > self.entries.len() / 2;
            if (is_stale && settled_ns == until_ns) || self.entries.len() >= limits::TOTALS_ENTRIES {
                self.end_series(until_ns, names);
            } else if self.tables_owed > 0 {
                self.tables_owed -= 1;
                let table = self.table(until_ns, names);
                self.unsent.extend(table);
            }
        }
        while let Some(record) = (self.debt < share).then(|| self.unsent.pop_front()).flatten() {
            self.debt += line.write(&record);
        }
        self.debt = self.debt.saturating_sub(share);
    }

    pub fn close(&mut self, until_ns: u64, line: &mut Line, names: &mut Announcer) {
        self.end_series(until_ns, names);
        self.unsent.drain(..).for_each(|record| _ = line.write(&record));
    }

    /// No later table makes good the last one, so it is sent twice.
    fn end_series(&mut self, until_ns: u64, names: &mut Announcer) {
        if std::mem::take(&mut self.is_needed) {
            let table = self.table(until_ns, names);
            self.unsent.extend(table.iter().chain(&table).cloned());
        }
        self.entries.clear();
        (self.since_ns, self.tables_owed) = (until_ns, 0);
        self.devices.values_mut().for_each(|union| union.reported_ns += union.total(DeviceId(0), until_ns).busy_ns);
    }

    fn table(&mut self, until_ns: u64, names: &mut Announcer) -> Vec<Totals> {
        let mut work = Vec::with_capacity(self.entries.len());
        for (&(process, device, subject), entry) in &mut self.entries {
            let recent = std::mem::take(&mut entry.recent);
            entry.earlier.merge(&recent);
            if subject.kind.is_defined() {
                names.use_definition(DefinitionId(subject.op));
            }
            let Tally { count, total_ns, min_ns, max_ns } = entry.earlier;
            let (bytes, extremes) = (entry.bytes, [min_ns, max_ns]);
            let recent_extremes = (recent.count > 0).then_some([recent.min_ns, recent.max_ns]);
            work.push(WorkTotal { process, device, subject, count, total_ns, bytes, extremes, recent_extremes });
        }
        let record = |(index, part): (usize, &[WorkTotal])| Totals {
            since_ns: self.since_ns,
            until_ns,
            entries: work.len() as u32,
            first_entry: (index * ENTRIES_A_RECORD) as u32,
            devices: self.devices.iter().map(|(&device, union)| union.total(device, until_ns)).collect(),
            work: part.to_vec(),
        };
        work.chunks(ENTRIES_A_RECORD).enumerate().map(record).collect()
    }
}
