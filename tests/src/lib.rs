//! What the end-to-end tests share.

mod board;
mod build;
mod cable;
mod jetson;
mod machine;
mod nvml;
mod process;
mod relay;
mod released;
mod requirements;
mod screen;
mod script;
mod signals;
mod sshd;
mod text;
mod usage;
mod waiting;

pub use board::Board;
pub use build::{artifact, release_sampler, root};
pub use cable::{Cable, Transfer};
pub use jetson::{Jetson, NOBODY};
pub use machine::Machine;
pub use nvml::nvml_folder;
pub use process::{Finished, Running, children_of, send_signal, send_signal_to_group};
pub use relay::Relay;
pub use released::Release;
pub use requirements::{can, have, is_root, say_skipped, unshare};
pub use screen::Screen;
pub use script::write_script;
pub use sshd::Sshd;
pub use text::{assert_has, assert_has_all};
pub use usage::{cpu_percent, cpu_time, mebibytes};
pub use waiting::{TIMEOUT, monotonic_ns, wait_for, wait_until};
