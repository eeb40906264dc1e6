//! A file for each command. [`report`] has what the reports share.

pub mod deploy;
pub mod diff;
pub mod events;
pub mod gaps;
pub mod kernels;
pub mod lines;
pub mod look;
pub mod memory;
pub mod metrics;
pub mod ranges;
pub mod ranks;
pub mod report;
pub mod save;
pub mod show;
pub mod summary;
pub mod view;
