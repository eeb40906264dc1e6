//! Says what a trace means: its findings, its tables, and how it differs from another.
//!
//! The `trace` crate indexes a recording and adds it up. This crate judges those sums and puts them
//! into words and [typed tables](table), which reports and screens both show. It knows no command
//! line and no terminal.
//!
//! Text that comes from a trace is anyone's. Only [`text`] and [`summary::text`] make it safe for a
//! terminal.

mod analysis;
pub mod code;
pub mod counters;
pub mod dependencies;
pub mod describe;
pub mod diff;
pub mod findings;
pub mod memory;
mod model;
pub mod ranks;
pub mod sensors;
pub mod session;
mod shape;
pub mod source_files;
pub mod steps;
pub mod summary;
pub mod table;
pub mod tables;
pub mod text;
pub mod turns;
pub mod units;

pub use self::analysis::Analysis;
