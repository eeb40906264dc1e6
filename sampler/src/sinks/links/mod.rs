//! Live links: TCP, a serial line and standard output. `docs/live.md` describes them.

mod budgeted;
mod local_user;
mod options;
mod paced;
mod pipe;
mod serial;
mod stream;
mod tcp;

use anyhow::{Context, Result};

pub use self::budgeted::time_to_drain;
pub use self::options::{LinkOptions, parse_budget};
use self::pipe::Pipe;
pub use self::stream::{Origin, has_had_viewer};
use super::Sink;

/// Links that are open, and carry nothing yet. They are opened before the trace file, so that no
/// earlier trace is moved aside for a sampler that then fails to start.
pub struct Links {
    listener: Option<tcp::Listener>,
    pipes: Vec<Pipe>,
    /// The most bytes a second that each link may carry.
    budget: Option<u64>,
}

impl Links {
    /// Opens the links that the options name, and standard output if `uses_stdout` is set.
    pub fn open(options: &LinkOptions, uses_stdout: bool) -> Result<Self> {
        let mut links = Links {
            listener: None,
            pipes: Vec::new(),
            budget: options.budget,
        };
        if let Some(address) = &options.listen {
            links.listener = Some(tcp::Listener::bind(address, options)?);
        }
        if uses_stdout {
            links.pipes.push(Pipe::take_stdout()?);
        }
        if let Some(device) = &options.serial {
            links.pipes.push(serial::open(device, options.baud)?);
        }
        Ok(links)
    }

    /// Starts sending on every link.
    pub fn start(self, origin: &Origin) -> Result<Vec<Box<dyn Sink>>> {
        const FAILURE: &str = "cannot start a link";

        let mut sinks = Vec::new();
        for pipe in self.pipes {
            sinks.push(pipe.start(origin, self.budget).context(FAILURE)?);
        }
        if let Some(listener) = self.listener {
            sinks.push(listener.start(origin, self.budget).context(FAILURE)?);
        }
        Ok(sinks)
    }
}
