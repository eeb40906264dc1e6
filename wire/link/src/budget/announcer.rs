//! Sends standing records within a share of the link: new ones first, then round and round for late joiners.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::line::Line;
use wire::encoding::Key;
use wire::{DefinitionId, Metadata, MetricId, ProcessId, Record, limits};

/// Spare room goes to at most one whole repetition in this many rounds.
const ROUNDS_BETWEEN_REPETITIONS: u32 = 6;

pub struct Announcer {
    metadata: Metadata,
    /// Longer text would hold the link up, and is cut.
    longest_text: usize,
    /// Never written, or changed since.
    fresh: BTreeSet<Key>,
    /// The definitions that have been used, and whether each has been since it was last written.
    used: FxHashMap<DefinitionId, bool>,
    cursor: Option<Key>,
    /// Bytes written beyond the share.
    debt: usize,
    resting_rounds: u32,
}

impl Announcer {
    pub fn new(longest_text: usize) -> Self {
        let (metadata, fresh, used) = Default::default();
        Announcer {
            metadata,
            longest_text,
            fresh,
            used,
            cursor: None,
            debt: 0,
            resting_rounds: ROUNDS_BETWEEN_REPETITIONS,
        }
    }

    /// Returns `false` if the record is not of a standing kind.
    pub fn push(&mut self, record: &Record) -> bool {
        let Some(key) = Key::of(record) else { return false };
        let mut record = record.clone();
        match &mut record {
            Record::Name(name) => self.shorten(&mut name.text),
            Record::Note(note) => self.shorten(&mut note.text),
            Record::Header(header) => self.shorten(&mut header.command),
            _ => {}
        }
        if self.metadata.absorb(&record) && !matches!(key, Key::Definition(_)) {
            self.fresh.insert(key);
        }
        if self.used.len().max(self.fresh.len()) > 2 * limits::DEFINITIONS {
            self.used.retain(|&id, _| self.metadata.definition(id).is_some());
            self.fresh.retain(|&key| self.metadata.get(key).is_some());
        }
        true
    }

    /// A checksum of the whole keeps texts apart that differ only in what is cut.
    fn shorten(&self, text: &mut String) {
        if text.len() > self.longest_text {
            let checksum = wire::frame::CRC.checksum(text.as_bytes());
            let suffix = format!("... (cut, {checksum:08x})");
            let kept = self.longest_text.min(limits::TEXT_BYTES - suffix.len());
            text.truncate((0..=kept).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
            *text += &suffix;
        }
    }

    pub fn write_now(&mut self, record: Record, line: &mut Line) {
        self.metadata.absorb(&record);
        line.write(&record);
    }

    pub fn has_ended(&self, process: ProcessId) -> bool {
        self.metadata.get(Key::ProcessEnd(process)).is_some()
    }

    pub fn has_described(&self, metric: MetricId) -> bool {
        !self.fresh.contains(&Key::Metric(metric))
    }

    /// The name of a shape, or 0.
    pub fn name_of(&self, shape: DefinitionId) -> DefinitionId {
        if let Some(Record::Shape(shape)) = self.metadata.definition(shape) { shape.name } else { DefinitionId(0) }
    }

    pub fn use_definition(&mut self, id: DefinitionId) {
        for id in [self.name_of(id), id] {
            if self.metadata.definition(id).is_some() && self.used.insert(id, true).is_none() {
                self.fresh.insert(Key::Definition(id));
            }
        }
    }

    /// What events make no sense without: the header, devices, processes and metrics.
    pub fn write_facts(&mut self, line: &mut Line, mut room: usize) {
        while room > 0 && self.fresh.first().is_some_and(|key| *key < Key::Definition(DefinitionId(0))) {
            room = room.saturating_sub(self.write_one_fresh(line).unwrap_or(room));
        }
    }

    pub fn write_fresh(&mut self, line: &mut Line, mut room: usize) {
        while room > 0 {
            room = room.saturating_sub(self.write_one_fresh(line).unwrap_or(room));
        }
    }

    /// Call once a round. A record that overruns the share is paid for by the next.
    pub fn write_share(&mut self, line: &mut Line, share: usize) {
        self.resting_rounds = self.resting_rounds.saturating_sub(1);
        while self.debt < share {
            self.debt += self.write_next(line).unwrap_or(share - self.debt);
        }
        self.debt -= share;
    }

    pub fn write_spare(&mut self, line: &mut Line, mut room: usize) {
        while room > 0 {
            room = room.saturating_sub(self.write_next(line).unwrap_or(room));
        }
    }

    fn write_one_fresh(&mut self, line: &mut Line) -> Option<usize> {
        let key = self.fresh.pop_first()?;
        Some(self.metadata.get(key).map_or(0, |record| line.write(record)))
    }

    /// Returns the bytes written, or `None` if there is nothing to do this round.
    fn write_next(&mut self, line: &mut Line) -> Option<usize> {
        if let Some(bytes) = self.write_one_fresh(line) {
            return Some(bytes);
        }
        if self.cursor.is_none() {
            (self.resting_rounds == 0).then(|| self.resting_rounds = ROUNDS_BETWEEN_REPETITIONS)?;
        }
        self.cursor = self.metadata.key_after(self.cursor);
        Some(self.metadata.to_repeat(self.cursor?, &mut self.used).map_or(0, |record| line.write(record)))
    }
}
