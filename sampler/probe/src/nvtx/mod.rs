//! NVTX ranges and marks, taken straight from NVTX. Through CUPTI, every distinct name would stay in memory for ever.

mod annotations;
mod callbacks;
mod extension;
mod lasting;
mod message;
mod payload;
mod strings;

pub use annotations::Annotations;
pub use callbacks::{ExportTables, install};
pub use extension::{ModuleInfo, install_extension};
pub use strings::Strings;
