//! What a stream's bytes are written to.
//!
//! Sinks and links write through `embedded-io`, so they share the adapters of `wire` with firmware that has no `std`.

use std::io;

/// A file's backlog, a pipe, a socket or a serial line.
pub trait Outlet: embedded_io::Write<Error = io::Error> + Send {}

impl<W: embedded_io::Write<Error = io::Error> + Send> Outlet for W {}

/// Makes an outlet of a writer of `std`.
pub struct FromStd<W>(pub W);

impl<W> embedded_io::ErrorType for FromStd<W> {
    type Error = io::Error;
}

impl<W: io::Write> embedded_io::Write for FromStd<W> {
    /// `embedded-io` would take a write that a signal interrupts for a failure, so that is tried again here.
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
