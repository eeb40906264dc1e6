//! Finds the frames in a stream of bytes that may start anywhere and hold anything.

use crate::{Frame, console, limits};

/// Why bytes were not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    /// Printable text, such as kernel messages on a serial console.
    Text,
    Damaged,
    /// The stream ended inside a frame.
    Cut,
}

/// What lay between two zeros.
#[derive(Debug)]
pub struct Piece<'a> {
    /// The offset of the piece's first byte in the stream. `length` bytes from there can be given
    /// to [`console::restore`] and [`Frame::parse`] again.
    pub offset: u64,
    pub length: u64,
    pub frame: Result<Frame<'a>, Skipped>,
}

/// Splits a stream that comes in chunks of any size. It holds at most one frame's worth.
#[derive(Default)]
pub struct Splitter {
    /// The current piece, up to the size that a frame can have.
    held: Vec<u8>,
    /// Where the current piece began.
    offset: u64,
    length: u64,
}

impl Splitter {
    /// A splitter whose first byte lies at `offset` of the stream.
    pub fn starting_at(offset: u64) -> Self {
        Splitter {
            offset,
            ..Self::default()
        }
    }

    /// Consumes `bytes` up to the end of the next piece. `None` means that all were consumed and
    /// more are needed.
    pub fn next_piece(&mut self, bytes: &mut &[u8]) -> Option<Piece<'_>> {
        loop {
            let Some(zero) = memchr::memchr(0, bytes) else {
                self.hold(bytes);
                *bytes = &[];
                return None;
            };
            self.hold(&bytes[..zero]);
            *bytes = &bytes[zero + 1..];
            if self.length > 0 {
                return Some(self.take(Skipped::Damaged));
            }
            self.offset += 1;
        }
    }

    /// What is left at the end of the stream. A frame that lacks only its last zero is whole.
    pub fn finish(&mut self) -> Option<Piece<'_>> {
        if self.length > 0 {
            Some(self.take(Skipped::Cut))
        } else {
            None
        }
    }

    fn hold(&mut self, bytes: &[u8]) {
        if self.length == 0 {
            self.held.clear();
        }
        let room = limits::FRAME_BYTES - self.held.len();
        self.held.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.length += bytes.len() as u64;
    }

    /// Ends the current piece. `otherwise` is the reason to give if it is neither a frame nor text.
    fn take(&mut self, otherwise: Skipped) -> Piece<'_> {
        let offset = self.offset;
        let length = self.length;
        self.offset += length + 1;
        self.length = 0;

        let skipped = if is_text(&self.held) {
            Skipped::Text
        } else {
            otherwise
        };
        let whole = length == self.held.len() as u64;
        console::restore(&mut self.held);
        let frame = if whole {
            Frame::parse(&mut self.held).map_err(|_| skipped)
        } else {
            Err(skipped)
        };
        Piece {
            offset,
            length,
            frame,
        }
    }
}

/// Whether a piece is a console's text. A frame's second byte is its kind, so a few bytes prove
/// nothing, and count as text only if they end a line.
fn is_text(bytes: &[u8]) -> bool {
    let could_start_a_frame = bytes.len() < 6 && !bytes.ends_with(b"\n");
    !could_start_a_frame && bytes.iter().all(is_printable) && str::from_utf8(bytes).is_ok()
}

fn is_printable(byte: &u8) -> bool {
    *byte >= b' ' || b"\x07\x08\t\n\r\x1b".contains(byte)
}
