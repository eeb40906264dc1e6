//! The gptui stream format: records, frames and the block codec. `docs/format.md` is its
//! specification.
//!
//! Nothing here reads or writes a stream. Without the `std` feature the crate allocates nothing,
//! and [`FrameWriter`] with [`block::RowBlock`] is enough to write a whole stream from firmware.
//! With `std`, [`Encoder`] turns records and batches of events into bytes, and [`Splitter`],
//! [`Content`] and [`block::Unpacker`] turn them back.
#![cfg_attr(not(feature = "std"), no_std)]
// A new kind of event or record must make the compiler name each place that has to decide about it.
#![warn(clippy::wildcard_enum_match_arm)]

pub mod block;
mod body;
mod calls;
pub mod codes;
pub mod console;
pub mod counters;
mod error;
mod event;
pub mod frame;
mod ids;
pub mod kinds;
pub mod limits;
mod list;
pub mod memory;
pub mod metrics;
mod open_enum;
mod overrides;
pub mod record;
mod reduced;
pub mod stack;
pub mod stalls;
mod version;
mod writer;

pub use error::Error;
pub use event::Event;
pub use frame::Frame;
pub use ids::{CounterId, DefinitionId, DeviceId, MetricId, ProcessId, StreamId, ThreadId};
pub use kinds::Kind;
pub use overrides::Overrides;
pub use version::{MAGIC, VERSION};
pub use writer::{FrameWriter, WriteError};

#[cfg(feature = "std")]
mod any_record;
#[cfg(feature = "std")]
mod batch;
#[cfg(feature = "std")]
mod bounds;
#[cfg(feature = "std")]
mod catalog;
#[cfg(feature = "std")]
mod collectives;
#[cfg(feature = "std")]
mod content;
#[cfg(feature = "std")]
mod encoder;
#[cfg(feature = "std")]
pub mod measure;
#[cfg(feature = "std")]
mod memory_edits;
#[cfg(feature = "std")]
mod metadata;
#[cfg(feature = "std")]
pub mod probe;
#[cfg(feature = "std")]
mod splitter;

#[cfg(feature = "std")]
pub use {
    any_record::Record,
    batch::{Batch, Label},
    catalog::{Catalog, LaunchShape},
    collectives::is_collective,
    content::Content,
    encoder::{Encoder, EncoderOptions},
    metadata::Metadata,
    splitter::{Piece, Skipped, Splitter},
};

/// The parts that [`Encoder`] is made of, for an encoder with another policy, such as a link's.
#[cfg(feature = "std")]
pub mod encoding {
    pub use crate::batch::BlockBuilder;
    pub use crate::block::Packer;
    pub use crate::body::{append as append_body, size as body_size};
    pub use crate::encoder::Frames;
    pub use crate::metadata::MetadataKey;
}
