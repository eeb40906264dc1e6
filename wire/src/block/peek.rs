//! Reads a block's summary from the first bytes of its frame, so that a reader can seek past the rest.

use core::ops::RangeInclusive;

use super::{KIND, Summary};
use crate::{body, console, limits};

/// The most that a frame's envelope, a summary and the length of the columns take.
const HEAD_BYTES: usize = 128;

/// What the head of a block's frame claims. No checksum has confirmed it.
pub struct Peek {
    pub recording: u32,
    pub sequence: u64,
    pub summary: Summary,
    /// The bytes that the frame can have between its zeros.
    pub length: RangeInclusive<usize>,
}

impl Peek {
    /// `encoded` is at least 128 bytes that follow a zero.
    pub fn new(encoded: &[u8]) -> Option<Peek> {
        let mut head = [0; HEAD_BYTES];
        let encoded = encoded.get(..HEAD_BYTES).filter(|encoded| !console::may_be_changed(encoded))?;
        cobs::CobsDecoder::new(&mut head).push(encoded).ok()?;
        let mut rest = &head[..];
        let (kind, recording, sequence, summary, columns): (u32, _, _, Summary, usize) =
            body::take(&mut rest, "block").ok()?;
        let plain = HEAD_BYTES - rest.len() + columns.min(limits::FRAME_BYTES) + 4;
        let (recording, length) = (u32::from_le_bytes(recording), plain + 1..=cobs::max_encoding_length(plain) + 1);
        (kind == KIND).then_some(Peek { recording, sequence, summary, length })
    }
}
