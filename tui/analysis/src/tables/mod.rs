//! The tables that reports and screens both show. [`table`](crate::table) says what a table is.
//!
//! Events and samples are too many to count or to index, so their modules have only columns, and a
//! function that hands out each row in turn.

pub mod events;
pub mod findings;
pub mod gaps;
pub mod kernels;
pub mod lines;
pub mod memory;
pub mod metrics;
pub mod ranges;
pub mod steps;
