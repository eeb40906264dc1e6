//! The sink that writes the trace file.
//!
//! ```text
//! hub ─ events ─ encoding thread ─ bytes ─ writing thread ─ file
//! ```
//! Encoded bytes are a tenth the size of events, so that is where a slow disk's backlog is kept.

mod backlog;
mod disk;
mod rotation;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use wire::codes::Level;

use self::backlog::Backlog;
use self::disk::{DiskStatus, DiskWriter};
use self::rotation::Rotation;
use super::consumer::{STORAGE_QUEUE_BYTES, Worker};
use super::encoder::StreamEncoder;
use super::{Closing, Progress, Sink};
use crate::hub::{Hub, Subscription, Tally};
use crate::system::storage::numbered_files::NumberedFiles;
use crate::system::storage::output_file::OutputFile;
use crate::system::{messages, program};

/// How often the file gets what has arrived. A killed sampler loses this much, beside what the
/// probes hold.
const FLUSH_PERIOD: Duration = Duration::from_millis(250);

/// At the end, how long the disk may take nothing before the rest is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Where and how the trace file is written.
pub struct FileSettings<'a> {
    pub path: &'a Path,
    /// Whether an existing file is overwritten. Otherwise it moves aside.
    pub force: bool,
    /// The free space below which writing pauses, if the user chose one.
    pub min_free: Option<u64>,
    /// The size at which a new file begins.
    pub rotate: Option<u64>,
    /// How many rotated files are kept, counting the one that is being written.
    pub keep: Option<usize>,
}

pub struct FileSink {
    path: PathBuf,
    status: Arc<DiskStatus>,
    subscription: Subscription,
    writer: Worker,
}

impl FileSink {
    pub fn open(settings: &FileSettings<'_>, hub: &Arc<Hub>) -> Result<Self> {
        let &FileSettings {
            path,
            force,
            min_free,
            rotate,
            keep,
        } = settings;
        let parts = NumberedFiles::new(path, trace_files::PART, keep.map(|keep| keep - 1));

        let output = if rotate.is_some() {
            let output = OutputFile::claim_with(path, force, min_free, &|_| parts.make_way())?;
            parts
                .remove_oldest()
                .context("the oldest files cannot be removed for --keep")?;
            output
        } else {
            OutputFile::claim(path, force, min_free)?
        };
        if let Some(aside) = &output.moved_aside
            && aside.exists()
        {
            messages::say(&format!(
                "the earlier {} is now {}",
                path.display(),
                aside.display()
            ));
        }
        ensure!(
            rotate.is_none() || output.is_ordinary_file(),
            "--rotate needs an ordinary file for --out"
        );

        Self::start(output, &parts, rotate, hub).context("cannot start writing")
    }

    fn start(
        output: OutputFile,
        parts: &NumberedFiles,
        rotate: Option<u64>,
        hub: &Arc<Hub>,
    ) -> io::Result<Self> {
        let path = output.path.clone();
        let subscription = hub.subscribe(0, STORAGE_QUEUE_BYTES);
        let status = Arc::<DiskStatus>::default();
        let (backlog, chunks) = Backlog::open(&subscription);

        let disk = DiskWriter::new(
            output,
            parts,
            hub.clone(),
            subscription.clone(),
            status.clone(),
        );
        let writer = Worker::spawn("write", move || disk.write_all(chunks))?;
        // The encoder fails only if the writer has, so only the writer is waited for.
        match rotate {
            Some(size) => Worker::consume(
                "encode",
                &subscription,
                Rotation::new(hub, size, FLUSH_PERIOD, backlog),
            )?,
            None => Worker::consume(
                "encode",
                &subscription,
                StreamEncoder::new(hub.recording, FLUSH_PERIOD, backlog),
            )?,
        };
        Ok(FileSink {
            path,
            status,
            subscription,
            writer,
        })
    }

    fn bytes(&self) -> u64 {
        self.status.bytes.load(Relaxed)
    }

    fn describe_size(&self) -> String {
        let size = messages::size(self.bytes());
        match self.status.rotations.load(Relaxed) {
            0 => size,
            rotations => format!("{size} in {} files", rotations + 1),
        }
    }

    /// Tells of the rotated files that are no longer there, if there are any.
    fn describe_removal(&self) -> Option<String> {
        let removed = self.status.removed_parts.load(Relaxed);
        if removed == 0 {
            return None;
        }
        let files = printable::counted(removed, "earlier file");
        let have = messages::agreeing(removed, "has", "have");
        Some(format!("{files} {have} been removed or moved away since"))
    }
}

impl Sink for FileSink {
    fn describe(&self) -> String {
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        format!("file: {}, {}", path.display(), self.describe_size())
    }

    fn progress(&self) -> Progress {
        Progress {
            bytes: self.bytes(),
            lost_events: self.subscription.lost_events(),
        }
    }

    fn report(&self, hub: &Hub) {
        if self.subscription.lost_events() > 0 {
            let path = self.path.display();
            hub.note(
                Level::WARNING,
                &format!("{path} could not take every event; the spans are marked in the trace"),
            );
        }
    }

    fn finish(self: Box<Self>, tally: &Tally) -> Closing {
        self.status.is_closing.store(true, Relaxed);
        let written = self
            .writer
            .wait(&self.status.bytes_with_repairs, STALL_TIMEOUT);
        let repairs = std::mem::take(&mut *self.status.repairs.lock());
        // These are warnings, which --quiet does not hide.
        messages::say_all(&repairs.messages);

        let missing_end = written
            .err()
            .map(|error| format!("its end is missing: {error}"));
        let failure = repairs.loss.or(missing_end);
        let failed = failure.is_some();
        let loss = failure.unwrap_or_else(|| {
            tally.describe_loss(self.subscription.lost_events(), self.describe_removal())
        });

        let path = repairs.moved_to.unwrap_or_else(|| self.path.clone());
        let has_written = self.bytes() > 0 && !repairs.is_gone;
        let mut lines = vec![format!(
            "wrote {} to {}; {loss}",
            self.describe_size(),
            path.display()
        )];
        if has_written {
            lines.push(format!("next: gptui {}", program::quote_word(path)));
        }
        Closing {
            lines,
            failed,
            has_written,
        }
    }
}
