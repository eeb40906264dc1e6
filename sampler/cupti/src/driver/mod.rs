//! The little of CUDA's driver API that tracing, counters and the built-in workload need.

mod api;
mod context;
mod launcher;
mod queue;

pub use api::{Driver, DriverError, Gpu};
pub use context::Context;
pub use launcher::{Kernel, Launcher, Runtime};
pub use queue::QueuedWork;
