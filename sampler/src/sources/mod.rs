//! What is recorded. Each source publishes to the hub, most of them from threads of their own.

pub mod command_output;
pub mod counters;
pub mod node_sensors;
pub mod probes;
pub mod ram_kills;
pub mod replay;
pub mod schedule;
