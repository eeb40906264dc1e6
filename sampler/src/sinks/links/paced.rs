//! Writes no faster than a rate, so that nothing piles up in a buffer that we cannot see.

use std::io;
use std::time::{Duration, Instant};

use embedded_io::{ErrorType, Write};

use crate::sinks::byte_writer::ByteWriter;

const SLICES_A_SECOND: u64 = 100;

/// How much time a thread that woke late may make up.
const MAX_CATCH_UP: Duration = Duration::from_millis(30);

/// How much longer each write is taken to last, because the two ends of a serial line have clocks
/// of their own.
const MARGIN: f64 = 1.005;

pub struct Paced<W> {
    out: W,
    bytes_per_second: u64,
    /// When the link will have carried all that was written.
    free_at: Instant,
}

impl<W> Paced<W> {
    pub fn new(out: W, bytes_per_second: u64) -> Self {
        Paced {
            out,
            bytes_per_second,
            free_at: Instant::now(),
        }
    }

    /// The most bytes that one write takes.
    pub fn slice_bytes(&self) -> usize {
        (self.bytes_per_second / SLICES_A_SECOND).clamp(1, 1 << 20) as usize
    }
}

impl<W> ErrorType for Paced<W> {
    type Error = io::Error;
}

impl<W: ByteWriter> Write for Paced<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        std::thread::sleep(self.free_at.saturating_duration_since(Instant::now()));
        let slice = &bytes[..bytes.len().min(self.slice_bytes())];
        let length = self.out.write(slice)?;

        let earliest = Instant::now()
            .checked_sub(MAX_CATCH_UP)
            .unwrap_or(self.free_at);
        let duration =
            Duration::from_secs_f64(length as f64 * MARGIN / self.bytes_per_second as f64);
        self.free_at = self.free_at.max(earliest) + duration;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
