//! Keeps the keys, tokens and passwords of a command line out of traces, links, logs and reports.
//!
//! The sampler hides them before anything is recorded. Readers do so again, for older traces and
//! for imports.
#![warn(clippy::wildcard_enum_match_arm)]

mod command;
mod filter;
mod generated;
mod known;
mod names;
mod programs;

pub use command::hide;
pub use filter::Filter;
pub use known::Secrets;
pub use names::HIDDEN;
