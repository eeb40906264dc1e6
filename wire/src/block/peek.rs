//! Reads a block's summary from the first bytes of its frame, so that a reader can seek past the
//! rest.

use core::ops::RangeInclusive;

use super::packed::KIND;
use super::summary::Summary;
use crate::frame::{CHECKSUM_BYTES, Envelope};
use crate::{body, console, limits};

/// The most that a frame's envelope, a summary and the length of the columns take.
const HEAD_BYTES: usize = 128;

/// What the head of a block's frame claims. No checksum has confirmed it.
pub struct Peek {
    pub recording: u32,
    pub sequence: u64,
    pub summary: Summary,
    /// The lengths that the frame can have between its zeros.
    pub length: RangeInclusive<usize>,
}

impl Peek {
    /// Reads the head of a frame from at least 128 bytes that follow a zero. Returns `None` unless
    /// the frame is a block's, and arrived as it was written.
    pub fn new(encoded: &[u8]) -> Option<Peek> {
        let encoded = encoded.get(..HEAD_BYTES)?;
        if console::may_be_changed(encoded) {
            return None;
        }
        let mut head = [0; HEAD_BYTES];
        cobs::CobsDecoder::new(&mut head).push(encoded).ok()?;

        let mut rest = &head[..];
        let envelope: Envelope = body::take(&mut rest, "frame envelope").ok()?;
        if envelope.kind != KIND {
            return None;
        }
        let summary: Summary = body::take(&mut rest, "block").ok()?;
        let column_bytes: usize = body::take(&mut rest, "block").ok()?;

        let decoded_bytes =
            HEAD_BYTES - rest.len() + column_bytes.min(limits::FRAME_BYTES) + CHECKSUM_BYTES;
        Some(Peek {
            recording: u32::from_le_bytes(envelope.recording),
            sequence: envelope.sequence,
            summary,
            length: decoded_bytes + 1..=cobs::max_encoding_length(decoded_bytes) + 1,
        })
    }
}
