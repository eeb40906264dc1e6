//! Splits a log into lines as it arrives.

use std::io::Read;

use crate::import::readers::read_some;
use crate::{Error, limits};

const CHUNK_BYTES: usize = 256 << 10;

/// How a line ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineEnd {
    LineBreak,
    /// Zeros cut the line short. A log that lost power has them where its last lines were.
    Zeros,
}

pub struct LineReader<'a> {
    reader: &'a mut dyn Read,
    chunk: Vec<u8>,
    /// The part of the current line that has arrived.
    partial: Vec<u8>,
    /// The number of the current line, from 1.
    number: u64,
    /// Whether the last line ended with a carriage return, to which a line feed may belong.
    follows_return: bool,
}

impl<'a> LineReader<'a> {
    pub fn new(reader: &'a mut dyn Read) -> Self {
        LineReader {
            reader,
            chunk: vec![0; CHUNK_BYTES],
            partial: Vec::new(),
            number: 1,
            follows_return: false,
        }
    }

    /// Waits for one read, and visits the lines that it completes. Returns `false` at the end.
    pub fn read(
        &mut self,
        mut visit: impl FnMut(&str, LineEnd) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let length = read_some(self.reader, &mut self.chunk)?;
        for piece in self.chunk[..length].split_inclusive(ends_line) {
            self.partial.extend_from_slice(piece);
            if self.partial.len() > limits::LINE_BYTES {
                return Err(Error::size_limit(
                    format!("line {}", self.number),
                    limits::LINE_BYTES,
                ));
            }
            if let Some(last_byte) = self.partial.pop_if(|byte| ends_line(byte)) {
                let follows_return =
                    std::mem::replace(&mut self.follows_return, last_byte == b'\r');
                if follows_return && last_byte == b'\n' && self.partial.is_empty() {
                    continue;
                }
                self.number += u64::from(last_byte != 0);
                let end = if last_byte == 0 {
                    LineEnd::Zeros
                } else {
                    LineEnd::LineBreak
                };
                visit(&self.partial_line(), end)?;
                self.partial.clear();
            }
        }
        Ok(length > 0)
    }

    /// The text that follows the end of the last whole line.
    pub fn partial_line(&self) -> String {
        plain_text(&String::from_utf8_lossy(&self.partial))
    }
}

fn ends_line(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r' | 0)
}

/// The line without the colours and cursor movements that a terminal's log keeps, and without the
/// special spaces of a web page. Tabs stay, since they may divide a table's cells.
pub fn plain_text(line: &str) -> String {
    let line = line.replace(|c: char| c.is_whitespace() && c != '\t', " ");
    let mut parts = line.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        // An escape sequence ends with its first letter.
        if let Some((_parameters, text)) = part.split_once(|c: char| c.is_ascii_alphabetic()) {
            plain += text;
        }
    }
    plain
}
