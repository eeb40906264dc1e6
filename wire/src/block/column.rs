//! The columns that a block is made of.

use serde::{Deserialize, Serialize};

use crate::body;

/// The codec of a column that is not compressed.
pub const UNCOMPRESSED: u8 = 0;

/// One column as it travels.
#[derive(Serialize, Deserialize)]
pub struct Column<'a> {
    pub tag: u8,
    pub codec: u8,
    /// The length after decompression.
    pub length: usize,
    #[serde(serialize_with = "body::as_bytes")]
    pub bytes: &'a [u8],
}

impl<'a> Column<'a> {
    /// Makes a column that is not compressed.
    pub fn plain(tag: u8, bytes: &'a [u8]) -> Self {
        Column {
            tag,
            codec: UNCOMPRESSED,
            length: bytes.len(),
            bytes,
        }
    }
}

/// The numbers that say what a column holds. Only a predicted block has the tags 2 to 10.
#[cfg_attr(not(feature = "std"), allow(dead_code))]
pub mod tag {
    pub const LABELS: u8 = 0;
    pub const ROWS: u8 = 1;
    pub const SIGNATURES: u8 = 2;
    pub const CONTEXTS: u8 = 3;
    pub const ORDER: u8 = 4;
    pub const CORRELATIONS: u8 = 5;
    pub const VALUES: u8 = 6;
    pub const HOST_TOKENS: u8 = 7;
    pub const GPU_TOKENS: u8 = 8;
    pub const GPU_REMAINDERS: u8 = 9;
    pub const BITS: u8 = 10;
    pub const OVERRIDE_MASKS: u8 = 11;
    pub const OVERRIDE_VALUES: u8 = 12;
    pub const STACKS: u8 = 13;

    /// The number of tags that this release knows.
    pub const COUNT: usize = 14;
}
