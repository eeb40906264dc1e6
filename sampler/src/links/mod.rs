//! Live links: TCP, a serial line and standard output. `docs/live.md` describes them.

mod budgeted;
mod local_user;
mod options;
mod output;
mod paced;
mod pipe;
pub mod replay;
mod serial;
mod stream;
mod tcp;

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cli::Options;
use crate::hub::Hub;
use crate::recording::Recording;
use crate::signals::Signal;
use crate::sinks::Sink;
pub use budgeted::time_to_drain;
pub use options::{LinkOptions, budget, keygen};
use pipe::Pipe;
pub use stream::Origin;
use stream::has_had_viewer;

/// Links that are open, and carry nothing yet. Claiming them comes first, so that a mistake costs no earlier trace.
pub struct Links {
    listener: Option<tcp::Listener>,
    pipes: Vec<Pipe>,
    budget: Option<u64>,
    sends_output: bool,
}

impl Links {
    pub fn claim(options: &Options) -> Result<Self> {
        let links = &options.links;
        links.check(options)?;
        let listener = links.listen.as_deref().map(|address| tcp::Listener::bind(address, links)).transpose()?;
        let stdout = options.writes_to_stdout().then(Pipe::take_stdout);
        let serial = links.serial.as_deref().map(|device| serial::open(device, links.baud));
        let pipes = stdout.into_iter().chain(serial).collect::<Result<_>>()?;
        Ok(Links { listener, pipes, budget: links.budget, sends_output: links.send_output || links.uses_console() })
    }

    /// `log` is where the command's output goes if it is to be sent.
    pub fn start(self, hub: &Arc<Hub>, log: &Path) -> Result<Vec<Box<dyn Sink>>> {
        let relay = self.sends_output.then(|| output::Relay::start(log)).transpose()?;
        let mut sinks = self.carry(&Origin::Live(hub.clone()))?;
        sinks.extend(relay.map(|relay| Box::new(relay) as Box<dyn Sink>));
        Ok(sinks)
    }

    fn carry(self, origin: &Origin) -> Result<Vec<Box<dyn Sink>>> {
        let pipes = self.pipes.into_iter().map(|pipe| pipe.start(origin, self.budget));
        let listener = self.listener.map(|listener| listener.start(origin, self.budget));
        pipes.chain(listener).collect::<std::io::Result<_>>().context("cannot start a link")
    }
}

/// Returns `false` if the sampler is told to end first.
pub fn wait_for_viewer(recording: &Recording<'_>, signals: &Receiver<Signal>) -> bool {
    while !has_had_viewer() {
        let signal = signals.recv_timeout(Duration::from_millis(50));
        if signal.is_ok_and(Signal::ends_recording) || recording.orders().stop_is_wanted() {
            return false;
        }
        recording.tick();
    }
    true
}
