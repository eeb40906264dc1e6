//! One stream of the recording for one link.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::budgeted;
use super::paced::Paced;
use crate::hub::{Hub, Subscription};
use crate::sinks::byte_writer::{ByteWriter, ToStd};
use crate::sinks::consumer;
use crate::sinks::encoder::StreamEncoder;

/// How often a link gets what has arrived. This is more often than a file, because someone is
/// watching.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

/// How far a link may fall behind: a second of a million events. The events are shared, so viewers
/// that lag by as much cost this only once.
const QUEUE_BYTES: usize = 40 << 20;

static HAS_HAD_VIEWER: AtomicBool = AtomicBool::new(false);

/// Whether any stream has been opened. One that opens later has missed the start.
pub fn has_had_viewer() -> bool {
    HAS_HAD_VIEWER.load(Relaxed)
}

/// Where the streams of links come from.
#[derive(Clone)]
pub enum Origin {
    /// A recording that is being made.
    Live(Arc<Hub>),
    /// A saved trace that is being played into a hub, and has reached `position_ns`.
    Replay {
        hub: Arc<Hub>,
        position_ns: Arc<AtomicU64>,
    },
    /// A saved trace's own bytes, all of them unless `must_stop` is set.
    File {
        path: PathBuf,
        must_stop: Arc<AtomicBool>,
    },
}

/// A stream that has been opened, and is ready to be sent.
pub enum Stream {
    Subscribed {
        recording: u32,
        subscription: Subscription,
    },
    File {
        path: PathBuf,
        must_stop: Arc<AtomicBool>,
    },
}

impl Origin {
    /// Opens a stream for a link that is there before anything has happened.
    pub fn open_from_start(&self) -> Stream {
        self.open(false)
    }

    /// Opens a stream for a viewer that joins now.
    pub fn open_from_now(&self) -> Stream {
        self.open(true)
    }

    fn open(&self, is_late: bool) -> Stream {
        let stream = match self {
            Origin::Live(hub) if is_late => Stream::subscribe(hub, hub.clock.now()),
            Origin::Live(hub) => Stream::subscribe(hub, 0),
            Origin::Replay { hub, position_ns } => {
                Stream::subscribe(hub, position_ns.load(Relaxed))
            }
            Origin::File { path, must_stop } => Stream::File {
                path: path.clone(),
                must_stop: must_stop.clone(),
            },
        };
        HAS_HAD_VIEWER.store(true, Relaxed);
        stream
    }
}

impl Stream {
    fn subscribe(hub: &Hub, begin_ns: u64) -> Self {
        Stream::Subscribed {
            recording: hub.recording,
            subscription: hub.subscribe(begin_ns, QUEUE_BYTES),
        }
    }

    /// Sends the stream, at most at `budget` bytes a second, until it ends or `out` fails.
    // The writer is not a type parameter, so that the program holds one copy of all this for every
    // link.
    pub fn send(self, out: &mut dyn ByteWriter, budget: Option<u64>) -> io::Result<()> {
        match self {
            Stream::File { path, must_stop } => match budget {
                Some(rate) => copy(File::open(path)?, &must_stop, &mut Paced::new(out, rate)),
                None => copy(File::open(path)?, &must_stop, out),
            },
            Stream::Subscribed {
                recording,
                subscription,
            } => match budget {
                Some(rate) => budgeted::send(recording, &subscription, rate, out),
                None => consumer::run(
                    &subscription,
                    StreamEncoder::new(recording, FLUSH_PERIOD, out),
                ),
            },
        }
    }
}

/// Sends a trace's bytes, without the secrets that it may hold.
fn copy(file: File, must_stop: &AtomicBool, out: &mut dyn ByteWriter) -> io::Result<()> {
    let mut out = secrets::Filter::new(ToStd(out));
    while io::copy(&mut (&file).take(4096), &mut out)? > 0 {
        if must_stop.load(Relaxed) {
            return Err(io::Error::other("it was interrupted"));
        }
    }
    Ok(())
}
