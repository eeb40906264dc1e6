//! What a stream's bytes are written to.
//!
//! Sinks write through `embedded-io`, so they share the adapters of `wire` with firmware that has
//! no `std`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A file's backlog, a pipe, a socket or a serial line.
pub trait ByteWriter: embedded_io::Write<Error = io::Error> + Send {}

impl<W: embedded_io::Write<Error = io::Error> + Send> ByteWriter for W {}

/// Makes a [`ByteWriter`] of a writer of `std`.
pub struct FromStd<W>(pub W);

impl<W> embedded_io::ErrorType for FromStd<W> {
    type Error = io::Error;
}

impl<W: io::Write> embedded_io::Write for FromStd<W> {
    /// Tries again when a signal interrupts the write, which `embedded-io` would take for a
    /// failure.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) if !bytes.is_empty() => return Err(io::ErrorKind::WriteZero.into()),
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Makes a writer of `std` of a [`ByteWriter`].
pub struct ToStd<W>(pub W);

impl<W: ByteWriter> io::Write for ToStd<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Counts the bytes that a writer has taken, for other threads to see.
pub struct Counted<W> {
    pub out: W,
    pub bytes: Arc<AtomicU64>,
}

impl<W> embedded_io::ErrorType for Counted<W> {
    type Error = io::Error;
}

impl<W: ByteWriter> embedded_io::Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.out.write(bytes)?;
        self.bytes.fetch_add(length as u64, Relaxed);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
