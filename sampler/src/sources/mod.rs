//! What is recorded. Each source runs on threads of its own and publishes to the hub.

pub mod capture;
mod census;
mod connection;
mod ending;
mod launches;
pub mod node;
pub mod probes;
mod renumber;
mod spool;
pub mod standby;
