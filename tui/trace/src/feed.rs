//! The one way into a trace: bytes, from a file or from anywhere else.

mod skim;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use wire::{Content, Piece, Record, Skipped, Splitter};

use crate::blocks::{Entry, Place, Storage};
use crate::history::History;
use crate::state::State;
use crate::{Shared, Trace, View, lock};

const READ_BYTES: usize = 256 << 10;

/// Why bytes are not a trace. Damage is no error: it is counted in [`Health`](crate::Health).
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty, so nothing was recorded in it")]
    Empty,
    #[error(
        "it is not a gptui trace, a Nsight Systems SQLite export, a PyTorch trace or a tegrastats log; \
         record one with: sampler --out trace.bin -- COMMAND"
    )]
    Foreign,
    #[error("it ends inside its first frame, so nothing was recorded in it")]
    CutShort,
    #[error("it has format version {0} and this gptui reads up to version {newest}; update gptui", newest = wire::VERSION)]
    NewerVersion(u32),
    #[error("a temporary file for it could not be written ({0}); set TMPDIR to a folder with room")]
    Spool(io::Error),
    #[error("its copy could not be written ({0})")]
    Copy(io::Error),
    #[error(transparent)]
    Read(#[from] io::Error),
}

/// Fills a [`Trace`]. Blocks stay packed on disk: in the file that they came from, or else in a temporary one.
pub struct Feed {
    trace: Trace,
    file: Option<Arc<Mutex<Storage>>>,
    spooling: bool,
    /// The only window that will be asked about.
    interest: Option<wire::measure::Span>,
    /// Bytes of the current file that have been split.
    offset: u64,
    splitter: Splitter,
    /// Whether the stream began as ours do.
    starts_with_zero: Option<bool>,
    copy: Option<Box<dyn Write + Send>>,
    history: Option<History>,
    on_write_failure: Box<dyn FnMut(Error) -> Result<(), Error> + Send>,
}

impl Feed {
    pub(crate) fn new(trace: Trace) -> Self {
        Feed {
            trace,
            file: None,
            spooling: false,
            interest: None,
            offset: 0,
            splitter: Splitter::default(),
            starts_with_zero: None,
            copy: None,
            history: None,
            on_write_failure: Box::new(Err),
        }
    }

    /// Also writes every byte that it takes in from now on to `copy`, which makes that a trace too.
    /// Secrets of the command line are hidden on the way.
    pub fn copy_to(&mut self, copy: impl Write + Send + 'static) {
        self.copy = Some(Box::new(secrets::Filter::new(copy)));
    }

    /// A failed write ends the feed unless `decide` returns `Ok`. Then a copy is dropped, and blocks that the
    /// temporary file did not take read as damage.
    pub fn on_write_failure(&mut self, decide: impl FnMut(Error) -> Result<(), Error> + Send + 'static) {
        self.on_write_failure = Box::new(decide);
    }

    /// Keeps only about this much of what is [`push`](Self::push)ed, the newest. The trace then begins later.
    pub fn keep_newest(&mut self, bytes: u64) {
        self.history = Some(History::new(bytes));
    }

    pub fn view(&self) -> View {
        self.trace.view()
    }

    /// Goes on with a file, which [`read`](Self::read) then takes in. Files of one recording may follow each other.
    pub fn open(&mut self, file: File) -> Result<(), Error> {
        self.end_part()?;
        (self.file, self.spooling) = (Some(Arc::new(Mutex::new(Storage::Open(file)))), false);
        Ok(())
    }

    /// Closes the open file's descriptor. Its blocks are read from `path` from now on.
    pub fn close_file(&mut self, path: PathBuf) {
        if let Some(file) = &self.file {
            *lock(file) = Storage::Closed(path);
        }
    }

    /// Takes in some more of the open file, and returns how many bytes. At 0 the file is read, until it grows.
    pub fn read(&mut self) -> Result<usize, Error> {
        if let Some(window) = self.interest.filter(|_| self.copy.is_none()) {
            return self.skim(window);
        }
        let bytes = self.bytes_at(self.offset, READ_BYTES)?;
        self.split(&bytes).map(|()| bytes.len())
    }

    /// Takes in bytes that are in no file, in any chunking.
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let is_full = self.history.as_ref().is_some_and(|history| history.is_part_full(self.offset, &self.trace));
        let Some(zero) = is_full.then(|| bytes.iter().position(|&byte| byte == 0)).flatten() else {
            return self.spool(bytes);
        };
        self.spool(&bytes[..=zero])?;
        self.end_part()?;
        self.history.iter_mut().for_each(|history| history.end_part(&self.trace));
        self.spool(&bytes[zero + 1..])
    }

    fn spool(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if !self.spooling {
            self.open(tempfile::tempfile().map_err(Error::Spool)?)?;
            self.spooling = true;
        }
        if let Some(file) = &self.file {
            // After a failed write the file's end is not where these bytes belong.
            let written = lock(file).at(self.offset, |mut file| file.write_all(bytes));
            written.map_err(Error::Spool).or_else(&mut self.on_write_failure)?;
        }
        self.split(bytes)
    }

    /// Says that no more will come. Time that was pending is now known to be lost.
    pub fn finish(mut self) -> Result<(), Error> {
        self.end_part()?;
        self.trace.update(|state| {
            state.finished = true;
            match (state.recording, self.starts_with_zero) {
                (Some(_), _) => Ok(()),
                (None, None) => Err(Error::Empty),
                (None, Some(true)) if state.health.cut && state.health.damaged_frames == 0 => Err(Error::CutShort),
                (None, Some(_)) => Err(Error::Foreign),
            }
        })
    }

    /// Drops a frame that was begun. The next bytes may start anywhere.
    fn end_part(&mut self) -> Result<(), Error> {
        let mut splitter = std::mem::take(&mut self.splitter);
        let Some(file) = self.file.take() else { return Ok(()) };
        (self.offset, self.spooling) = (0, false);
        let last = splitter.finish();
        let Some(piece) = last else { return Ok(()) };
        let shared = self.trace.shared();
        self.trace.update(|state| absorb(&shared, state, self.history.as_mut(), &file, piece))
    }

    fn split(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        let (Some(file), Some(&first)) = (&self.file, bytes.first()) else { return Ok(()) };
        if let Some(Err(cause)) = self.copy.as_mut().map(|copy| copy.write_all(bytes)) {
            self.copy = None;
            (self.on_write_failure)(Error::Copy(cause))?;
        }
        self.starts_with_zero.get_or_insert(first == 0);
        self.offset += bytes.len() as u64;
        let shared = self.trace.shared();
        self.trace.update(|state| {
            while let Some(piece) = self.splitter.next_piece(&mut bytes) {
                absorb(&shared, state, self.history.as_mut(), file, piece)?;
            }
            Ok(())
        })
    }
}

fn absorb(
    shared: &Shared,
    state: &mut State,
    history: Option<&mut History>,
    file: &Arc<Mutex<Storage>>,
    piece: Piece<'_>,
) -> Result<(), Error> {
    let frame = match piece.frame {
        Ok(frame) => frame,
        Err(skipped) => {
            state.health.skip(skipped, piece.offset);
            return Ok(());
        }
    };
    if *state.recording.get_or_insert(frame.recording) != frame.recording {
        state.health.other_recording_frames += 1;
        return Ok(());
    }
    state.health.in_damage = false;
    state.coverage.frame(frame.sequence);
    match Content::parse(&frame) {
        Ok(Content::Block(block)) => {
            let place = Place { file: file.clone(), offset: piece.offset, length: piece.length as usize };
            state.add_block(Entry::new(block.summary, place));
            if let Some(history) = history {
                history.note_block(block.summary.process);
            }
        }
        Ok(Content::Record(record)) => absorb_record(shared, state, history, record),
        Ok(Content::Unknown) => state.health.unknown_frames += 1,
        Err(wire::Error::NewerVersion(version)) => return Err(Error::NewerVersion(version)),
        Err(_) => state.health.skip(Skipped::Damaged, piece.offset),
    }
    Ok(())
}

fn absorb_record(shared: &Shared, state: &mut State, history: Option<&mut History>, record: Record) {
    let mut text_bytes = 0;
    let id = match record {
        Record::Name(name) if lock(&shared.names).definitions.define_name(name.id, &name.text) => {
            text_bytes = name.text.len();
            name.id
        }
        Record::Shape(shape) if lock(&shared.names).definitions.define_shape(&shape) => shape.id,
        Record::Name(_) | Record::Shape(_) => return,
        _ => {
            if history.is_none_or(|history| history.admit(&record)) {
                state.add_record(record);
            }
            return;
        }
    };
    state.renamed |= lock(&shared.names).stop_awaiting(id);
    if let Some(history) = history {
        history.note_definition(id, text_bytes);
    }
}
