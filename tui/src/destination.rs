//! A file that gets its name only once it is worth having, and never at the cost of another.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use same_file::Handle;
use tempfile::TempPath;
use wire::Splitter;
use wire::record::End;

use crate::messages::say;
use crate::parts;

const IN_USE: &str = "a sampler is writing it; name another file";

/// The file, pipe or device that a trace is saved to.
pub struct Destination {
    path: PathBuf,
    /// Whether an existing file is replaced, and not moved aside.
    force: bool,
    /// Where the bytes go until [`publish`](Self::publish). Dropping it removes them.
    partial: Option<TempPath>,
    writer: SharedWriter,
}

/// A handle through which any thread may write, until the destination is closed.
#[derive(Clone)]
struct SharedWriter(Arc<Mutex<WriterState>>);

struct WriterState {
    target: Target,
    bytes: u64,
    /// The bytes up to the last zero, which are whole frames.
    whole_bytes: u64,
    /// Finds the frames of a source that may have to be broken off. A view cannot tell, since its
    /// count of frames can be ahead or behind.
    splitter: Option<Splitter>,
    /// The last whole frame of the first recording in the bytes.
    last_frame: Option<FrameNumber>,
}

#[derive(Clone, Copy)]
struct FrameNumber {
    recording: u32,
    sequence: u64,
}

enum Target {
    File(File),
    /// A pipe or a device, which is written as it is.
    Stream(Box<dyn Write + Send>),
    Closed,
}

impl Destination {
    /// Prepares to save `source` at `path`. It fails for all that can be known before the work.
    pub fn create(path: &Path, source: &Path, force: bool) -> Result<Self> {
        // A symbolic link is followed, so that it stays one.
        Self::open(parts::resolved(path), source, force)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: PathBuf, source: &Path, force: bool) -> Result<Self> {
        let mut partial = None;
        let target = match open_stream(&path)? {
            Some(stream) => Target::Stream(stream),
            None => {
                check_replaceable(&path, source)?;
                // A temporary file has mode 0600, as the sampler's traces do.
                let temporary = tempfile::Builder::new()
                    .prefix(".gptui-")
                    .suffix(".partial")
                    .tempfile_in(folder_of(&path))?;
                let (file, temporary_path) = temporary.into_parts();
                partial = Some(temporary_path);
                Target::File(file)
            }
        };

        let splitter = if source.is_file() {
            None
        } else {
            Some(Splitter::default())
        };
        let state = WriterState {
            target,
            bytes: 0,
            whole_bytes: 0,
            splitter,
            last_frame: None,
        };
        Ok(Destination {
            path,
            force,
            partial,
            writer: SharedWriter(Arc::new(Mutex::new(state))),
        })
    }

    /// Gives a writer that any thread may use.
    pub fn writer(&self) -> Box<dyn Write + Send> {
        Box::new(self.writer.clone())
    }

    /// Counts the bytes that have been written.
    pub fn bytes(&self) -> u64 {
        self.writer.lock().bytes
    }

    /// Gives the file its name. Writing may go on.
    pub fn publish(&mut self) -> io::Result<()> {
        let Some(partial) = self.partial.take() else {
            return Ok(());
        };
        if let Target::File(file) = &self.writer.lock().target {
            file.sync_all()?;
        }

        if is_being_recorded(&self.path) {
            return Err(io::Error::other(IN_USE));
        }
        if !self.force
            && self
                .path
                .metadata()
                .is_ok_and(|existing| existing.len() > 0)
        {
            let aside = trace_files::move_aside(&self.path)?;
            say(&format!(
                "the file that had this name is now {}; --force replaces it instead",
                aside.display()
            ));
        }
        Ok(partial.persist(&self.path)?)
    }

    /// Ends a stream of frames that was still arriving, with `end` in place of any frame that was
    /// begun.
    pub fn break_off(&mut self, end: Option<End>) -> io::Result<()> {
        let mut state = self.writer.lock();
        let mut end_frame = Vec::new();
        if let Some(end) = end
            && let Some(last) = state.last_frame
        {
            let sequence = last.sequence.saturating_add(1);
            wire::frame::append(last.recording, sequence, &end, &mut end_frame)
                .map_err(io::Error::other)?;
        }

        match std::mem::replace(&mut state.target, Target::Closed) {
            Target::File(mut file) => {
                file.set_len(state.whole_bytes)?;
                file.seek(SeekFrom::End(0))?;
                file.write_all(&end_frame)
            }
            Target::Stream(mut stream) => {
                stream.write_all(&end_frame)?;
                stream.flush()
            }
            Target::Closed => Ok(()),
        }
    }
}

/// Whether a path stands for standard input or output.
fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens standard output, a pipe or a device. Returns `None` for the name of a regular or a new
/// file.
fn open_stream(path: &Path) -> Result<Option<Box<dyn Write + Send>>> {
    if is_standard_stream(path) {
        if io::stdout().is_terminal() {
            bail!("it is a terminal; name a file");
        }
        return Ok(Some(Box::new(io::stdout())));
    }
    match path.metadata() {
        Ok(existing) if existing.is_dir() => bail!("it is a folder; name a file in it"),
        Ok(existing) if !existing.is_file() => {
            Ok(Some(Box::new(File::options().write(true).open(path)?)))
        }
        _ => Ok(None),
    }
}

/// Fails if the file at `path` is being recorded, or is the source itself.
fn check_replaceable(path: &Path, source: &Path) -> Result<()> {
    if is_being_recorded(path) {
        bail!("{IN_USE}");
    }

    let source = if is_standard_stream(source) {
        Handle::stdin()
    } else if source.is_file() {
        Handle::from_path(source)
    } else {
        // Opening a pipe or a port could disturb it.
        return Ok(());
    };
    if let Ok(source) = source
        && Handle::from_path(path).is_ok_and(|own| own == source)
    {
        bail!("it is the source; name another file");
    }
    Ok(())
}

fn is_being_recorded(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| parts::is_being_written(&file))
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if folder != Path::new("") => folder,
        _ => Path::new("."),
    }
}

impl WriterState {
    /// Keeps track of where whole frames end, and of the last one's number.
    fn note_written(&mut self, mut bytes: &[u8]) {
        if let Some(last_zero) = bytes.iter().rposition(|&byte| byte == 0) {
            self.whole_bytes = self.bytes + last_zero as u64 + 1;
        }
        self.bytes += bytes.len() as u64;

        let Some(splitter) = &mut self.splitter else {
            return;
        };
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            if let Ok(frame) = piece.frame
                && self
                    .last_frame
                    .is_none_or(|last| last.recording == frame.recording)
            {
                self.last_frame = Some(FrameNumber {
                    recording: frame.recording,
                    sequence: frame.sequence,
                });
            }
        }
    }
}

impl SharedWriter {
    fn lock(&self) -> MutexGuard<'_, WriterState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for SharedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.lock();
        match &mut state.target {
            Target::File(file) => file.write_all(bytes)?,
            Target::Stream(stream) => {
                stream.write_all(bytes)?;
                stream.flush()?;
            }
            Target::Closed => return Ok(bytes.len()),
        }
        state.note_written(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
