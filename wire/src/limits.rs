//! Sizes that no writer exceeds and that a reader holds a stream to.

/// Bytes between the two zeros of a frame.
pub const FRAME_BYTES: usize = 4 << 20;

/// Events in one block.
pub const BLOCK_EVENTS: usize = 1 << 16;

/// All columns of one block together, decompressed.
pub const BLOCK_BYTES: usize = 8 << 20;

/// Any text but the program's output. Writers and readers cut longer text with [`clip`].
pub const TEXT_BYTES: usize = 32 << 10;

/// The labels of one block, as a writer counts them. A block is closed once it holds this much.
pub const LABEL_BYTES: usize = 512 << 10;

/// A writer closes a block once this many of its kernels have overrides, which keeps it within the limits above.
pub const OVERRIDDEN_KERNELS: usize = 1 << 14;

/// Times stay below this (146 years), so sums and differences of two fit an `i64`.
pub const TIME_NS: u64 = 1 << 62;

/// A writer uses a name or shape only while fewer than this many have been defined after it...
pub const DEFINITIONS: usize = 1 << 15;

/// ...and while those take fewer bytes than this.
pub const DEFINITION_BYTES: usize = 4 << 20;

/// Items in one list of a record.
pub const LIST_ITEMS: usize = 1 << 13;

/// Entries in one table of totals.
pub const TOTALS_ENTRIES: usize = LIST_ITEMS;

/// The longest prefix of `text` that fits [`TEXT_BYTES`].
pub fn clip(text: &str) -> &str {
    let mut end = text.len().min(TEXT_BYTES);
    while !text.is_char_boundary(end) {
        end -= 1;
    }
    &text[..end]
}

/// GPU work may seem to start this long before its call, because the two are timed by different clocks. Work that lies
/// further before it has wrong times.
pub const CLOCK_SKEW_NS: u64 = 10_000_000;
