//! Node metrics: NVML, procfs and whatever sensors the board has. `docs/boards.md` lists them.
//!
//! A sensor is a closure that a pool of threads polls at the sensor's own interval. Finding sensors
//! is itself the job of sensors, so a search that hangs, or a device that appears late, needs
//! nothing special. Files are only ever opened for reading.
#![cfg(target_os = "linux")]

mod boards;
mod chip;
mod file_log;
mod node;
mod nvml;
mod output;
mod pool;
mod power_gate;
mod power_total;
mod publisher;
mod reading;
mod sensor;
mod series;
mod sources;
mod sys_path;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use boards::Chip;
pub use file_log::FileLog;
pub use node::{Node, identify};
pub use nvml::REPEATED_FOR_MIG;
pub use output::Output;
use pool::Pool;
pub use publisher::NEEDS_ROOT;
use publisher::Publisher;
use sys_path::SysPath;

/// Where and how often to sample.
pub struct Config {
    /// The folder that holds `sys/`, `proc/`, `etc/` and `var/`.
    pub sysroot: PathBuf,
    /// The time between samples. Sensors that are expensive or change slowly use a multiple of it.
    pub interval: Duration,
    /// The moment from which sample times are counted.
    pub origin: Instant,
    /// A log that is told of every file that the sensors look at.
    pub file_log: Option<FileLog>,
}

/// The running sensors. Dropping the value stops them, without waiting for one that hangs.
pub struct Sensors(Arc<Pool>);

/// Starts sampling and returns at once. `emit` is called from several threads, one at a time, and
/// must not block.
pub fn start(config: Config, emit: impl Fn(Output) + Send + Sync + 'static) -> Sensors {
    let root = SysPath::root(&config.sysroot, config.file_log);
    let node = node::identify_under(&root);

    let mut searches = sources::searches(&root, node.chip);
    searches.push(nvml::search(root, node.chip));

    let publisher = Publisher::new(config.origin, Box::new(emit));
    Sensors(Pool::start(publisher, config.interval, searches))
}

impl Drop for Sensors {
    fn drop(&mut self) {
        self.0.stop();
    }
}
