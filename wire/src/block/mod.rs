//! Blocks: a batch of one process's events in tagged columns, with a summary that can be read
//! without unpacking.
//!
//! A block holds its events either as plain rows, which cost almost nothing to write, or as
//! predicted columns, which are a fifth of the size.

mod column;
mod override_columns;
mod packed;
mod rows;
mod summary;

#[cfg(feature = "std")]
mod bits;
#[cfg(feature = "std")]
mod compress;
#[cfg(feature = "std")]
mod model;
#[cfg(feature = "std")]
mod order;
#[cfg(feature = "std")]
mod pack;
#[cfg(feature = "std")]
mod peek;
#[cfg(feature = "std")]
mod unpack;

#[cfg(feature = "std")]
pub use pack::{Packer, PackerOutput};
pub use packed::{Block, KIND};
#[cfg(feature = "std")]
pub use peek::Peek;
pub use rows::RowBlock;
pub use summary::Summary;
#[cfg(feature = "std")]
pub use unpack::Unpacker;
