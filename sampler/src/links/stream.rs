//! One stream of the recording for one link.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::budgeted;
use super::paced::Paced;
use crate::hub::{Hub, Subscription};
use crate::sinks::outlet::Outlet;
use crate::sinks::stream;

/// Shorter than a file's, because someone is watching.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

/// A second of a million events. The events are shared, so viewers that lag by as much cost it only once.
const QUEUE_BYTES: usize = 40 << 20;

static HAS_HAD_VIEWER: AtomicBool = AtomicBool::new(false);

/// Whether any stream has been opened. One that opens later has missed the start.
pub fn has_had_viewer() -> bool {
    HAS_HAD_VIEWER.load(Relaxed)
}

/// What links carry.
#[derive(Clone)]
pub enum Origin {
    Live(Arc<Hub>),
    /// With the time that it has reached.
    Replay(Arc<Hub>, Arc<AtomicU64>),
    /// A trace's own bytes, all of them unless the flag is set.
    Whole(PathBuf, Arc<AtomicBool>),
}

pub enum Stream {
    Events(u32, Subscription),
    Whole(PathBuf, Arc<AtomicBool>),
}

impl Origin {
    /// A stream from now on, or from the start for a link that was there before anything happened.
    pub fn open(&self, is_late: bool) -> Stream {
        let subscribe = |hub: &Hub, begin_ns| Stream::Events(hub.recording, hub.subscribe(begin_ns, QUEUE_BYTES));
        let stream = match self {
            Origin::Live(hub) => subscribe(hub, if is_late { hub.clock.now() } else { 0 }),
            Origin::Replay(hub, position) => subscribe(hub, position.load(Relaxed)),
            Origin::Whole(path, stop) => Stream::Whole(path.clone(), stop.clone()),
        };
        HAS_HAD_VIEWER.store(true, Relaxed);
        stream
    }
}

impl Stream {
    /// Returns when the stream has ended or `out` has failed.
    pub fn send(self, out: impl Outlet, budget: Option<u64>) -> io::Result<()> {
        match (self, budget) {
            (Stream::Whole(path, stop), None) => copy(File::open(path)?, &stop, out),
            (Stream::Whole(path, stop), Some(rate)) => copy(File::open(path)?, &stop, Paced::new(out, rate)),
            (Stream::Events(recording, subscription), None) => {
                stream::encode(FLUSH_PERIOD, recording, &subscription, out)
            }
            (Stream::Events(recording, subscription), Some(rate)) => {
                budgeted::send(recording, &subscription, rate, out)
            }
        }
    }
}

fn copy(file: File, stop: &AtomicBool, out: impl Outlet) -> io::Result<()> {
    let mut out = secrets::Filter::new(ToStd(out));
    while io::copy(&mut (&file).take(4096), &mut out)? > 0 {
        if stop.load(Relaxed) {
            return Err(io::Error::other("it was interrupted"));
        }
    }
    Ok(())
}

struct ToStd<W>(W);

impl<W: Outlet> Write for ToStd<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
