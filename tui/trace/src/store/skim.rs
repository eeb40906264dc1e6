//! Decides which blocks of a file need not be read, because they lie far from the one window that
//! will be asked about.
//!
//! Such a block is indexed by the head of its frame, and its checksum is checked only if it is
//! needed after all. A damaged head must not hide events, so a head is believed only where the
//! checked frames around it agree.

use wire::block::Peek;
use wire::measure::Span;

use super::state::State;

/// How much is read to see a frame's head.
pub(super) const HEAD_BYTES: usize = 1 << 10;

/// How much is read at a time of a block that is not skipped.
pub(super) const BODY_BYTES: usize = 64 << 10;

/// A block is expected to end within this time of its process's last checkpoint.
const NEAR_NS: u64 = 2_000_000_000;

/// Whether the block with this head is believably next in the stream, and far from `window`.
pub(super) fn is_far(state: &State, peek: &Peek, window: Span) -> bool {
    let summary = &peek.summary;
    let checkpoint = state
        .coverage
        .unfinished()
        .find(|&(process, _)| process == summary.process);
    let Some((_, complete_ns)) = checkpoint else {
        return false;
    };

    let expected = Span::new(complete_ns, complete_ns).widen(NEAR_NS);
    let times = [
        summary.first_ns,
        summary.gpu_first_ns,
        summary.gpu_last_ns,
        summary.last_ns,
    ];
    state.recording == Some(peek.recording)
        && state.coverage.next_sequence() == peek.sequence
        && times.is_sorted()
        && times.iter().all(|&time| expected.contains(time))
        && summary.gpu_events <= summary.events
        && !expected.falls_in(window)
}
