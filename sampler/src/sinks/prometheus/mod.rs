//! `--prometheus`: sums the recording up as it comes, in Prometheus's text format.
//! `docs/fleets.md` lists the metrics.
//!
//! ```text
//! hub ─ exporter ─┬ sensors ──────────────────────────┬ page ─ server or text file
//!                 ├ kernels ──────────────────────────┤
//!                 └ timeline ─ settled work ─┬ GPU time┤
//!                                            └ steps ──┘
//! ```
//!
//! The rules by which time is divided and steps are found are those of `wire` and `loops`, which
//! the viewer uses too.

mod exporter;
mod gpu_time;
mod kernels;
mod launches;
mod page;
mod request;
mod sensors;
mod server;
mod step_ranges;
mod step_times;
mod step_tracker;
mod target;
mod text_file;
mod timeline;
mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result};
use wire::codes::Level;

use self::exporter::Exporter;
use self::page::LatestPage;
use self::server::Server;
pub use self::target::Target;
use self::text_file::TextFile;
use super::consumer::{STORAGE_QUEUE_BYTES, Worker};
use super::{Closing, Sink};
use crate::hub::{Hub, Tally};

/// At the end, how long the last sums and the last file may take.
const FINISH_TIMEOUT: Duration = Duration::from_secs(20);

/// A port or a file that is ours, and has no metrics yet. It is opened before the trace file, so
/// that no earlier trace is moved aside for a sampler that then fails to start.
pub enum Outlet {
    Server(Server),
    File(TextFile),
}

impl Outlet {
    pub fn open(target: &Target) -> Result<Self> {
        Ok(match target {
            Target::Address(address) => Outlet::Server(Server::bind(*address)?),
            Target::File(path) => Outlet::File(TextFile::claim(path)?),
        })
    }

    pub fn start(self, hub: &Hub) -> Result<Box<dyn Sink>> {
        const FAILURE: &str = "cannot start --prometheus";

        let latest = Arc::<LatestPage>::default();
        // This sink never holds a probe back. What it cannot take is a hole in its own stream.
        let subscription = hub.subscribe(0, STORAGE_QUEUE_BYTES);
        let exporter = Exporter::new(hub.clock, latest.clone());
        let mut sink = PrometheusSink {
            place: String::new(),
            latest: latest.clone(),
            writer: None,
        };
        Worker::consume("prometheus", &subscription, exporter).context(FAILURE)?;
        match self {
            Outlet::Server(server) => {
                sink.place = server.url();
                server.start(latest).context(FAILURE)?;
            }
            Outlet::File(file) => {
                sink.place = file.path.display().to_string();
                let writer = Worker::spawn("metrics file", move || file.follow(&latest));
                sink.writer = Some(writer.context(FAILURE)?);
            }
        }
        Ok(Box::new(sink))
    }
}

struct PrometheusSink {
    /// The URL or the path at which the metrics are.
    place: String,
    latest: Arc<LatestPage>,
    /// The thread that writes the file, if there is one.
    writer: Option<Worker>,
}

impl Sink for PrometheusSink {
    fn describe(&self) -> String {
        format!("metrics: {}", self.place)
    }

    fn report(&self, hub: &Hub) {
        if let Some(failure) = self.latest.take_failure() {
            let text = format!(
                "cannot write {}: {failure}. Its metrics are old until that is mended",
                self.place
            );
            hub.note(Level::WARNING, &text);
        }
    }

    fn finish(self: Box<Self>, _tally: &Tally) -> Closing {
        let Some(writer) = &self.writer else {
            return Closing::default();
        };
        match writer.wait(&AtomicU64::new(0), FINISH_TIMEOUT) {
            Ok(()) => Closing {
                lines: vec![format!("wrote the metrics to {}", self.place)],
                ..Closing::default()
            },
            Err(error) => Closing {
                lines: vec![format!("cannot write {}: {error}", self.place)],
                failed: true,
                has_written: false,
            },
        }
    }
}
