//! The codecs of columns. Without the `zstd` feature, columns are written plain and compressed ones
//! are refused.

use super::column::{Column, UNCOMPRESSED};
use crate::{Error, body};

#[cfg(feature = "zstd")]
const ZSTD: u8 = 1;

/// Compresses columns, with a context that is kept from block to block.
#[derive(Default)]
pub struct Compressor {
    #[cfg(feature = "zstd")]
    context: zstd::zstd_safe::CCtx<'static>,
    #[cfg(feature = "zstd")]
    compressed: Vec<u8>,
}

/// The kind of redundancy in a column, which decides how it is best compressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redundancy {
    /// Sequences come again with every step of the program.
    Sequences,
    /// Symbols are independent but of uneven frequency, so matches would be accidents.
    Frequencies,
    /// The bytes are random.
    None,
}

impl Compressor {
    /// Appends the column to `out` in the smaller of its forms.
    pub fn append(&mut self, out: &mut Vec<u8>, tag: u8, bytes: &[u8], redundancy: Redundancy) {
        let plain = Column::plain(tag, bytes);
        match self.compress(&plain, redundancy) {
            Some(compressed) => body::append(out, &compressed),
            None => body::append(out, &plain),
        }
    }

    /// Compresses a column, if that makes it smaller.
    #[cfg(feature = "zstd")]
    fn compress(&mut self, plain: &Column<'_>, redundancy: Redundancy) -> Option<Column<'_>> {
        use zstd::zstd_safe::CParameter::{CompressionLevel, HashLog, MinMatch};
        let parameters = match redundancy {
            Redundancy::Sequences => [CompressionLevel(3), MinMatch(0), HashLog(0)],
            Redundancy::Frequencies => [CompressionLevel(1), MinMatch(7), HashLog(6)],
            Redundancy::None => return None,
        };
        for parameter in parameters {
            self.context.set_parameter(parameter).ok()?;
        }

        self.compressed.clear();
        self.compressed
            .reserve(zstd::zstd_safe::compress_bound(plain.length));
        let length = self
            .context
            .compress2(&mut self.compressed, plain.bytes)
            .ok()?;
        if length >= plain.length {
            return None;
        }
        Some(Column {
            tag: plain.tag,
            codec: ZSTD,
            length: plain.length,
            bytes: &self.compressed,
        })
    }

    #[cfg(not(feature = "zstd"))]
    fn compress(&mut self, _: &Column<'_>, _: Redundancy) -> Option<Column<'_>> {
        None
    }
}

/// Decompresses columns, with a context that is kept from block to block.
#[derive(Default)]
pub struct Decompressor {
    #[cfg(feature = "zstd")]
    context: zstd::zstd_safe::DCtx<'static>,
}

impl Decompressor {
    /// Fills `out`, which has the length that the column claims.
    pub fn expand(&mut self, column: &Column<'_>, out: &mut [u8]) -> Result<(), Error> {
        match column.codec {
            UNCOMPRESSED if column.bytes.len() == out.len() => out.copy_from_slice(column.bytes),
            UNCOMPRESSED => return Err(Error::Malformed("column")),
            #[cfg(feature = "zstd")]
            ZSTD => {
                if self.context.decompress(out, column.bytes) != Ok(column.length) {
                    return Err(Error::Malformed("compressed column"));
                }
            }
            codec => return Err(Error::UnknownCodec(codec)),
        }
        Ok(())
    }
}
