//! What the end-to-end tests share.

mod board;
mod build;
mod cable;
mod cuda;
mod nvml;
mod programs;
mod screen;
mod signals;
mod sshd;

pub use board::Board;
pub use build::{artifact, release_sampler, root};
pub use cable::Cable;
pub use cuda::{Finished, Machine};
pub use nvml::nvml_folder;
pub use programs::{can, cpu_time, have, mebibytes, wait_for};
pub use screen::Screen;
pub use sshd::Sshd;
