//! A window that moves over a JSON file, so that memory holds one value and not the file.

use std::io::Read;

use super::json::{Scanner, Stop};
use crate::input::read_some;
use crate::{Error, limits};

const WINDOW_BYTES: usize = 1 << 20;

/// Damaged values are searched again for events, until that has cost a window and this many times the text so far.
const MAX_RESCANS: u64 = 4;

pub enum Scanned<T> {
    Found(T),
    /// The file ends first.
    Cut,
    /// Nothing was consumed, unless there has been too much damage to look at twice.
    Broken,
}

pub struct Stream<'a> {
    reader: &'a mut dyn Read,
    window: Vec<u8>,
    /// `window[first..last]` is read and not yet consumed.
    first: usize,
    last: usize,
    /// Of the window's first byte.
    offset: u64,
    /// Bytes that were scanned in vain.
    wasted: u64,
}

impl<'a> Stream<'a> {
    pub fn new(reader: &'a mut dyn Read) -> Self {
        Stream { reader, window: vec![0; WINDOW_BYTES], first: 0, last: 0, offset: 0, wasted: 0 }
    }

    /// Bytes of text consumed so far.
    pub fn position(&self) -> u64 {
        self.offset + self.first as u64
    }

    /// Runs `scan` on what is next, again with more bytes if it falls short, and consumes what it took.
    pub fn scan<T>(&mut self, mut scan: impl FnMut(&mut Scanner) -> Result<T, Stop>) -> Result<Scanned<T>, Error> {
        loop {
            let mut scanner = Scanner::new(&self.window[self.first..self.last]);
            let is_blank = scanner.peek().is_err();
            let (blank, result) = (scanner.position, if is_blank { Err(Stop::Short) } else { scan(&mut scanner) });
            let scanned = scanner.position;
            let is_consumed = result.is_ok() || (matches!(result, Err(Stop::Broken)) && !self.may_rescan(scanned));
            self.first += if is_consumed { scanned } else { blank };
            match result {
                Ok(found) => return Ok(Scanned::Found(found)),
                Err(Stop::Broken) => return Ok(Scanned::Broken),
                Err(Stop::Short) if !self.refill()? => return Ok(Scanned::Cut),
                Err(Stop::Short) => {}
                Err(Stop::TooDeep) => {
                    let what = format!("the nesting of the JSON value at byte {}", self.position());
                    return Err(Error::limit(what, limits::JSON_NESTING));
                }
            }
        }
    }

    fn may_rescan(&mut self, bytes: usize) -> bool {
        self.wasted += bytes as u64;
        self.wasted <= WINDOW_BYTES as u64 + MAX_RESCANS * self.position()
    }

    /// Skips damage, up to the next brace that follows a comma, as an event's does and that of its `args` does not.
    pub fn skip_to_next_event(&mut self) -> Result<(), Error> {
        let mut after_comma = false;
        loop {
            while let Some(&byte) = self.window[..self.last].get(self.first) {
                if byte == b'{' && after_comma {
                    return Ok(());
                }
                after_comma = byte == b',' || after_comma && byte.is_ascii_whitespace();
                self.first += 1;
            }
            if !self.refill()? {
                return Ok(());
            }
        }
    }

    /// Fills the window, after doubling it if one value takes it all. Returns whether anything was left to read.
    fn refill(&mut self) -> Result<bool, Error> {
        self.window.copy_within(self.first..self.last, 0);
        (self.offset, self.last, self.first) = (self.position(), self.last - self.first, 0);
        if self.last >= limits::JSON_VALUE_BYTES {
            return Err(Error::size_limit(format!("the JSON value at byte {}", self.offset), limits::JSON_VALUE_BYTES));
        } else if self.last == self.window.len() {
            self.window.resize(self.last * 2, 0);
        }
        let before = self.last;
        while self.last < self.window.len() {
            match read_some(self.reader, &mut self.window[self.last..])? {
                0 => break,
                length => self.last += length,
            }
        }
        Ok(self.last > before)
    }
}
