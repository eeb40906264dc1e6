//! The sensors on the board fixtures and the NVML stand-in.
#![cfg(target_os = "linux")]

mod boards;
mod gpu;
mod isolation;
mod nvml;
mod roles;
mod traps;
mod watch;
