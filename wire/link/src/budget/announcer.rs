//! Sends metadata within a share of the link: new records first, and then all of them over and over
//! for readers that join late.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use wire::encoding::MetadataKey;
use wire::{DefinitionId, Metadata, MetricId, ProcessId, Record, limits};

use super::writer::RoundWriter;

/// Spare room goes to at most one whole repetition in this many rounds.
const ROUNDS_BETWEEN_REPETITIONS: u32 = 6;

/// Keeps a recording's metadata, and decides which record is written next.
pub struct Announcer {
    metadata: Metadata,
    /// The length at which text is cut, because more would hold up the link.
    max_text_bytes: usize,
    /// The records that have never been written, or have changed since.
    unsent: BTreeSet<MetadataKey>,
    /// The definitions that have been used, and whether each has been since it was last written.
    used: FxHashMap<DefinitionId, bool>,
    /// The last record of the repetition that is under way, if one is.
    cursor: Option<MetadataKey>,
    /// The bytes that were written beyond the share, and come out of the next one.
    overrun_bytes: usize,
    rounds_until_repetition: u32,
}

impl Announcer {
    pub fn new(max_text_bytes: usize) -> Self {
        Announcer {
            metadata: Metadata::default(),
            max_text_bytes,
            unsent: BTreeSet::new(),
            used: FxHashMap::default(),
            cursor: None,
            overrun_bytes: 0,
            rounds_until_repetition: ROUNDS_BETWEEN_REPETITIONS,
        }
    }

    /// Takes a metadata record with its key. A definition is written only once it is used.
    pub fn push(&mut self, key: MetadataKey, record: &Record) {
        let mut record = record.clone();
        if let Some(text) = long_text(&mut record) {
            self.shorten(text);
        }
        let is_new = self.metadata.absorb(&record);
        if is_new && !matches!(key, MetadataKey::Definition(_)) {
            self.unsent.insert(key);
        }

        if self.used.len().max(self.unsent.len()) > 2 * limits::DEFINITIONS {
            self.used
                .retain(|&id, _| self.metadata.definition(id).is_some());
            self.unsent.retain(|&key| self.metadata.get(key).is_some());
        }
    }

    /// Cuts a long text. A checksum of the whole keeps texts apart that differ only in what is cut.
    fn shorten(&self, text: &mut String) {
        if text.len() <= self.max_text_bytes {
            return;
        }
        let checksum = wire::frame::CRC.checksum(text.as_bytes());
        let suffix = format!("... (cut, {checksum:08x})");
        let max_bytes = self.max_text_bytes.min(limits::TEXT_BYTES - suffix.len());
        let length = limits::clip_to(text, max_bytes).len();
        text.truncate(length);
        *text += &suffix;
    }

    /// Writes a record at once, and keeps it for repetition.
    pub fn write_now(&mut self, record: Record, writer: &mut RoundWriter) {
        self.metadata.absorb(&record);
        writer.write(&record);
    }

    pub fn has_ended(&self, process: ProcessId) -> bool {
        self.metadata
            .get(MetadataKey::ProcessEnd(process))
            .is_some()
    }

    /// Whether the metric's record is no longer waiting to be written.
    pub fn has_described(&self, metric: MetricId) -> bool {
        !self.unsent.contains(&MetadataKey::Metric(metric))
    }

    /// The id of a shape's name, or 0 if there is no such shape.
    pub fn name_of(&self, shape: DefinitionId) -> DefinitionId {
        let Some(Record::Shape(shape)) = self.metadata.definition(shape) else {
            return DefinitionId(0);
        };
        shape.name
    }

    /// Notes that the stream refers to a definition, and so to the names in it.
    pub fn use_definition(&mut self, id: DefinitionId) {
        for id in self.metadata.names_in(id).into_iter().chain([id]) {
            if self.metadata.definition(id).is_none() {
                continue;
            }
            let is_first_use = self.used.insert(id, true).is_none();
            if is_first_use {
                self.unsent.insert(MetadataKey::Definition(id));
            }
        }
    }

    /// Writes the new records that events make no sense without: the header, devices, processes and
    /// metrics.
    pub fn write_essentials(&mut self, writer: &mut RoundWriter, mut free_bytes: usize) {
        while free_bytes > 0
            && self
                .unsent
                .first()
                .is_some_and(|key| *key < MetadataKey::Definition(DefinitionId(0)))
            && let Some(bytes) = self.write_one_new(writer)
        {
            free_bytes = free_bytes.saturating_sub(bytes);
        }
    }

    /// Writes new records until `free_bytes` are used up.
    pub fn write_new(&mut self, writer: &mut RoundWriter, mut free_bytes: usize) {
        while free_bytes > 0
            && let Some(bytes) = self.write_one_new(writer)
        {
            free_bytes = free_bytes.saturating_sub(bytes);
        }
    }

    /// Writes one round's share of new and repeated records. It must be called once a round.
    pub fn write_share(&mut self, writer: &mut RoundWriter, share: usize) {
        self.rounds_until_repetition = self.rounds_until_repetition.saturating_sub(1);
        let mut spent = self.overrun_bytes;
        while spent < share
            && let Some(bytes) = self.write_next(writer)
        {
            spent += bytes;
        }
        self.overrun_bytes = spent.saturating_sub(share);
    }

    /// Writes new and repeated records into `free_bytes` that nothing else needs.
    pub fn write_spare(&mut self, writer: &mut RoundWriter, mut free_bytes: usize) {
        while free_bytes > 0
            && let Some(bytes) = self.write_next(writer)
        {
            free_bytes = free_bytes.saturating_sub(bytes);
        }
    }

    /// Writes the first new record and returns its size, or returns `None` if there is none.
    fn write_one_new(&mut self, writer: &mut RoundWriter) -> Option<usize> {
        let key = self.unsent.pop_first()?;
        Some(
            self.metadata
                .get(key)
                .map_or(0, |record| writer.write(record)),
        )
    }

    /// Writes a new record, or else repeats one, and returns its size. Returns `None` if there is
    /// nothing more to do in this round.
    fn write_next(&mut self, writer: &mut RoundWriter) -> Option<usize> {
        if let Some(bytes) = self.write_one_new(writer) {
            return Some(bytes);
        }
        if self.cursor.is_none() {
            if self.rounds_until_repetition > 0 {
                return None;
            }
            self.rounds_until_repetition = ROUNDS_BETWEEN_REPETITIONS;
        }

        self.cursor = self.metadata.key_after(self.cursor);
        let record = self.metadata.to_repeat(self.cursor?, &mut self.used);
        Some(record.map_or(0, |record| writer.write(record)))
    }
}

/// The text of a metadata record that can be long enough to hold up a link.
fn long_text(record: &mut Record) -> Option<&mut String> {
    match record {
        Record::Name(name) => Some(&mut name.text),
        Record::Note(note) => Some(&mut note.text),
        Record::Header(header) => Some(&mut header.command),
        Record::Checkpoint(_)
        | Record::Shape(_)
        | Record::Stack(_)
        | Record::Metric(_)
        | Record::Device(_)
        | Record::Process(_)
        | Record::Thread(_)
        | Record::ProcessEnd(_)
        | Record::Hole(_)
        | Record::Exit(_)
        | Record::End(_)
        | Record::Trigger(_)
        | Record::Cut(_)
        | Record::Outline(_)
        | Record::Output(_)
        | Record::Totals(_)
        | Record::Stalls(_)
        | Record::Holdings(_)
        | Record::Counter(_)
        | Record::Counts(_) => None,
    }
}
