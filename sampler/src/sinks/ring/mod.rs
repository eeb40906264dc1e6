//! The flight recorder: keeps the recent past in memory, and writes it only when something has
//! happened.
//!
//! ```text
//! hub ─ recorder thread ─ buffer ─ segments ─ snapshot thread ─ trace.snapshotN.bin
//!             ├ triggers: the rules, and crashes
//!             └ requests: `sampler snapshot`, SIGUSR1
//! ```

mod buffer;
mod open_ranges;
mod options;
mod pauses;
mod recorder;
mod rule;
mod rule_checker;
mod snapshot;
mod snapshot_files;
mod status;
mod triggers;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use wire::codes::TriggerKind;

pub use self::options::RingOptions;
use self::recorder::{Recorder, SnapshotRequest};
use self::snapshot_files::SnapshotFiles;
use self::status::RingStatus;
use super::consumer::{STORAGE_QUEUE_BYTES, Worker};
use super::{Closing, Progress, Sink};
use crate::hub::{Clock, Hub, Subscription, Tally};
use crate::system::{messages, program, thread};

/// At the end, how long the last snapshots may take to write.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_WAITING_REQUESTS: usize = 64;

/// How much the ring holds, and where its snapshots go.
pub struct RingSettings<'a> {
    pub length: Duration,
    pub options: &'a RingOptions,
    /// The path that the snapshots are named after.
    pub path: &'a Path,
    /// How many snapshots are kept on disk.
    pub keep: Option<usize>,
    /// The free space below which no snapshot is written, if the user chose one.
    pub min_free: Option<u64>,
}

/// Reaches the ring from other threads.
#[derive(Clone)]
pub struct RingHandle {
    clock: Clock,
    requests: SyncSender<SnapshotRequest>,
    status: Arc<Mutex<RingStatus>>,
}

impl RingHandle {
    /// Asks for a snapshot in the name of `requester`. The answer comes once the snapshot is on
    /// disk.
    pub fn request_snapshot(&self, requester: &str) -> Receiver<Result<PathBuf, String>> {
        let (reply, answer) = mpsc::channel();
        let trigger =
            triggers::at_moment(TriggerKind::REQUEST, self.clock.now(), requester.to_owned());
        let _ = self.requests.try_send(SnapshotRequest { trigger, reply });
        answer
    }

    /// Says that the command has been told to end, so that for a while an abrupt end is no crash.
    pub fn expect_ends(&self) {
        self.status.lock().told_to_end_ns = Some(self.clock.now());
    }
}

pub struct RingSink {
    pub handle: RingHandle,
    subscription: Subscription,
    /// A channel that disconnects when the last snapshot has been written.
    writer_done: Receiver<()>,
}

impl RingSink {
    pub fn start(settings: &RingSettings<'_>, hub: &Hub) -> Result<Self> {
        let files = SnapshotFiles::new(
            settings.path,
            settings.keep,
            settings.min_free,
            hub.recording,
        )?;
        let status = Arc::<Mutex<RingStatus>>::default();
        let subscription = hub.subscribe(0, STORAGE_QUEUE_BYTES);
        subscription.set_backpressure(true);

        let (snapshot_sender, snapshots) = mpsc::sync_channel(1);
        let (writer_alive, writer_done) = mpsc::channel();
        let writer_status = status.clone();
        thread::spawn("snapshot", move || {
            files.write_all(snapshots, &writer_status);
            drop(writer_alive);
        })?;

        let (requests, request_receiver) = mpsc::sync_channel(MAX_WAITING_REQUESTS);
        let recorder = Recorder::new(
            settings.length,
            settings.options,
            hub,
            status.clone(),
            request_receiver,
            snapshot_sender,
        );
        Worker::consume("ring", &subscription, recorder)?;

        let handle = RingHandle {
            clock: hub.clock,
            requests,
            status,
        };
        Ok(RingSink {
            handle,
            subscription,
            writer_done,
        })
    }
}

impl Sink for RingSink {
    fn describe(&self) -> String {
        let status = self.handle.status.lock();
        let seconds = status.held_ns / 1_000_000_000;
        let size = messages::size(status.held_bytes);
        format!(
            "ring: the last {seconds} s in {size}; {}",
            status.describe_snapshots()
        )
    }

    fn progress(&self) -> Progress {
        let bytes = self.handle.status.lock().held_bytes;
        Progress {
            bytes,
            lost_events: self.subscription.lost_events(),
        }
    }

    fn report(&self, _: &Hub) {
        let lines = std::mem::take(&mut self.handle.status.lock().messages);
        messages::say_all(&lines);
    }

    fn finish(self: Box<Self>, tally: &Tally) -> Closing {
        let is_stalled =
            self.writer_done.recv_timeout(WRITE_TIMEOUT) == Err(RecvTimeoutError::Timeout);
        let loss = tally.describe_loss(self.subscription.lost_events(), None);

        let mut status = self.handle.status.lock();
        let mut lines = std::mem::take(&mut status.messages);
        lines.push(format!("wrote {}; {loss}", status.describe_snapshots()));
        if is_stalled {
            lines.push(format!(
                "the last snapshot was not on disk after {WRITE_TIMEOUT:?}"
            ));
        }
        if let Some(path) = &status.newest_snapshot {
            lines.push(format!("next: gptui {}", program::quote_word(path)));
        }
        Closing {
            lines,
            failed: is_stalled || status.failed > 0,
            has_written: status.written > 0,
        }
    }
}
