//! The snapshots on disk. They are written on a thread of their own, so a slow disk costs the
//! recording nothing.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

use super::snapshot::Snapshot;
use super::status::RingStatus;
use crate::system::storage::kept_file::KeptFile;
use crate::system::storage::numbered_files::NumberedFiles;

/// How many snapshots stay open. A removed file that is still open takes room on the disk.
const MAX_OPEN: usize = 8;

pub struct SnapshotFiles {
    recording: u32,
    min_free: Option<u64>,
    names: NumberedFiles,
    /// The newest snapshots, oldest first. They can be written again if a job clears their folder.
    open: VecDeque<KeptFile>,
}

impl SnapshotFiles {
    /// Fails if the folder cannot be written to. Finding that out at the first trigger would be too
    /// late.
    pub fn new(
        path: &Path,
        keep: Option<usize>,
        min_free: Option<u64>,
        recording: u32,
    ) -> Result<Self> {
        let names = NumberedFiles::new(path, trace_files::SNAPSHOT, keep);
        let base = std::path::absolute(&names.base)?;
        let folder = base.parent().unwrap_or(&base);
        if let Err(error) = rustix::fs::access(folder, rustix::fs::Access::WRITE_OK) {
            bail!(
                "cannot write snapshots to {}: {error}. Choose another place with --out",
                folder.display()
            );
        }
        Ok(SnapshotFiles {
            recording,
            min_free,
            names,
            open: VecDeque::new(),
        })
    }

    /// Writes every snapshot that comes, and at the end those again that have been removed.
    pub fn write_all(mut self, snapshots: Receiver<Snapshot>, status: &Mutex<RingStatus>) {
        for snapshot in snapshots {
            let outcome = self.add(&snapshot).map_err(|error| format!("{error:#}"));
            status.lock().report(&snapshot, outcome);
        }

        for mut kept in self.open {
            let outcome = kept.restore(&AtomicU64::default());
            let mut status = status.lock();
            match outcome {
                Ok(message) => status.messages.extend(message),
                Err(error) => {
                    status.failed += 1;
                    status.messages.push(format!(
                        "{} was removed, and is lost: {error:#}",
                        kept.path.display()
                    ));
                }
            }
        }
    }

    /// Writes a snapshot, and returns its path. Older ones go only once it is safe.
    fn add(&mut self, snapshot: &Snapshot) -> Result<PathBuf> {
        let path = self.names.next_path();
        let written = snapshot.write(self.recording, &path, self.min_free);
        if written.is_err() && path.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = std::fs::remove_file(&path);
        }
        let file = written?;
        // A reader takes a locked file to be growing.
        let _ = file.unlock();

        self.open
            .push_back(KeptFile::new(file, &std::path::absolute(&path)?));
        let max_open = self.names.keep.unwrap_or(MAX_OPEN).min(MAX_OPEN);
        while self.open.len() > max_open {
            self.open.pop_front();
        }

        let removed = self.names.remove_oldest();
        removed.with_context(|| {
            format!(
                "{} is written, but older ones cannot be removed",
                path.display()
            )
        })?;
        Ok(path)
    }
}
