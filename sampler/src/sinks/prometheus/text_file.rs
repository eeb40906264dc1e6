//! Keeps the newest page in a file, for the textfile collector of Prometheus's node exporter.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::page::{FIRST_LINE, LatestPage};
use crate::system::storage::output_file;

/// Collectors are scraped less often than this, and a board's flash wears.
const WRITE_PERIOD: Duration = Duration::from_secs(5);

/// The collector runs as a user of its own.
const READABLE_BY_ALL: u32 = 0o644;

pub struct TextFile {
    pub path: PathBuf,
    /// The file that is at `path` now. Its lock tells another sampler that the path is taken.
    current: File,
}

impl TextFile {
    /// Takes a path at which there is nothing, or the metrics of a sampler that has ended.
    pub fn claim(path: &Path) -> Result<Self> {
        Self::try_claim(path).map_err(|error| {
            anyhow!(
                "cannot write {}: {error:#}. Choose another file with --prometheus",
                path.display()
            )
        })
    }

    fn try_claim(path: &Path) -> Result<Self> {
        // Behind a link it is the file that is replaced, and not the link.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            bail!("it is not an ordinary file");
        }
        let current = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(READABLE_BY_ALL)
            .open(&path)?;
        // A file system without locks is no reason to refuse.
        let is_locked = matches!(current.try_lock(), Err(TryLockError::WouldBlock));
        if is_locked || !output_file::is_at(&path, &current) {
            bail!("another sampler is writing it");
        }

        let mut start = Vec::new();
        (&current)
            .take(FIRST_LINE.len() as u64)
            .read_to_end(&mut start)?;
        if !start.is_empty() && start != FIRST_LINE.as_bytes() {
            bail!("it holds something else than a sampler's metrics");
        }
        let mut file = TextFile { path, current };
        file.replace(FIRST_LINE)?;
        Ok(file)
    }

    /// Writes pages until the last. Only a failure to write that one ends in an error.
    pub fn follow(mut self, latest: &LatestPage) -> io::Result<()> {
        loop {
            let page = latest.get();
            let outcome = self.replace(&page.text);
            if page.is_last {
                return outcome;
            }
            if let Err(error) = outcome {
                latest.note_failure(error.to_string());
            }
            latest.wait_for_last(WRITE_PERIOD);
        }
    }

    /// Replaces the file in one step, so that a collector never reads half of it.
    fn replace(&mut self, text: &str) -> io::Result<()> {
        let folder = self.path.parent().ok_or(ErrorKind::NotFound)?;
        // The collector reads only names that end in `.prom`.
        let mut next = tempfile::Builder::new()
            .prefix(".gptui-")
            .tempfile_in(folder)?;
        next.write_all(text.as_bytes())?;
        let file = next.as_file();
        let _ = file.set_permissions(Permissions::from_mode(READABLE_BY_ALL));
        let _ = file.try_lock();
        self.current = next.persist(&self.path)?;
        Ok(())
    }
}
