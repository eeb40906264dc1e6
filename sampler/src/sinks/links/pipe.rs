//! A link that is there from the start and has one reader, who may not answer: standard output or a
//! serial line.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::stream::Origin;
use crate::hub::Tally;
use crate::sinks::byte_writer::{ByteWriter, Counted, FromStd};
use crate::sinks::consumer::Worker;
use crate::sinks::{Closing, Sink};
use crate::system::messages;

/// At the end, how long a link may take nothing before the rest is given up.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(3);

/// A one-way link that is open, and carries nothing yet.
pub struct Pipe {
    /// What messages call the link.
    pub name: String,
    pub out: Box<dyn ByteWriter>,
    /// What the line can carry, in bytes a second.
    pub capacity: Option<u64>,
    /// A value that is dropped once the stream has ended, even if the writer is stuck.
    pub guard: Option<Box<dyn Send>>,
}

impl Pipe {
    /// Takes standard output for the stream. The command's output goes to stderr from here on, so
    /// that it cannot get into the stream.
    pub fn take_stdout() -> Result<Self> {
        ensure!(
            !io::stdout().is_terminal(),
            "--out -: a recording is not text. Pipe it to `gptui -`, or on a serial console use \
             --serial console"
        );
        let stdout = File::from(rustix::stdio::stdout().try_clone_to_owned()?);
        rustix::stdio::dup2_stdout(rustix::stdio::stderr())?;
        Ok(Pipe {
            name: "standard output".into(),
            out: Box::new(FromStd(stdout)),
            capacity: None,
            guard: None,
        })
    }

    pub fn start(self, origin: &Origin, budget: Option<u64>) -> io::Result<Box<dyn Sink>> {
        let stream = origin.open_from_start();
        let rate = budget.into_iter().chain(self.capacity).min();
        let sent_bytes = Arc::<AtomicU64>::default();

        let mut out = Counted {
            out: self.out,
            bytes: sent_bytes.clone(),
        };
        let worker = Worker::spawn("link", move || stream.send(&mut out, rate))?;
        Ok(Box::new(PipeSink {
            name: self.name,
            sent_bytes,
            worker,
            _guard: self.guard,
        }))
    }
}

struct PipeSink {
    name: String,
    sent_bytes: Arc<AtomicU64>,
    worker: Worker,
    _guard: Option<Box<dyn Send>>,
}

impl Sink for PipeSink {
    fn describe(&self) -> String {
        format!(
            "link: {}, {}",
            self.name,
            messages::size(self.sent_bytes.load(Relaxed))
        )
    }

    fn finish(self: Box<Self>, _: &Tally) -> Closing {
        let outcome = self.worker.wait(&self.sent_bytes, STALL_TIMEOUT);
        let bytes = self.sent_bytes.load(Relaxed);

        let mut line = format!("sent {} to {}", messages::size(bytes), self.name);
        if let Err(error) = &outcome {
            line += &format!("; its end is missing: {error}");
        }
        Closing {
            lines: vec![line],
            failed: outcome.is_err(),
            has_written: bytes > 0,
        }
    }
}
