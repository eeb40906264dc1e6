//! Gets frames through a line that changes some bytes.
//!
//! The console of Xavier and Orin puts CR before every LF, as `ssh -t` does. Others take 0xFF, XON
//! or XOFF as commands. A writer that knows of such a line [escapes](Escaper) those bytes. A reader
//! [restores](restore) frames that were escaped or that gained CRs, and the checksum says whether
//! it was right to.

use embedded_io::{ErrorType, Write};

const XON: u8 = 0x11;
const XOFF: u8 = 0x13;

/// The byte that begins an escape. It is among the rarest of a stream, and never part of UTF-8, so
/// a console's own text does not hold it.
const ESCAPE: u8 = 0xfe;

/// An escaped byte is sent as [`ESCAPE`], and then itself with this bit flipped.
const FLIPPED_BIT: u8 = 0x40;

/// The share of a line that a writer should leave for escapes. Five bytes of 256 need one.
pub const ESCAPES_SHARE: f64 = 0.025;

/// Whether a console may change this byte, or a reader would take it for an escape.
pub fn needs_escape(byte: u8) -> bool {
    matches!(byte, b'\n' | XON | XOFF | ESCAPE | 0xff)
}

/// Passes a stream on to `W` without the bytes that a console changes.
pub struct Escaper<W>(pub W);

impl<W: ErrorType> ErrorType for Escaper<W> {
    type Error = W::Error;
}

impl<W: Write> Write for Escaper<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, W::Error> {
        const PIECE_BYTES: usize = 256;
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let mut escaped = [0; 2 * PIECE_BYTES];
        let mut length = 0;
        for &byte in piece {
            let sent: &[u8] = if needs_escape(byte) {
                &[ESCAPE, byte ^ FLIPPED_BIT]
            } else {
                &[byte]
            };
            escaped[length..][..sent.len()].copy_from_slice(sent);
            length += sent.len();
        }
        self.0.write_all(&escaped[..length])?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> Result<(), W::Error> {
        self.0.flush()
    }
}

#[cfg(feature = "std")]
pub use reading::{may_be_changed, restore};

#[cfg(feature = "std")]
mod reading {
    use super::{ESCAPE, FLIPPED_BIT, XOFF, XON, needs_escape};
    use crate::Frame;

    /// A stream may have passed several terminals, each of which put its own CR before every LF.
    const MAX_TERMINALS: usize = 3;

    /// If the bytes between two zeros are a frame that was changed on its way, makes them the frame
    /// as it was written. Any other bytes stay as they are. For an unchanged frame, this looks no
    /// further than its first LF.
    pub fn restore(piece: &mut Vec<u8>) {
        let restored = if memchr::memchr(b'\n', piece).is_some() {
            std::iter::successors(without_returns(piece), |fewer| without_returns(fewer))
                .take(MAX_TERMINALS)
                .find(|candidate| is_frame(candidate))
        } else {
            unescaped(piece).filter(|candidate| is_frame(candidate))
        };
        if let Some(restored) = restored {
            *piece = restored;
        }
    }

    fn is_frame(piece: &[u8]) -> bool {
        Frame::parse(&mut piece.to_vec()).is_ok()
    }

    /// Whether [`restore`] might take something out of these first bytes of a frame.
    pub fn may_be_changed(head: &[u8]) -> bool {
        head.windows(2).any(|pair| {
            pair == b"\r\n" || (pair[0] == ESCAPE && needs_escape(pair[1] ^ FLIPPED_BIT))
        })
    }

    /// Takes away the CR before each LF. Returns `None` unless every LF has one.
    fn without_returns(piece: &[u8]) -> Option<Vec<u8>> {
        let mut restored = Vec::new();
        let mut rest = piece;
        while let Some(line_feed) = memchr::memchr(b'\n', rest) {
            restored.extend_from_slice(rest[..line_feed].strip_suffix(b"\r")?);
            restored.push(b'\n');
            rest = &rest[line_feed + 1..];
        }
        restored.extend_from_slice(rest);
        Some(restored)
    }

    /// Undoes the escapes, or returns `None` if there are none or one is invalid. An XON or XOFF is
    /// the line's own and is dropped, since the writer escaped all of the frame's.
    fn unescaped(piece: &[u8]) -> Option<Vec<u8>> {
        memchr::memchr3(ESCAPE, XON, XOFF, piece)?;
        let mut bytes = piece
            .iter()
            .copied()
            .filter(|byte| ![XON, XOFF].contains(byte));
        let mut restored = Vec::with_capacity(piece.len());
        while let Some(byte) = bytes.next() {
            if byte != ESCAPE {
                restored.push(byte);
                continue;
            }
            let original = bytes.next()? ^ FLIPPED_BIT;
            if !needs_escape(original) {
                return None;
            }
            restored.push(original);
        }
        Some(restored)
    }
}
