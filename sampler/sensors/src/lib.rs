//! Node metrics: NVML, procfs and whatever sensors the board has. `docs/boards.md` lists them.
//!
//! A sensor is a closure that the pool calls at its pace. Finding sensors is itself the job of sensors, so a search
//! that hangs, or a device that appears late, needs nothing special. Files are only ever opened for reading.
#![cfg(target_os = "linux")]

mod boards;
mod chip;
mod file_log;
mod gate;
mod hub;
mod node;
mod nvml;
mod pool;
mod sensor;
mod sources;
mod sysroot;
mod total;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use boards::Chip;
pub use file_log::FileLog;
pub use hub::NEEDS_ROOT;
pub use node::{Node, identify};
use sysroot::Sysroot;

pub struct Config {
    /// Where `sys/`, `proc/`, `etc/` and `var/` are.
    pub sysroot: PathBuf,
    /// The time between samples. Sensors that are dear or change slowly take a multiple of it.
    pub interval: Duration,
    /// Sample times are ns since this.
    pub origin: Instant,
    /// Is told of every file that the sensors look at.
    pub file_log: Option<FileLog>,
}

#[derive(Clone, Debug)]
pub enum Output {
    /// A GPU. Its UUID is all zeros if only CUDA can tell it, as on most Jetsons.
    Gpu(wire::record::Device<String>),
    /// A MIG instance, which counts as a GPU. The card that it is part of does not.
    MigInstance {
        instance: wire::record::Device<String>,
        card_uuid: [u8; 16],
    },
    Driver(String),
    /// Comes before the metric's samples, and again if its pace or source changes.
    Metric(wire::record::Metric<String>),
    Samples(Vec<wire::Event>),
    Note(wire::codes::Level, String),
    /// Every `Gpu`, `MigInstance` and `Driver` has been sent.
    Discovered,
}

/// Samples until it is dropped. Dropping does not wait for a sensor that hangs.
pub struct Sensors(Arc<pool::Pool>);

/// Starts sampling and returns at once. `emit` is called from several threads, one at a time, and must not block.
pub fn start(config: Config, emit: impl Fn(Output) + Send + Sync + 'static) -> Sensors {
    let root = match &config.file_log {
        Some(log) => Sysroot::logged(&config.sysroot, log),
        None => Sysroot::new(&config.sysroot),
    };
    let node = node::identify_under(&root);
    let mut first = sources::all(&root, node.chip);
    first.push(nvml::search(root, node.chip));
    Sensors(pool::Pool::start(hub::Hub::new(config.origin, Box::new(emit)), config.interval, first))
}

impl Drop for Sensors {
    fn drop(&mut self) {
        self.0.stop();
    }
}
