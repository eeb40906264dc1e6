//! Where a recording goes. Every sink has its own queue and encoder, so one that is slow costs only itself.

mod backlog;
mod disk;
pub mod excerpt;
pub mod file;
pub mod kept_file;
pub mod outlet;
pub mod output;
mod rotation;
pub mod series;
pub mod stream;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::hub::{Hub, Tally};

/// What the main thread asks of a sink. The sink's own threads do the work.
pub trait Sink {
    /// One line for `sampler status`.
    fn describe(&self) -> String;

    /// Bytes and lost events, as far as they belong in the status line.
    fn progress(&self) -> (u64, u64) {
        (0, 0)
    }

    /// Called once, when all is ready and the command is about to start.
    fn before_command(&self) {}

    /// Called a few times a second.
    fn tick(&self, _hub: &Hub) {}

    /// Called after the hub has closed. Waits, within a limit, until the sink has taken the end.
    fn finish(self: Box<Self>, tally: &Tally) -> Closing;
}

/// Waits for a sink's thread to end, for as long as its `bytes` grow within each `patience`.
pub fn await_outcome(outcome: &Receiver<io::Result<()>>, bytes: &AtomicU64, patience: Duration) -> io::Result<()> {
    loop {
        let before = bytes.load(Relaxed);
        match outcome.recv_timeout(patience) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) if bytes.load(Relaxed) > before => {}
            Err(_) => return Err(io::Error::other(format!("it took nothing for {patience:?}"))),
        }
    }
}

/// What a sink has to say at the end.
#[derive(Default)]
pub struct Closing {
    pub lines: Vec<String>,
    /// Whether something that should have been kept was not. Then the lines are shown even with `--quiet`.
    pub failed: bool,
    /// Whether any of the recording got there.
    pub has_written: bool,
}
