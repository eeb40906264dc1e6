//! Every importer, from bytes to the frames that it writes.

mod chrome;
mod imported;
#[cfg(feature = "sqlite")]
mod nsys;
mod opening;
mod python_stacks;
mod tegrastats;
mod tegrastats_times;
