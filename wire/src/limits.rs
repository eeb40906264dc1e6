//! Sizes that no writer exceeds and that a reader holds a stream to.

/// The most bytes between the two zeros of a frame.
pub const FRAME_BYTES: usize = 4 << 20;

/// The most events in one block.
pub const BLOCK_EVENTS: usize = 1 << 16;

/// The most bytes in all columns of one block together, decompressed.
pub const BLOCK_BYTES: usize = 8 << 20;

/// The most bytes in any text but the program's output. Writers and readers cut longer text with
/// [`clip`].
pub const TEXT_BYTES: usize = 32 << 10;

/// The bytes of labels, as a writer counts them, at which a block is closed.
pub const LABEL_BYTES: usize = 512 << 10;

/// A writer closes a block once this many of its kernels have overrides, which keeps it within the
/// limits above.
pub const OVERRIDDEN_KERNELS: usize = 1 << 14;

/// Times stay below this (146 years), so sums and differences of two fit an `i64`.
pub const TIME_NS: u64 = 1 << 62;

/// A writer uses a name or shape only while fewer than this many have been defined after it.
pub const DEFINITIONS: usize = 1 << 15;

/// A writer uses a name or shape only while those defined after it take fewer bytes than this.
pub const DEFINITION_BYTES: usize = 4 << 20;

/// The most items in one list of a record.
pub const LIST_ITEMS: usize = 1 << 13;

/// The most entries in one table of totals.
pub const TOTALS_ENTRIES: usize = LIST_ITEMS;

/// GPU work may seem to start this long before its call, because the two are timed by different
/// clocks. Work that lies further before it has wrong times.
pub const CLOCK_SKEW_NS: u64 = 10_000_000;

/// The longest prefix of `text` that fits [`TEXT_BYTES`].
#[inline]
pub fn clip(text: &str) -> &str {
    clip_to(text, TEXT_BYTES)
}

/// The longest prefix of `text` that fits `max_bytes`.
#[inline]
pub fn clip_to(text: &str, max_bytes: usize) -> &str {
    let mut end = text.len().min(max_bytes);
    while !text.is_char_boundary(end) {
        end -= 1;
    }
    &text[..end]
}
