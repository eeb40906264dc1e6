//! What both the probe and the sampler ask about the machine that they run on.

pub mod attach;
pub mod container;
pub mod cpu_time;
pub mod job;
pub mod loader;
pub mod memory;
mod peer;
mod process;

pub use peer::{Peer, boot_id, boot_prefix, peer_of};
pub use process::Stat;

/// Whether this machine is a Jetson. It is told by the device of its memory manager, which a
/// container that may use the GPU has too.
pub fn is_jetson() -> bool {
    std::path::Path::new("/dev/nvmap").exists()
}
