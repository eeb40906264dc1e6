//! A file that can be written again after someone has removed or replaced it, as a job that clears its output folder
//! does.
//!
//! An open descriptor keeps a removed file's bytes. One that is overwritten in place, as by `cp` or `>`, loses them,
//! so the start of a recording is also written to a spare file without a name.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::output::{self, Output};

/// How many of a file's first bytes are compared. They hold the recording's random id.
const HEAD_BYTES: usize = 16;

pub struct KeptFile {
    pub file: File,
    /// Where it belongs.
    pub path: PathBuf,
    /// The same file, open for reading.
    reader: Option<File>,
    spare: Option<File>,
    length: u64,
    head: Vec<u8>,
    /// False on a file system that does not show a file's length or bytes while it is being written.
    can_be_checked: bool,
    /// Whether it was overwritten when there was no spare.
    pub has_lost_its_start: bool,
}

impl KeptFile {
    /// `file` is an ordinary file at `path`, which is absolute.
    pub fn new(file: File, path: &Path, has_spare: bool) -> Self {
        KeptFile {
            reader: open_for_reading(&file),
            spare: if has_spare { unnamed_beside(path).ok() } else { None },
            file,
            path: path.to_owned(),
            length: 0,
            head: Vec::new(),
            can_be_checked: false,
            has_lost_its_start: false,
        }
    }

    pub fn drop_spare(&mut self) {
        self.spare = None;
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.leave_if_overwritten()?;
        let written = &bytes[..self.file.write(bytes).inspect_err(|_| self.spare = None)?];
        if self.spare.as_mut().is_some_and(|spare| spare.write_all(written).is_err()) {
            self.spare = None;
        }
        let is_first = self.length == 0;
        self.length += written.len() as u64;
        if is_first {
            self.head = written[..written.len().min(HEAD_BYTES)].to_vec();
            self.can_be_checked = self.holds_what_was_written();
        }
        Ok(written.len())
    }

    fn holds_what_was_written(&self) -> bool {
        let mut head = vec![0; self.head.len()];
        let is_read = self.reader.as_ref().is_some_and(|reader| reader.read_exact_at(&mut head, 0).is_ok());
        is_read && head == self.head && self.file.metadata().is_ok_and(|file| file.len() == self.length)
    }

    /// A file that has been overwritten is someone else's now, so writing goes on in one without a name.
    fn leave_if_overwritten(&mut self) -> io::Result<()> {
        if !self.can_be_checked || self.holds_what_was_written() {
            return Ok(());
        }
        let own = match self.spare.take() {
            Some(spare) => spare,
            None => {
                self.has_lost_its_start = true;
                unnamed_beside(&self.path).or_else(|_| tempfile::tempfile())?
            }
        };
        let _ = self.file.unlock();
        self.reader = Some(own.try_clone()?);
        self.file = own;
        self.can_be_checked = false;
        Ok(())
    }

    pub fn is_in_place(&self) -> bool {
        output::is_at(&self.path, &self.file)
    }

    /// Writes the file again if it is not at its path, and then returns what to tell the user. Whatever has taken the
    /// path moves aside. If the path cannot be had, it changes. `progress` grows meanwhile.
    pub fn put_back(&mut self, progress: &AtomicU64) -> anyhow::Result<Option<String>> {
        self.leave_if_overwritten()?;
        if self.is_in_place() {
            return Ok(None);
        }
        let Some(reader) = &self.reader else { anyhow::bail!("it cannot be read back") };
        let mut output = claim_near(&self.path)?;
        let mut buffer = vec![0; 1 << 20];
        let mut offset = 0;
        while let length @ 1.. = reader.read_at(&mut buffer, offset)? {
            output.file.write_all(&buffer[..length])?;
            offset += length as u64;
            progress.fetch_add(length as u64, Relaxed);
        }
        output.file.sync_data()?;
        let mut news = format!("{} was removed or replaced, and has been written again", self.path.display());
        if output.path != self.path {
            news += &format!(" as {}", output.path.display());
        }
        if let Some(aside) = &output.moved_aside {
            news += &format!(". The file that had taken its name is now {}", aside.display());
        }
        self.reader = open_for_reading(&output.file);
        self.file = output.file;
        self.path = output.path;
        Ok(Some(news))
    }
}

/// The path itself, or else a numbered name beside it, or else the same name among the temporary files.
fn claim_near(path: &Path) -> anyhow::Result<Output> {
    let claim = |path: &Path| Output::claim(path, false, Some(0));
    let _ = output::restore_folder_of(path);
    claim(path).or_else(|error| {
        let beside = trace_files::reserve_name(path).ok().and_then(|beside| claim(&beside).ok());
        let elsewhere = || claim(&trace_files::reserve_name(&std::env::temp_dir().join(path.file_name()?)).ok()?).ok();
        beside.or_else(elsewhere).ok_or(error)
    })
}

fn open_for_reading(file: &File) -> Option<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

fn unnamed_beside(path: &Path) -> io::Result<File> {
    tempfile::tempfile_in(path.parent().unwrap_or(path))
}
