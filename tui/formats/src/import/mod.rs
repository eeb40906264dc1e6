//! Turns other tools' files into our frames.
//!
//! ```text
//! bytes ─ input (sniff, hints) ─┬ chrome ─┬ timeline (sorts and checks) ─┬ frames
//!                               ├ nsys ───┘                              │
//!                               └ tegrastats, nvidia_smi (line by line) ─┘
//! ```

mod chrome;
mod decimal;
mod hints;
mod input;
mod log;
mod metric_table;
mod name_counts;
#[cfg(feature = "sqlite")]
mod nsys;
mod nsys_report;
mod nvidia_smi;
mod readers;
mod sniff;
mod tegrastats;
mod timeline;

pub use input::{ImportOptions, Input};
pub use sniff::Format;
