//! The subcommands, which do something other than record.

pub mod control;
pub mod doctor;
pub mod env;
pub mod keygen;
pub mod list_counters;
pub mod standby;
pub mod workload;
