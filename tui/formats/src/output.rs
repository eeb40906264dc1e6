//! What importers and cuts write their frames through.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::codes::Level;
use wire::record::{Header, Metric, Note};
use wire::{Batch, Encoder, EncoderOptions, MetricId, Record};

use crate::{Error, limits};

pub struct Output<'a> {
    encoder: Encoder,
    out: &'a mut dyn Write,
}

impl<'a> Output<'a> {
    /// The recording id comes from the header and `identity`, so importing a file twice gives the same bytes.
    pub fn new(header: Header<String>, identity: impl Hash, out: &'a mut dyn Write) -> Self {
        let recording = FxBuildHasher.hash_one((header.wall_ns, &header.host, identity)) as u32;
        let mut output = Output { encoder: Encoder::new(recording, EncoderOptions::default()), out };
        output.record(header);
        output
    }

    pub fn record(&mut self, record: impl Into<Record>) {
        self.encoder.push_record(&record.into());
    }

    pub fn note(&mut self, id: u32, level: Level, text: &str) {
        self.record(Note { id, level, text: wire::limits::clip(text).to_owned(), ..Note::default() });
    }

    /// The times of `batch` are ones that the format can carry.
    pub fn batch(&mut self, batch: &Batch) {
        let invalid = self.encoder.push_batch(batch);
        debug_assert_eq!(invalid, 0);
    }

    /// Closes the open blocks and writes everything so far.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.encoder.flush();
        self.out.write_all(self.encoder.output()).and_then(|()| self.out.flush()).map_err(Error::Write)?;
        self.encoder.output().clear();
        Ok(())
    }
}

/// The metrics of an import, numbered from 1 in order of appearance.
#[derive(Default)]
pub struct Metrics {
    ids: FxHashMap<String, MetricId>,
    pub all: Vec<Metric<String>>,
}

impl Metrics {
    /// `describe` gives all but the id and the name, and is called only for a new name.
    pub fn id(&mut self, name: &str, describe: impl FnOnce() -> Metric<String>) -> Result<MetricId, Error> {
        let name = wire::limits::clip(name);
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        if self.all.len() == limits::METRICS {
            return Err(Error::limit("the number of metrics", limits::METRICS));
        }
        let id = MetricId(self.all.len() as u32 + 1);
        self.all.push(Metric { id, name: name.to_owned(), ..describe() });
        self.ids.insert(name.to_owned(), id);
        Ok(id)
    }
}

/// Counts things by name, to tell the user what was left out.
#[derive(Default)]
pub struct Tally {
    named: Vec<(String, u64)>,
    others: u64,
}

impl Tally {
    const MAX_NAMES: usize = 24;
    const NAME_CHARS: usize = 48;

    pub fn add(&mut self, name: &str, count: u64) {
        let name = name.char_indices().nth(Self::NAME_CHARS).map_or(name, |(end, _)| &name[..end]);
        if let Some((_, total)) = self.named.iter_mut().find(|(known, _)| known == name) {
            *total += count;
        } else if self.named.len() < Self::MAX_NAMES {
            self.named.push((name.to_owned(), count));
        } else {
            self.others += count;
        }
    }

    pub fn names(&self) -> usize {
        self.named.len()
    }

    /// Such as `A (3), B (1)`, or `None` if nothing was counted.
    pub fn list(&self) -> Option<String> {
        let named = self.named.iter().map(|(name, count)| format!("{name} ({count})"));
        let all: Vec<String> = named.chain((self.others > 0).then(|| format!("others ({})", self.others))).collect();
        (!all.is_empty()).then(|| all.join(", "))
    }
}
