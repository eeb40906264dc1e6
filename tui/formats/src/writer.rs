//! Writes records and events as a trace in our format. Importers and cuts both end here.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use rustc_hash::FxBuildHasher;
use wire::codes::Level;
use wire::record::{Header, Note};
use wire::{Batch, Encoder, EncoderOptions, Record};

use crate::Error;

/// An [`Encoder`] with the place that its frames go to. Nothing is written before
/// [`flush`](Self::flush).
pub struct TraceWriter<'a> {
    encoder: Encoder,
    out: &'a mut dyn Write,
}

impl<'a> TraceWriter<'a> {
    /// The recording's id comes from the header and `identity`, so importing a file twice gives the
    /// same bytes.
    pub fn new(header: Header<String>, identity: impl Hash, out: &'a mut dyn Write) -> Self {
        let recording = FxBuildHasher.hash_one((header.wall_ns, &header.host, identity)) as u32;
        let mut writer = TraceWriter {
            encoder: Encoder::new(recording, EncoderOptions::default()),
            out,
        };
        writer.record(header);
        writer
    }

    pub fn record(&mut self, record: impl Into<Record>) {
        self.encoder.push_record(&record.into());
    }

    pub fn records(&mut self, records: impl IntoIterator<Item = impl Into<Record>>) {
        for record in records {
            self.record(record);
        }
    }

    /// Adds a note, which replaces any earlier one with the same id.
    pub fn note(&mut self, id: u32, level: Level, text: &str) {
        self.record(Note {
            id,
            level,
            text: wire::limits::clip(text).to_owned(),
            ..Note::default()
        });
    }

    /// Adds events. Their times must be ones that the format can carry.
    pub fn batch(&mut self, batch: &Batch) {
        let invalid = self.encoder.push_batch(batch);
        debug_assert_eq!(invalid, 0);
    }

    /// Closes the open blocks and writes everything so far.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.encoder.flush();
        self.out
            .write_all(self.encoder.output())
            .map_err(Error::Write)?;
        self.out.flush().map_err(Error::Write)?;
        self.encoder.output().clear();
        Ok(())
    }
}
