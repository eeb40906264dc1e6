//! A window that moves over a JSON file, so that memory holds one value and not the file.

use std::io::Read;

use super::json::{ScanError, Scanner};
use crate::import::readers::read_some;
use crate::{Error, limits};

/// The size of the window, until a value needs more.
const WINDOW_BYTES: usize = 1 << 20;

/// Damaged values are searched again for events, until that has cost a window and this many times
/// the text so far.
const MAX_RESCANS: u64 = 4;

/// The outcome of [`JsonStream::scan`].
pub enum Scanned<T> {
    Found(T),
    /// The file ends first.
    Truncated,
    /// The text is damaged. None of it was consumed, unless there has been too much damage to look
    /// at twice.
    Damaged,
}

pub struct JsonStream<'a> {
    reader: &'a mut dyn Read,
    window: Vec<u8>,
    /// `window[start..end]` is read and not yet consumed.
    start: usize,
    end: usize,
    /// The position in the text of the window's first byte.
    window_offset: u64,
    /// How many bytes were scanned in values that turned out to be damaged.
    wasted_bytes: u64,
}

impl<'a> JsonStream<'a> {
    pub fn new(reader: &'a mut dyn Read) -> Self {
        JsonStream {
            reader,
            window: vec![0; WINDOW_BYTES],
            start: 0,
            end: 0,
            window_offset: 0,
            wasted_bytes: 0,
        }
    }

    /// How many bytes of text have been consumed.
    pub fn position(&self) -> u64 {
        self.window_offset + self.start as u64
    }

    /// Runs `scan` on what is next, again with more bytes if it runs out, and consumes what it
    /// took.
    pub fn scan<T>(
        &mut self,
        mut scan: impl FnMut(&mut Scanner) -> Result<T, ScanError>,
    ) -> Result<Scanned<T>, Error> {
        loop {
            let mut scanner = Scanner::new(&self.window[self.start..self.end]);
            let first_byte = scanner.peek();
            // Blanks are consumed whatever follows, so that any number of them fits in the window.
            let blank_bytes = scanner.position;
            let result = first_byte.and_then(|_| scan(&mut scanner));
            let scanned_bytes = scanner.position;
            match result {
                Ok(found) => {
                    self.start += scanned_bytes;
                    return Ok(Scanned::Found(found));
                }
                Err(ScanError::Damaged) => {
                    self.wasted_bytes += scanned_bytes as u64;
                    let may_rescan =
                        self.wasted_bytes <= WINDOW_BYTES as u64 + MAX_RESCANS * self.position();
                    self.start += if may_rescan {
                        blank_bytes
                    } else {
                        scanned_bytes
                    };
                    return Ok(Scanned::Damaged);
                }
                Err(ScanError::Truncated) => {
                    self.start += blank_bytes;
                    if !self.refill()? {
                        return Ok(Scanned::Truncated);
                    }
                }
                Err(ScanError::TooDeep) => {
                    self.start += blank_bytes;
                    let what = format!("the nesting of the JSON value at byte {}", self.position());
                    return Err(Error::limit(what, limits::JSON_NESTING));
                }
            }
        }
    }

    /// Skips damage, up to the next brace that follows a comma, as an event's does and that of its
    /// `args` does not.
    pub fn skip_to_next_event(&mut self) -> Result<(), Error> {
        let mut after_comma = false;
        loop {
            while self.start < self.end {
                let byte = self.window[self.start];
                if byte == b'{' && after_comma {
                    return Ok(());
                }
                after_comma = byte == b',' || (after_comma && byte.is_ascii_whitespace());
                self.start += 1;
            }
            if !self.refill()? {
                return Ok(());
            }
        }
    }

    /// Fills the window, after doubling it if one value takes it all. Returns whether anything was
    /// left to read.
    fn refill(&mut self) -> Result<bool, Error> {
        let kept_bytes = self.end - self.start;
        self.window.copy_within(self.start..self.end, 0);
        self.window_offset = self.position();
        self.start = 0;
        self.end = kept_bytes;
        if kept_bytes >= limits::JSON_VALUE_BYTES {
            let what = format!("the JSON value at byte {}", self.position());
            return Err(Error::size_limit(what, limits::JSON_VALUE_BYTES));
        }
        if kept_bytes == self.window.len() {
            self.window.resize(kept_bytes * 2, 0);
        }
        while self.end < self.window.len() {
            match read_some(self.reader, &mut self.window[self.end..])? {
                0 => break,
                length => self.end += length,
            }
        }
        Ok(self.end > kept_bytes)
    }
}
