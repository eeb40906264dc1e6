//! The gptui stream format: records, frames and the block codec. `docs/format.md` is its specification.
//!
//! Nothing here reads or writes a stream. Without the `std` feature the crate allocates nothing, and [`FrameWriter`] with
//! [`block::RowBlock`] is enough to write a whole stream from firmware. With `std`, [`Encoder`] turns records and
//! batches of events into bytes, and [`Splitter`], [`Content`] and [`block::Unpacker`] turn them back.
#![cfg_attr(not(feature = "std"), no_std)]

pub mod block;
mod body;
mod calls;
pub mod codes;
pub mod console;
pub mod counters;
mod error;
mod event;
pub mod frame;
pub mod limits;
mod overrides;
pub mod record;
mod reduced;
mod writer;

pub use error::Error;
pub use event::{Event, Kind};
pub use frame::Frame;
pub use overrides::Overrides;
pub use writer::{FrameWriter, WriteError};

#[cfg(feature = "std")]
mod batch;
#[cfg(feature = "std")]
mod bounds;
#[cfg(feature = "std")]
pub mod budget;
#[cfg(feature = "std")]
mod catalog;
#[cfg(feature = "std")]
mod content;
#[cfg(feature = "std")]
mod encoder;
#[cfg(feature = "std")]
pub mod measure;
#[cfg(feature = "std")]
pub mod probe;
#[cfg(feature = "std")]
pub mod series;
#[cfg(feature = "std")]
mod splitter;
#[cfg(feature = "std")]
mod standing;

#[cfg(feature = "std")]
pub use {
    batch::{Batch, Label},
    catalog::{Catalog, LaunchShape},
    content::{Content, Record},
    encoder::{Encoder, EncoderOptions},
    splitter::{Piece, Skipped, Splitter},
    standing::Standing,
};

/// The first field of every header.
pub const MAGIC: [u8; 5] = *b"gptui";

/// The format version written here, and the newest that is read. It rises only when an old reader would be wrong.
pub const VERSION: u32 = 1;

/// The process number of what belongs to the machine and not to a program, such as sensor samples.
pub const NODE: u32 = 0;
