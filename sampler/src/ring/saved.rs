//! The snapshots on disk. The newest stay open, so that they can be written again if a job clears their folder.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result};

use super::snapshot::Snapshot;
use crate::sinks::kept_file::KeptFile;
use crate::sinks::series::Series;

/// A removed file that is still open takes room on the disk.
const MAX_OPEN: usize = 8;

pub struct Saved {
    series: Series,
    /// Oldest first.
    open: VecDeque<KeptFile>,
}

impl Saved {
    pub fn new(series: Series) -> Self {
        Saved { series, open: VecDeque::new() }
    }

    /// Writes a snapshot, and returns its path. Older ones go only once it is safe.
    pub fn add(&mut self, snapshot: &Snapshot, recording: u32, min_free: Option<u64>) -> Result<PathBuf> {
        let path = self.series.next_path();
        let written = snapshot.write(recording, &path, min_free);
        if written.is_err() && path.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = std::fs::remove_file(&path);
        }
        let file = written?;
        // A reader takes a locked file to be growing.
        let _ = file.unlock();
        self.open.push_back(KeptFile::new(file, &std::path::absolute(&path)?, false));
        let surplus = self.open.len().saturating_sub(self.series.keep.unwrap_or(MAX_OPEN).min(MAX_OPEN));
        self.open.drain(..surplus);
        let removed = self.series.remove_oldest();
        removed.with_context(|| format!("{} is written, but older ones cannot be removed", path.display()))?;
        Ok(path)
    }

    /// Writes again those that have been removed, and returns what to say of each.
    pub fn put_back(self) -> impl Iterator<Item = Result<String>> {
        self.open.into_iter().filter_map(|mut kept| {
            let outcome = kept.put_back(&AtomicU64::default());
            outcome.with_context(|| format!("{} was removed, and is lost", kept.path.display())).transpose()
        })
    }
}
