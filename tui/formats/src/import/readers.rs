//! Small adapters around the stream that is being imported.

use std::io::{self, Read, Write};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;

const COPY_BUFFER_BYTES: usize = 256 << 10;

/// Reads once, so that a live pipe is never waited on for more than it has. It returns 0 at the
/// end.
pub fn read_some(reader: &mut dyn Read, buffer: &mut [u8]) -> Result<usize, Error> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map_err(Error::Read),
        }
    }
}

/// Passes each read on at once. Unlike [`io::copy`] it tells a failed read from a failed write,
/// which becomes a `write_error`.
pub fn copy(
    reader: &mut dyn Read,
    out: &mut dyn Write,
    write_error: fn(io::Error) -> Error,
) -> Result<(), Error> {
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    loop {
        let length = read_some(reader, &mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        out.write_all(&buffer[..length]).map_err(write_error)?;
        out.flush().map_err(write_error)?;
    }
}

/// The text of a stream in UTF-8, without its byte order mark. A stream without a mark is UTF-8
/// already.
pub fn text(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .utf8_passthru(true)
        .build(reader)
}

/// A reader that tells a function how many bytes each read gave.
pub struct ObservedReader<R, F> {
    pub reader: R,
    pub on_read: F,
}

impl<R: Read, F: FnMut(u64)> Read for ObservedReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        (self.on_read)(length as u64);
        Ok(length)
    }
}

/// A decompressor that just ends where its stream was cut short. Each format notices that its own
/// end is missing.
pub struct AllowTruncation<R> {
    pub decoder: R,
}

impl<R: Read> Read for AllowTruncation<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            result => result,
        }
    }
}
