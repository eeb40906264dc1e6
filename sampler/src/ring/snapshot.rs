//! Writes pieces of the ring as one trace. It has a thread of its own, so a slow disk costs the recording nothing.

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

use super::buffer::Piece;
use crate::sinks::excerpt::Excerpt;
use crate::sinks::output::{self, Output};

/// Gets the path of the snapshot, or why there is none.
pub type Asker = Sender<Result<PathBuf, String>>;

pub struct Snapshot {
    pub span: Span,
    /// The first is the one that it was taken for.
    pub triggers: Vec<Trigger<String>>,
    pub pieces: Vec<Arc<Piece>>,
    /// Those that are too old for the pieces to have them.
    pub open_ranges: Vec<Batch>,
    /// Of the pieces that came after the trigger.
    pub later_bytes: usize,
    pub askers: Vec<Asker>,
}

impl Snapshot {
    /// Returns the file, which is on disk by then.
    pub fn write(&self, recording: u32, path: &Path, min_free: Option<u64>) -> Result<File> {
        output::restore_folder_of(path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut file = Output::claim(path, false, min_free)?.file;
        let cut_short = || format!("{} is cut short", path.display());
        let mut excerpt = Excerpt::new(recording, self.span, EncoderOptions::default());
        let (mut triggers, mut open_ranges) = (self.triggers.iter(), self.open_ranges.iter());
        let (mut unpacker, mut batch) = (Unpacker::default(), Batch::default());
        for piece in &self.pieces {
            let (mut splitter, mut bytes) = (Splitter::default(), &piece.bytes[..]);
            while let Some(next) = splitter.next_piece(&mut bytes) {
                let Ok(frame) = next.frame else { continue };
                match Content::parse(&frame)? {
                    Content::Block(block) => {
                        unpacker.unpack(&block, &mut batch)?;
                        excerpt.push_events(&batch, |event| Span::new(event.start, event.end).falls_in(self.span));
                    }
                    Content::Record(Record::Hole(hole)) if hole.end_ns < self.span.start => {}
                    Content::Record(record) => excerpt.push_record(&record),
                    Content::Unknown => {}
                }
                // Right behind the header, so that a viewer knows where to open before it has read the rest.
                triggers.by_ref().for_each(|trigger| excerpt.push_record(&trigger.clone().into()));
                open_ranges.by_ref().for_each(|range| excerpt.push_events(range, |_| true));
            }
            file.write_all(&excerpt.take_output()).with_context(cut_short)?;
        }
        excerpt.close();
        file.write_all(&excerpt.take_output()).and_then(|()| file.sync_data()).with_context(cut_short)?;
        Ok(file)
    }
}
