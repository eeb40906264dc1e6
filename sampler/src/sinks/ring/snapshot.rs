//! A span of the ring that is to be written as one trace.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use wire::block::Unpacker;
use wire::measure::Span;
use wire::record::Trigger;
use wire::{Batch, Content, EncoderOptions, Record, Splitter};

use super::buffer::Segment;
use crate::sinks::excerpt::Excerpt;
use crate::system::storage::output_file::{self, OutputFile};

/// Takes the path of a snapshot, or the reason why there is none, to whoever asked for it.
pub type ReplySender = Sender<Result<PathBuf, String>>;

pub struct Snapshot {
    pub span: Span,
    /// The triggers within the span. The first is the one that the snapshot was taken for.
    pub triggers: Vec<Trigger<String>>,
    pub segments: Vec<Arc<Segment>>,
    /// The open ranges that are too old for the segments to have them.
    pub open_ranges: Vec<Batch>,
    /// The size of the segments that came after the trigger.
    pub later_bytes: usize,
    pub requesters: Vec<ReplySender>,
}

impl Snapshot {
    /// Writes the snapshot and returns its file, which is on disk by then.
    pub fn write(&self, recording: u32, path: &Path, min_free: Option<u64>) -> Result<File> {
        output_file::restore_folder_of(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let mut file = OutputFile::claim(path, false, min_free)?.file;
        let cut_short = format!("{} is cut short", path.display());

        let mut copier = SegmentCopier {
            snapshot: self,
            excerpt: Excerpt::new(recording, self.span, EncoderOptions::default()),
            unpacker: Unpacker::default(),
            batch: Batch::default(),
            has_begun: false,
        };
        for segment in &self.segments {
            copier.copy(segment)?;
            file.write_all(&copier.excerpt.take_output())
                .with_context(|| cut_short.clone())?;
        }

        copier.excerpt.close();
        file.write_all(&copier.excerpt.take_output())
            .and_then(|()| file.sync_data())
            .context(cut_short)?;
        Ok(file)
    }
}

/// Decodes segments, and encodes again what lies within a snapshot's span.
struct SegmentCopier<'a> {
    snapshot: &'a Snapshot,
    excerpt: Excerpt,
    unpacker: Unpacker,
    batch: Batch,
    /// Whether the first frame, which is the header, has been copied.
    has_begun: bool,
}

impl SegmentCopier<'_> {
    fn copy(&mut self, segment: &Segment) -> Result<()> {
        let span = self.snapshot.span;
        let mut splitter = Splitter::default();
        let mut bytes = &segment.bytes[..];
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            let Ok(frame) = piece.frame else { continue };
            match Content::parse(&frame)? {
                Content::Block(block) => {
                    self.unpacker.unpack(&block, &mut self.batch)?;
                    self.excerpt.push_events(&self.batch, |event| {
                        Span::new(event.start, event.end).falls_in(span)
                    });
                }
                Content::Record(Record::Hole(hole)) if hole.end_ns < span.start => {}
                Content::Record(record) => self.excerpt.push_record(&record),
                Content::Unknown => {}
            }
            if !self.has_begun {
                self.has_begun = true;
                self.push_triggers_and_open_ranges();
            }
        }
        Ok(())
    }

    /// Adds what goes right behind the header, so that a viewer knows where to open before it has
    /// read the rest.
    fn push_triggers_and_open_ranges(&mut self) {
        for trigger in &self.snapshot.triggers {
            self.excerpt.push_record(&trigger.clone().into());
        }
        for range in &self.snapshot.open_ranges {
            self.excerpt.push_events(range, |_| true);
        }
    }
}
