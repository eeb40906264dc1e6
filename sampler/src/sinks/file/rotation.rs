//! Cuts a recording into files at points in time, so that each is whole and together they have no
//! seam.
//!
//! Records arrive late. After a cut, the old file therefore stays open until the checkpoints have
//! passed the cut, and the start of the new one waits in memory.

use std::io;
use std::time::{Duration, Instant};

use embedded_io::Write;
use wire::measure::Span;
use wire::record::{End, Hole};
use wire::{Batch, EncoderOptions, Metadata, Record};

use super::backlog::Backlog;
use crate::hub::{Clock, Hub};
use crate::sinks::consumer::{Consumer, Wake};
use crate::sinks::encoder::CHUNK_BYTES;
use crate::sinks::excerpt::{Excerpt, Watermarks};

/// The consumer that writes a recording as a row of files.
pub struct Rotation {
    recording: u32,
    clock: Clock,
    /// The size at which a file is cut.
    file_bytes: u64,
    flush_period: Duration,
    backlog: Backlog,
    metadata: Metadata,
    watermarks: Watermarks,
    current: Excerpt,
    /// How much of the current file has been written.
    written_bytes: u64,
    /// The start of the next file, from a cut until the current file is whole.
    next: Option<Excerpt>,
}

impl Rotation {
    pub fn new(hub: &Hub, file_bytes: u64, flush_period: Duration, backlog: Backlog) -> Self {
        let mut current = Excerpt::new(hub.recording, Span::ALL, EncoderOptions::default());
        current.part = 1;
        Rotation {
            recording: hub.recording,
            clock: hub.clock,
            file_bytes,
            flush_period,
            backlog,
            metadata: Metadata::default(),
            watermarks: Watermarks::default(),
            current,
            written_bytes: 0,
            next: None,
        }
    }

    /// Gives the next file its share of a record, if there has been a cut.
    fn push_to_next(&mut self, record: &Record) {
        let Some(next) = &mut self.next else { return };
        let cut_ns = next.span.start;
        if let Record::Hole(hole) = record
            && hole.start_ns < cut_ns
        {
            // A hole's lost events are counted in the file where it begins.
            if hole.end_ns > cut_ns {
                next.push_record(
                    &Hole {
                        start_ns: cut_ns,
                        events: 0,
                        ..*hole
                    }
                    .into(),
                );
            }
        } else {
            next.push_record(record);
        }
    }

    /// Writes a full chunk, and then cuts or changes files if it is time to.
    fn advance(&mut self) -> io::Result<()> {
        if self.current.encoder.output().len() >= CHUNK_BYTES {
            self.write()?;
        }
        if let Some(next) = &self.next {
            if self.watermarks.have_passed(next.span.start) {
                self.switch_to_next()?;
            }
        } else if self.written_bytes >= self.file_bytes {
            self.cut();
        }
        Ok(())
    }

    fn cut(&mut self) {
        let now = self.clock.now();
        let mut next = Excerpt::new(
            self.recording,
            Span::new(now, u64::MAX),
            EncoderOptions::default(),
        );
        next.part = self.current.part.saturating_add(1);
        next.push_metadata(&self.metadata);

        self.current.span.end = now;
        self.next = Some(next);
    }

    /// Ends the current file and goes on in the next, if there has been a cut.
    fn switch_to_next(&mut self) -> io::Result<()> {
        let Some(next) = self.next.take() else {
            return Ok(());
        };
        self.current.close();
        self.write()?;

        self.backlog.begin_next_file()?;
        self.current = next;
        self.written_bytes = 0;
        self.write()
    }

    fn write(&mut self) -> io::Result<()> {
        let bytes = self.current.take_output();
        self.written_bytes += bytes.len() as u64;
        self.backlog.write_all(&bytes)
    }
}

impl Consumer for Rotation {
    const WAKE: Wake = Wake::ForEachItem;

    fn take_record(&mut self, record: &Record) -> io::Result<()> {
        if self.metadata.absorb(record) {
            self.watermarks.observe(record);
            self.current.push_record(record);
            self.push_to_next(record);
        }
        self.advance()
    }

    fn take_events(&mut self, batch: &Batch) -> io::Result<()> {
        let cut_ns = self.current.span.end;
        self.current
            .push_events(batch, |event| event.due_ns() < cut_ns);
        if let Some(next) = &mut self.next {
            next.push_events(batch, |event| event.due_ns() >= cut_ns);
        }
        self.advance()
    }

    fn tick(&mut self, _due: Instant) -> io::Result<Instant> {
        self.current.encoder.flush();
        let next_due = Instant::now() + self.flush_period;
        self.write()?;
        self.advance()?;
        Ok(next_due)
    }

    fn finish(mut self, end: End) -> io::Result<()> {
        self.switch_to_next()?;
        self.current.push_record(&end.into());
        self.write()
    }
}
