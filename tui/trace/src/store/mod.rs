//! What is known of a trace without unpacking its blocks: where they are, the records between them,
//! and the names that events refer to. The store knows nothing of tracks.

pub(crate) mod blocks;
pub(crate) mod cache;
pub(crate) mod facts;
pub(crate) mod feed;
pub(crate) mod fingerprint;
pub(crate) mod history;
pub(crate) mod memory;
mod moving;
pub(crate) mod names;
pub(crate) mod plan;
pub(crate) mod reduced;
mod skim;
pub(crate) mod state;
pub(crate) mod turns;
mod versions;

pub(crate) use versions::Store;
pub use versions::UNREAD;
