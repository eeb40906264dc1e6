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

use crate::say;

const IN_USE: &str = "a sampler is writing it; name another file";

pub struct Destination {
    path: PathBuf,
    force: bool,
    /// Where the bytes go until [`publish`](Self::publish). Dropping it removes them.
    partial: Option<TempPath>,
    writer: Writer,
}

/// Any thread may write, until the destination is closed.
#[derive(Clone)]
struct Writer(Arc<Mutex<Written>>);

struct Written {
    sink: Sink,
    bytes: u64,
    /// The bytes up to the last zero, which are whole frames.
    whole_bytes: u64,
    /// Only for a source that may have to be broken off. A view's count of frames can be ahead or behind.
    splitter: Option<Splitter>,
    /// The recording and the number of its last whole frame.
    last_frame: Option<(u32, u64)>,
}

enum Sink {
    File(File),
    /// A pipe or a device, which is written as it is.
    Stream(Box<dyn Write + Send>),
    Closed,
}

impl Destination {
    /// Fails early for all that can be known before the work.
    pub fn create(path: &Path, source: &Path, force: bool) -> Result<Self> {
        let is_standard = |path: &Path| path == Path::new("-");
        // A link is followed, so that it stays one.
        let (shown, path) = (path.display(), path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let open = || -> Result<_> {
            match path.metadata() {
                _ if is_standard(&path) && io::stdout().is_terminal() => bail!("it is a terminal; name a file"),
                _ if is_standard(&path) => return Ok((Sink::Stream(Box::new(io::stdout())), None)),
                Ok(found) if found.is_dir() => bail!("it is a folder; name a file in it"),
                Ok(found) if !found.is_file() => {
                    return Ok((Sink::Stream(Box::new(File::options().write(true).open(&path)?)), None));
                }
                Ok(_) if is_being_recorded(&path) => bail!("{IN_USE}"),
                Ok(_) if is_standard(source) || source.is_file() => {
                    let source = if is_standard(source) { Handle::stdin() } else { Handle::from_path(source) };
                    if source.ok().is_some_and(|source| Handle::from_path(&path).is_ok_and(|own| own == source)) {
                        bail!("it is the source; name another file");
                    }
                }
                _ => {}
            }
            let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
            // It has mode 0600, as the sampler's traces do.
            let partial = tempfile::Builder::new().prefix(".gptui-").suffix(".partial").tempfile_in(folder)?;
            let (file, partial) = partial.into_parts();
            Ok((Sink::File(file), Some(partial)))
        };
        let (sink, partial) = open().with_context(|| format!("cannot write {shown}"))?;
        let splitter = (!source.is_file()).then(Splitter::default);
        let writer =
            Writer(Arc::new(Mutex::new(Written { sink, bytes: 0, whole_bytes: 0, splitter, last_frame: None })));
        Ok(Destination { path, force, partial, writer })
    }

    pub fn writer(&self) -> Box<dyn Write + Send> {
        Box::new(self.writer.clone())
    }

    pub fn bytes(&self) -> u64 {
        self.writer.lock().bytes
    }

    /// Gives the file its name. Writing may go on.
    pub fn publish(&mut self) -> io::Result<()> {
        let Some(partial) = self.partial.take() else { return Ok(()) };
        if let Sink::File(file) = &self.writer.lock().sink {
            file.sync_all()?;
        }
        if is_being_recorded(&self.path) {
            return Err(io::Error::other(IN_USE));
        }
        if !self.force && self.path.metadata().is_ok_and(|found| found.len() > 0) {
            let aside = trace_files::move_aside(&self.path)?;
            say(&format!("the file that had this name is now {}; --force replaces it instead", aside.display()));
        }
        Ok(partial.persist(&self.path)?)
    }

    /// Ends a stream of frames that was still arriving, with `end` in place of any frame that was begun.
    pub fn break_off(&mut self, end: Option<End>) -> io::Result<()> {
        let (mut written, mut last) = (self.writer.lock(), Vec::new());
        if let Some((end, (recording, sequence))) = end.zip(written.last_frame) {
            wire::frame::append(recording, sequence.saturating_add(1), &end, &mut last).map_err(io::Error::other)?;
        }
        match std::mem::replace(&mut written.sink, Sink::Closed) {
            Sink::File(mut file) => {
                file.set_len(written.whole_bytes)?;
                file.seek(SeekFrom::End(0))?;
                file.write_all(&last)
            }
            Sink::Stream(mut stream) => stream.write_all(&last).and_then(|()| stream.flush()),
            Sink::Closed => Ok(()),
        }
    }
}

fn is_being_recorded(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| crate::parts::is_being_written(&file))
}

impl Written {
    fn count_frames(&mut self, mut bytes: &[u8]) {
        while let Some(piece) = self.splitter.as_mut().and_then(|splitter| splitter.next_piece(&mut bytes)) {
            let frame = piece.frame.ok().filter(|frame| self.last_frame.is_none_or(|(own, _)| own == frame.recording));
            self.last_frame = frame.map(|frame| (frame.recording, frame.sequence)).or(self.last_frame);
        }
    }
}

impl Writer {
    fn lock(&self) -> MutexGuard<'_, Written> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = self.lock();
        match &mut written.sink {
            Sink::File(file) => file.write_all(bytes)?,
            Sink::Stream(stream) => stream.write_all(bytes).and_then(|()| stream.flush())?,
            Sink::Closed => return Ok(bytes.len()),
        }
        if let Some(zero) = bytes.iter().rposition(|&byte| byte == 0) {
            written.whole_bytes = written.bytes + zero as u64 + 1;
        }
        written.bytes += bytes.len() as u64;
        written.count_frames(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
