//! A block as it travels: a summary, and columns that are still packed.

use serde::{Deserialize, Serialize};

#[cfg(feature = "std")]
use super::column::{Column, tag};
use super::summary::Summary;
use crate::frame::{Body, Frame};
use crate::{Error, body, limits};

/// The frame kind of a block.
pub const KIND: u32 = 2;

/// A block whose columns are still packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block<'a> {
    pub summary: Summary,
    #[serde(serialize_with = "body::as_bytes")]
    pub(super) columns: &'a [u8],
}

impl<'a> Block<'a> {
    /// Reads a frame's body as a block, and checks its summary.
    pub fn parse(frame: &Frame<'a>) -> Result<Self, Error> {
        let block: Self = frame.read("block")?;
        if block.summary.events as usize > limits::BLOCK_EVENTS {
            return Err(Error::TooLarge("a block's event count"));
        }
        if block.summary.last_ns >= limits::TIME_NS {
            return Err(Error::TooLarge("a time"));
        }
        if !block.summary.is_consistent() {
            return Err(Error::Malformed("block summary"));
        }
        Ok(block)
    }

    /// Makes a block of the same events with other labels, which must be as many as before. The new
    /// block's columns are written to `columns`.
    #[cfg(feature = "std")]
    pub fn with_labels<'b>(
        &self,
        labels: &[crate::Label],
        columns: &'b mut Vec<u8>,
    ) -> Result<Block<'b>, Error> {
        let mut texts = Vec::new();
        for label in labels {
            body::append(&mut texts, label);
        }
        body::append(columns, &Column::plain(tag::LABELS, &texts));

        let mut rest = self.columns;
        while !rest.is_empty() {
            let column: Column<'_> = body::take(&mut rest, "column")?;
            if column.tag != tag::LABELS {
                body::append(columns, &column);
            }
        }
        Ok(Block {
            summary: self.summary,
            columns,
        })
    }
}

impl Body for Block<'_> {
    fn kind(&self) -> u32 {
        KIND
    }
}
