//! Every importer, from bytes to the frames that it writes.

mod chrome;
mod frameworks;
mod imported;
#[cfg(feature = "sqlite")]
mod nsys;
mod nvidia_smi;
mod opening;
mod python_stacks;
mod ranks;
mod tegrastats;
mod tegrastats_times;
