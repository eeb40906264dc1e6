//! The real binaries on board fixtures: doctor, permissions, deploy, and folders that cannot be
//! used.
#![cfg(target_os = "linux")]

mod deploy;
mod doctor;
mod folders;
mod mig;
mod permission;
mod qemu;
mod recording;
mod report;
mod scripts;
mod summary;
