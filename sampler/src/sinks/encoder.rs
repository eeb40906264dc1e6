//! The consumer that encodes the whole recording, and writes the bytes as they come.

use std::io;
use std::time::{Duration, Instant};

use wire::record::End;
use wire::{Batch, Encoder, EncoderOptions, Record};

use super::byte_writer::ByteWriter;
use super::consumer::{Consumer, Wake};

/// How many encoded bytes are written without waiting for the next flush.
pub const CHUNK_BYTES: usize = 64 << 10;

/// Writes one stream. The first tick is due at once, so the header goes out at once, and even a
/// sampler that is killed right away leaves a trace.
pub struct StreamEncoder<W> {
    encoder: Encoder,
    out: W,
    /// What has arrived goes out at least once in this time.
    flush_period: Duration,
}

impl<W: ByteWriter> StreamEncoder<W> {
    pub fn new(recording: u32, flush_period: Duration, out: W) -> Self {
        StreamEncoder {
            encoder: Encoder::new(recording, EncoderOptions::default()),
            out,
            flush_period,
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(self.encoder.output());
        self.out.write_all(&bytes)
    }

    fn write_full_chunk(&mut self) -> io::Result<()> {
        if self.encoder.output().len() >= CHUNK_BYTES {
            self.write()?;
        }
        Ok(())
    }
}

impl<W: ByteWriter> Consumer for StreamEncoder<W> {
    const WAKE: Wake = Wake::ForBatches;

    fn take_record(&mut self, record: &Record) -> io::Result<()> {
        self.encoder.push_record(record);
        self.write_full_chunk()
    }

    fn take_events(&mut self, batch: &Batch) -> io::Result<()> {
        self.encoder.push_batch(batch);
        self.write_full_chunk()
    }

    fn tick(&mut self, _due: Instant) -> io::Result<Instant> {
        self.encoder.flush();
        let next_due = Instant::now() + self.flush_period;
        self.write()?;
        Ok(next_due)
    }

    fn finish(mut self, end: End) -> io::Result<()> {
        // The encoder flushes all that it holds before it writes an end.
        self.encoder.push_record(&end.into());
        self.write()
    }
}
