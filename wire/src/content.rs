//! What a frame holds, told by its kind.

use crate::any_record::{Record, parse_record};
use crate::block::{self, Block};
use crate::frame::{Body, Frame};
use crate::version::{MAGIC, VERSION};
use crate::{Error, bounds, record};

/// A frame's body, parsed.
#[derive(Clone, Debug, PartialEq)]
pub enum Content<'a> {
    Record(Record),
    Block(Block<'a>),
    /// A kind from a later release. Readers skip and count it.
    Unknown,
}

impl<'a> Content<'a> {
    /// Parses a frame's body, but leaves a block's columns packed. The result is within the
    /// [`limits`](crate::limits).
    pub fn parse(frame: &Frame<'a>) -> Result<Self, Error> {
        if frame.kind == block::KIND {
            return Block::parse(frame).map(Content::Block);
        }
        if frame.kind == record::Header::<&str>::new().kind() {
            check_version(frame)?;
        }
        let Some(mut record) = parse_record(frame)? else {
            return Ok(Content::Unknown);
        };
        bounds::enforce(&mut record)?;
        Ok(Content::Record(record))
    }
}

/// Refuses a newer header, by the only two fields that every version shares.
fn check_version(header: &Frame<'_>) -> Result<(), Error> {
    match header.read("Header record")? {
        (MAGIC, ..=VERSION) => Ok(()),
        (MAGIC, version) => Err(Error::NewerVersion(version)),
        _ => Err(Error::Malformed("Header record")),
    }
}
