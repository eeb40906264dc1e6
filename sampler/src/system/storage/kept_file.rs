//! A file that can be written again after someone has removed or replaced it, as a job that clears
//! its output folder does.
//!
//! An open descriptor keeps a removed file's bytes. A file that is overwritten in place, as by `cp`
//! or `>`, loses them, so the start of a recording is also written to a spare file without a name.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::output_file::{self, OutputFile};

/// How many of a file's first bytes are compared. They hold the recording's random id.
const HEAD_BYTES: usize = 16;

pub struct KeptFile {
    pub file: File,
    /// Where the file belongs.
    pub path: PathBuf,
    /// The same file, open for reading.
    reader: Option<File>,
    /// A copy of all that has been written, in a file without a name.
    spare: Option<File>,
    /// How many bytes have been written, and the first of them.
    length: u64,
    head: Vec<u8>,
    /// Whether the file system shows a file's length and bytes while it is being written.
    can_be_checked: bool,
    /// Whether the file was overwritten when there was no spare.
    pub has_lost_its_start: bool,
}

impl KeptFile {
    /// Keeps `file`, which is an ordinary file at the absolute `path`, against removal.
    pub fn new(file: File, path: &Path) -> Self {
        KeptFile {
            reader: open_for_reading(&file),
            spare: None,
            file,
            path: path.to_owned(),
            length: 0,
            head: Vec::new(),
            can_be_checked: false,
            has_lost_its_start: false,
        }
    }

    /// Keeps an empty file against being overwritten too.
    pub fn with_spare(file: File, path: &Path) -> Self {
        KeptFile {
            spare: unnamed_beside(path).ok(),
            ..KeptFile::new(file, path)
        }
    }

    pub fn drop_spare(&mut self) {
        self.spare = None;
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.leave_if_overwritten()?;
        let written = match self.file.write(bytes) {
            Ok(length) => &bytes[..length],
            Err(error) => {
                self.drop_spare();
                return Err(error);
            }
        };
        if let Some(spare) = &mut self.spare
            && spare.write_all(written).is_err()
        {
            self.drop_spare();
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
        let is_read = self
            .reader
            .as_ref()
            .is_some_and(|reader| reader.read_exact_at(&mut head, 0).is_ok());
        is_read
            && head == self.head
            && self
                .file
                .metadata()
                .is_ok_and(|file| file.len() == self.length)
    }

    /// Goes on in a file without a name if this one has been overwritten, and so is someone else's.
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
        output_file::is_at(&self.path, &self.file)
    }

    /// Writes the file again if it is not at its path, and then returns what to tell the user.
    ///
    /// Whatever has taken the path moves aside. If the path cannot be had, the file gets another.
    /// `progress` grows with each byte that is written.
    pub fn restore(&mut self, progress: &AtomicU64) -> anyhow::Result<Option<String>> {
        self.leave_if_overwritten()?;
        if self.is_in_place() {
            return Ok(None);
        }
        let Some(reader) = &self.reader else {
            anyhow::bail!("it cannot be read back")
        };
        let mut output = claim_near(&self.path)?;
        copy_durably(reader, &mut output.file, progress)?;

        let mut message = format!(
            "{} was removed or replaced, and has been written again",
            self.path.display()
        );
        if output.path != self.path {
            message += &format!(" as {}", output.path.display());
        }
        if let Some(aside) = &output.moved_aside {
            message += &format!(
                ". The file that had taken its name is now {}",
                aside.display()
            );
        }

        self.reader = open_for_reading(&output.file);
        self.file = output.file;
        self.path = output.path;
        Ok(Some(message))
    }
}

fn copy_durably(from: &File, to: &mut File, progress: &AtomicU64) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    let mut offset = 0;
    while let length @ 1.. = from.read_at(&mut buffer, offset)? {
        to.write_all(&buffer[..length])?;
        offset += length as u64;
        progress.fetch_add(length as u64, Relaxed);
    }
    to.sync_data()
}

/// Claims the path itself, or else a numbered name beside it, or else one among the temporary
/// files.
fn claim_near(path: &Path) -> anyhow::Result<OutputFile> {
    let _ = output_file::restore_folder_of(path);
    OutputFile::claim(path, false, Some(0)).or_else(|error| {
        claim_numbered(path)
            .or_else(|| claim_temporary(path))
            .ok_or(error)
    })
}

fn claim_temporary(path: &Path) -> Option<OutputFile> {
    claim_numbered(&std::env::temp_dir().join(path.file_name()?))
}

fn claim_numbered(path: &Path) -> Option<OutputFile> {
    let numbered = trace_files::reserve_name(path).ok()?;
    OutputFile::claim(&numbered, false, Some(0)).ok()
}

fn open_for_reading(file: &File) -> Option<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

fn unnamed_beside(path: &Path) -> io::Result<File> {
    tempfile::tempfile_in(path.parent().unwrap_or(path))
}
