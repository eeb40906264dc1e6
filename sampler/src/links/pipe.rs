//! A link that is there from the start and has one reader, who may not answer: standard output or a serial line.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Result, bail};
use embedded_io::{ErrorType, Write};

use super::Origin;
use crate::hub::Tally;
use crate::report;
use crate::sinks::outlet::{FromStd, Outlet};
use crate::sinks::{Closing, Sink, await_outcome};

/// At the end, how long the link may take nothing before the rest is given up.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Pipe {
    pub name: String,
    pub out: Box<dyn Outlet>,
    /// What the line can carry, in bytes a second.
    pub capacity: Option<u64>,
    /// Dropped once the stream has ended, even if the writer is stuck.
    pub guard: Option<Box<dyn Send>>,
}

impl Pipe {
    /// The command's output goes to stderr from here on, so that it cannot get into the stream.
    pub fn take_stdout() -> Result<Self> {
        if io::stdout().is_terminal() {
            bail!(
                "--out -: a recording is not text. Pipe it to `gptui -`, or on a serial console use --serial console"
            );
        }
        let out = Box::new(FromStd(File::from(rustix::stdio::stdout().try_clone_to_owned()?)));
        rustix::stdio::dup2_stdout(rustix::stdio::stderr())?;
        Ok(Pipe { name: "standard output".into(), out, capacity: None, guard: None })
    }

    pub fn start(self, origin: &Origin, budget: Option<u64>) -> io::Result<Box<dyn Sink>> {
        let (stream, budget) = (origin.open(false), budget.into_iter().chain(self.capacity).min());
        let (bytes, (report, outcome)) = (Arc::<AtomicU64>::default(), mpsc::channel());
        let out = Counted { out: self.out, bytes: bytes.clone() };
        std::thread::Builder::new().name("link".into()).spawn(move || report.send(stream.send(out, budget)))?;
        Ok(Box::new(Running { name: self.name, bytes, outcome, _guard: self.guard }))
    }
}

pub struct Counted<W> {
    pub out: W,
    pub bytes: Arc<AtomicU64>,
}

impl<W> ErrorType for Counted<W> {
    type Error = io::Error;
}

impl<W: Outlet> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&length| _ = self.bytes.fetch_add(length as u64, Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct Running {
    name: String,
    bytes: Arc<AtomicU64>,
    outcome: Receiver<io::Result<()>>,
    _guard: Option<Box<dyn Send>>,
}

impl Sink for Running {
    fn describe(&self) -> String {
        format!("link: {}, {}", self.name, report::size(self.bytes.load(Relaxed)))
    }

    fn finish(self: Box<Self>, _: &Tally) -> Closing {
        let outcome = await_outcome(&self.outcome, &self.bytes, STALL_TIMEOUT);
        let bytes = self.bytes.load(Relaxed);
        let mut line = format!("sent {} to {}", report::size(bytes), self.name);
        if let Err(error) = &outcome {
            line += &format!("; its end is missing: {error}");
        }
        Closing { lines: vec![line], failed: outcome.is_err(), has_written: bytes > 0 }
    }
}
