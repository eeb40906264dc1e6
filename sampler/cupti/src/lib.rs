//! Finds, loads and calls CUPTI 10.2 to 13.x at run time, behind a safe interface. No CUDA toolkit
//! is needed to build.
//!
//! [`search`] lists the libraries on a machine, [`Needs`] says which of them suit its GPUs and
//! driver, [`Cupti::start_best`] loads one, and [`Tracing`] turns its activity [`records`] on.

mod buffers;
mod calls;
pub mod clock;
pub mod counters;
pub mod driver;
mod error;
pub mod finalize;
mod library;
pub mod profiler_start;
pub mod readings;
pub mod records;
pub mod search;
mod sizing;
mod subscriber;
mod tracing;
mod version;

pub use buffers::Buffers;
pub use calls::{Api, Calls};
pub use error::{Error, LoadError, Rejected, install_command, upgrade_advice};
pub use library::Cupti;
pub use tracing::{Receiver, ThreadIds, Tracing};
pub use version::{Needs, Release, Unsuitable};
