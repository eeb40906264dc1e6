//! The functions and structs through which NVTX talks to a tool. The probe fills NVTX's tables
//! itself, because CUPTI would keep every distinct name in memory for ever.
//!
//! What the calls record is kept by [`crate::collectors::nvtx`].

mod callbacks;
mod extension;
mod insert_only;
mod message;
mod payload;
mod strings;

pub use callbacks::{ExportTables, install};
pub use extension::{ModuleInfo, install_extension};
