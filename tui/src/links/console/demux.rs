//! Tells a console's text from the frames among it.

use wire::limits::FRAME_BYTES;

use crate::links::serial::{ParsedFrame, is_text};

/// No frame is text for this long.
const SURELY_TEXT_BYTES: usize = 256;

const ESCAPE: u8 = 0x1b;

/// A stretch of what a console sent.
pub enum Segment {
    Text(Vec<u8>),
    /// A good frame, with the zeros on both sides of it.
    Frame {
        bytes: Vec<u8>,
        parsed: Box<ParsedFrame>,
    },
    /// A damaged frame with its zeros. It is passed on so that it is counted.
    Damaged(Vec<u8>),
}

/// Splits a console's bytes into segments.
///
/// Text passes at once, until a zero says that a frame may follow. The line may be inside a frame
/// at the start.
#[derive(Default)]
pub struct Demultiplexer {
    /// Bytes that are not yet known to be text or a frame.
    held: Vec<u8>,
    is_in_text: bool,
}

impl Demultiplexer {
    /// Takes in bytes, and returns the segments that they complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Segment> {
        let mut segments = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == 0) {
            if let Some(before_zero) = part.strip_suffix(&[0]) {
                self.held.extend_from_slice(before_zero);
                segments.extend(self.end_piece());
                continue;
            }
            self.held.extend_from_slice(part);
            if self.is_in_text || (self.held.len() > SURELY_TEXT_BYTES && reads_as_text(&self.held))
            {
                self.is_in_text = true;
                segments.push(Segment::Text(std::mem::take(&mut self.held)));
            } else if self.held.len() > FRAME_BYTES {
                self.held.clear();
            }
        }
        segments
    }

    /// Decides what the held bytes are, now that a zero has ended them.
    fn end_piece(&mut self) -> Option<Segment> {
        let piece = std::mem::take(&mut self.held);
        let was_in_text = std::mem::take(&mut self.is_in_text);
        if piece.is_empty() {
            return None;
        }
        let bytes = [&[0], &piece[..], &[0]].concat();
        Some(match ParsedFrame::parse(&piece) {
            Some(parsed) => Segment::Frame {
                bytes,
                parsed: Box::new(parsed),
            },
            None if was_in_text || reads_as_text(&piece) => Segment::Text(piece),
            None => Segment::Damaged(bytes),
        })
    }

    /// Gives out held text when the line has been quiet. After a long quiet, what is held is no
    /// frame, whatever it is.
    pub fn flush(&mut self, is_long_quiet: bool) -> Option<Segment> {
        // A frame's first two bytes can look like text.
        let holds_text = reads_as_text(&self.held) && (self.held.len() > 1 || is_long_quiet);
        if self.held.is_empty() || !(holds_text || is_long_quiet) {
            return None;
        }
        let mut text = std::mem::take(&mut self.held);
        if !holds_text {
            text.retain(|&byte| is_text(byte) && byte != ESCAPE);
        }
        self.is_in_text = holds_text;
        Some(Segment::Text(text))
    }
}

/// Whether bytes could be a console's text, whose last character may still be arriving.
fn reads_as_text(bytes: &[u8]) -> bool {
    let has_invalid_sequence =
        str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some());
    !has_invalid_sequence && bytes.iter().all(|&byte| is_text(byte) || !byte.is_ascii())
}
