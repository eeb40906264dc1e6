//! Gathers another profiler's events, in any order and on its own clock, and writes them as a
//! recording.
//!
//! Such files are grouped by kind, and their earliest time may come last. So all is staged first,
//! and then written in order of time, which puts launch calls beside their work and keeps each
//! block short.

mod backlog;
mod event;
mod event_writer;
mod launches;
mod misplaced;
mod overlong;
pub mod python;
mod sorter;
mod spool;
mod staging;
mod text_store;
mod write;

pub use backlog::Backlog;
pub use event::{SourceSpan, StagedEvent};
pub use staging::{Timeline, short_name};
pub use text_store::TextStore;
