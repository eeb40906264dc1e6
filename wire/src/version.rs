//! What identifies the format.

/// The first field of every header.
pub const MAGIC: [u8; 5] = *b"gptui";

/// The format version written here, and the newest that is read. It rises only when an old reader
/// would be wrong.
pub const VERSION: u32 = 1;
