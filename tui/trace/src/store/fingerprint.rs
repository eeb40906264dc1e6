//! Sums up all that a store takes in, so that results which were saved of a trace are used only for
//! the very same one.

use std::hash::Hasher;

use twox_hash::XxHash64;
use wire::{Frame, Piece};

/// A hash of all of a frame.
pub(crate) fn hash(frame: &Frame<'_>) -> u64 {
    let mut hasher = XxHash64::with_seed(frame.sequence);
    hasher.write_u32(frame.kind);
    hasher.write_u32(frame.recording);
    hasher.write(frame.body);
    hasher.finish()
}

/// A hash of the pieces of a stream so far.
#[derive(Default)]
pub(super) struct Fingerprint(XxHash64);

impl Fingerprint {
    /// Adds a piece. `frame_hash` is the [`hash`] of its frame, if it is one.
    pub fn add(&mut self, piece: &Piece<'_>, frame_hash: Option<u64>) {
        self.0.write_u64(piece.offset);
        self.0.write_u64(piece.length);
        let why_skipped = piece.frame.err().map(|skipped| skipped as u64);
        self.0.write_u64(frame_hash.or(why_skipped).unwrap_or(0));
    }

    pub fn finish(&self) -> u64 {
        self.0.finish()
    }
}
