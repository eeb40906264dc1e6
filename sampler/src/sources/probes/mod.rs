//! The programs that are recorded: getting the probe into them, and taking what it sends.
//!
//! ```text
//! server, standby or named ─ connection ─ capture_range or turns ─ renumber ─ hub
//!                                                                  └ naming
//! ```

pub mod capture_range;
pub mod connection;
pub mod cupti_trial;
mod exit_cause;
pub mod injection;
mod launches;
pub mod named;
pub mod naming;
pub mod permission;
mod process_scan;
mod protocol;
mod renumber;
pub mod server;
mod spool;
pub mod standby;
pub mod turns;
