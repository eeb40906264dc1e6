//! An encoder for a link that carries only so many bytes a second.
//!
//! The encoder works in rounds. Each takes the events that start in the next span of time, and
//! sends the most detail that fits what the link can carry until the next round, so the stream
//! never falls behind. What is left out is marked with a hole, and GPU work is counted whether it
//! is sent or not. How readily an event is left out depends only on the
//! [`DropClass`](wire::kinds::DropClass) of its kind.
#![warn(clippy::wildcard_enum_match_arm)]

mod announcer;
mod busy;
mod encoder;
mod held;
mod memory;
mod output;
mod process;
mod samples;
mod sender;
mod totals;
mod writer;

pub use encoder::{BudgetEncoder, MIN_BYTES_PER_SECOND};
