//! Where a recording goes. Every sink has its own queue and encoder, so one that is slow costs only
//! itself.
//!
//! A sink has two halves. Its [`Consumer`](consumer::Consumer) takes the recording on a thread of
//! its own, and its [`Sink`] answers the main thread.

pub mod byte_writer;
mod consumer;
mod encoder;
mod excerpt;
pub mod file;
pub mod links;
pub mod prometheus;
pub mod ring;

use crate::hub::{Hub, Tally};

/// What the main thread asks of a sink. The sink's own threads do the work.
pub trait Sink {
    /// Describes the sink in one line for `sampler status`.
    fn describe(&self) -> String;

    /// The sink's share of the numbers in the status line.
    fn progress(&self) -> Progress {
        Progress::default()
    }

    /// Lets the sink tell the user its news. The main thread calls this a few times a second.
    fn report(&self, _hub: &Hub) {}

    /// Waits, within a limit, until the sink has taken the end. The hub is closed by then.
    fn finish(self: Box<Self>, tally: &Tally) -> Closing;
}

/// How much of the recording a sink has kept, and how much it has lost.
#[derive(Default)]
pub struct Progress {
    pub bytes: u64,
    pub lost_events: u64,
}

/// What a sink has to say at the end.
#[derive(Default)]
pub struct Closing {
    pub lines: Vec<String>,
    /// Whether something that should have been kept was not. The lines are then shown even with
    /// `--quiet`.
    pub failed: bool,
    /// Whether any of the recording got there.
    pub has_written: bool,
}
