//! The trace file.
//!
//! ```text
//! hub ─ events ─ encoding thread ─ bytes ─ writing thread ─ file
//! ```
//! Encoded bytes are a tenth the size of events, so that is where a slow disk's backlog is kept.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use wire::codes::Level;

use super::backlog::Backlog;
use super::disk::{Disk, Progress};
use super::output::Output;
use super::series::Series;
use super::stream::{self, EVENT_QUEUE_BYTES, FLUSH_PERIOD};
use super::{Closing, Sink, rotation};
use crate::cli::Options;
use crate::hub::{Hub, Subscription, Tally};
use crate::{command, report};

/// At the end, how long the disk may take nothing before the rest is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct FileSink {
    path: PathBuf,
    progress: Arc<Progress>,
    subscription: Subscription,
    outcome: Receiver<std::io::Result<()>>,
}

impl FileSink {
    pub fn open(options: &Options, hub: &Arc<Hub>) -> Result<Self> {
        let Options { out, force, min_free, service, .. } = options;
        // The file that is being written is one of those that are kept.
        let parts = Series::new(out, trace_files::PART, service.keep.map(|keep| keep - 1));
        let output = match service.rotate {
            Some(_) => Output::claim_with(out, *force, *min_free, &|_| parts.make_way())?,
            None => Output::claim(out, *force, *min_free)?,
        };
        if service.rotate.is_some() {
            parts.remove_oldest().context("the oldest files cannot be removed for --keep")?;
        }
        if let Some(aside) = output.moved_aside.as_ref().filter(|aside| aside.exists()) {
            report::say(&format!("the earlier {} is now {}", out.display(), aside.display()));
        }
        ensure!(service.rotate.is_none() || output.min_free.is_some(), "--rotate needs an ordinary file for --out");
        Self::start(output, parts, service.rotate, hub).context("cannot start writing")
    }

    fn start(output: Output, parts: Series, rotate: Option<u64>, hub: &Arc<Hub>) -> std::io::Result<Self> {
        let (subscription, progress) = (hub.subscribe(0, EVENT_QUEUE_BYTES), Arc::<Progress>::default());
        let ((backlog, chunks), (report, outcome)) = (Backlog::open(&subscription), mpsc::channel());
        let sink = FileSink {
            path: output.path.clone(),
            progress: progress.clone(),
            subscription: subscription.clone(),
            outcome,
        };
        let disk = Disk::new(output, &parts, hub.clone(), subscription.clone(), progress);
        let hub = hub.clone();
        let encode = move || match rotate {
            Some(size) => rotation::encode(&hub, &subscription, size, backlog),
            None => stream::encode(FLUSH_PERIOD, hub.recording, &subscription, backlog),
        };
        std::thread::Builder::new().name("write".into()).spawn(move || report.send(disk.write_all(chunks)))?;
        std::thread::Builder::new().name("encode".into()).spawn(encode)?;
        Ok(sink)
    }

    fn bytes(&self) -> u64 {
        self.progress.bytes.load(Relaxed)
    }

    fn amount(&self) -> String {
        match self.progress.turns.load(Relaxed) {
            0 => report::size(self.bytes()),
            turns => format!("{} in {} files", report::size(self.bytes()), turns + 1),
        }
    }

    /// An error means that the end of the trace is missing.
    fn wait_for_disk(&self) -> std::io::Result<()> {
        self.progress.closing.store(true, Relaxed);
        super::await_outcome(&self.outcome, &self.progress.work, STALL_TIMEOUT)
    }
}

impl Sink for FileSink {
    fn describe(&self) -> String {
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        format!("file: {}, {}", path.display(), self.amount())
    }

    fn progress(&self) -> (u64, u64) {
        (self.bytes(), self.subscription.lost_events())
    }

    fn tick(&self, hub: &Hub) {
        if self.subscription.lost_events() > 0 {
            let path = self.path.display();
            hub.note(Level::WARNING, &format!("{path} could not take every event; the spans are marked in the trace"));
        }
    }

    fn finish(self: Box<Self>, tally: &Tally) -> Closing {
        let written = self.wait_for_disk();
        let repairs = std::mem::take(&mut *self.progress.repairs.lock().unwrap_or_else(PoisonError::into_inner));
        // These are warnings, which --quiet does not hide.
        repairs.news.iter().for_each(|line| report::say(line));
        let failure = repairs.loss.or(written.err().map(|error| format!("its end is missing: {error}")));
        let removed = Some(self.progress.removed_parts.load(Relaxed)).filter(|&removed| removed > 0);
        let removed = removed.map(|count| report::count(count, "earlier file has", "earlier files have"));
        let removal = removed.map(|files| format!("{files} been removed or moved away since"));
        let loss = failure.clone().unwrap_or_else(|| report::loss(tally, self.subscription.lost_events(), removal));
        let path = repairs.moved_to.unwrap_or_else(|| self.path.clone());
        let has_written = self.bytes() > 0 && !repairs.is_gone;
        let mut lines = vec![format!("wrote {} to {}; {loss}", self.amount(), path.display())];
        if has_written {
            lines.push(format!("next: gptui {}", command::quoted(&[path.into()])));
        }
        Closing { lines, failed: failure.is_some(), has_written }
    }
}
