//! Splits bytes into frames, and puts what they hold into a store.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use wire::block::Peek;
use wire::measure::Span;
use wire::{Content, Piece, Record, Skipped, Splitter};

use super::blocks::{Location, Storage};
use super::fingerprint::{self, Fingerprint};
use super::history::History;
use super::names::Dictionary;
use super::skim;
use super::state::State;
use super::versions::Store;

const READ_BYTES: usize = 256 << 10;

/// The least that an entry of a stack takes in a stream.
const MIN_ENTRY_BYTES: usize = 4;

/// Why bytes are not a trace. Damage is no error: it is counted in [`Health`](crate::Health).
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty, so nothing was recorded in it")]
    Empty,
    #[error(
        "it is not a gptui trace, a report of Nsight Systems, a framework's JSON trace, or a log \
         of tegrastats or nvidia-smi; record one with: sampler --out trace.bin -- COMMAND"
    )]
    Foreign,
    #[error("it ends inside its first frame, so nothing was recorded in it")]
    CutShort,
    #[error(
        "it has format version {0} and this gptui reads up to version {newest}; update gptui",
        newest = wire::VERSION
    )]
    NewerVersion(u32),
    #[error("a temporary file for it could not be written ({0}); set TMPDIR to a folder with room")]
    Spool(io::Error),
    #[error("its copy could not be written ({0})")]
    Copy(io::Error),
    #[error(transparent)]
    Read(#[from] io::Error),
}

/// Reads a stream into a [`Store`]. Blocks stay packed on disk: in the file that they came from, or
/// else in a temporary one.
pub(crate) struct Loader {
    /// The only window that will be asked about, if there is one.
    pub only_window: Option<Span>,
    /// Where every byte is also written.
    pub copy: Option<Box<dyn Write + Send>>,
    /// The record of what to forget, if only the newest part of the stream is kept.
    pub history: Option<History>,
    /// Decides whether a failed write ends the loading.
    pub on_write_failure: Box<dyn FnMut(Error) -> Result<(), Error> + Send>,
    file: Option<Arc<Mutex<Storage>>>,
    /// Whether `file` is a temporary one.
    is_spooling: bool,
    /// How many bytes of `file` have been split.
    offset: u64,
    splitter: Splitter,
    /// The stream's first byte, which is 0 in a trace.
    first_byte: Option<u8>,
    /// There is one for as long as all bytes have come from files, and none has been skipped.
    fingerprint: Option<Fingerprint>,
}

impl Loader {
    pub fn new() -> Self {
        Loader {
            only_window: None,
            copy: None,
            history: None,
            on_write_failure: Box::new(Err),
            file: None,
            is_spooling: false,
            offset: 0,
            splitter: Splitter::default(),
            first_byte: None,
            fingerprint: Some(Fingerprint::default()),
        }
    }

    /// Goes on with another file.
    pub fn open(&mut self, store: &Store, file: File) -> Result<(), Error> {
        self.end_file(store)?;
        self.file = Some(Arc::new(Mutex::new(Storage::Open(file))));
        self.is_spooling = false;
        Ok(())
    }

    /// Closes the open file's descriptor. Its blocks are read from `path` from now on.
    pub fn close_file(&mut self, path: PathBuf) {
        if let Some(file) = &self.file {
            *file.lock() = Storage::Closed(path);
        }
    }

    /// Takes in some more of the open file, and returns how many bytes.
    pub fn read(&mut self, store: &Store) -> Result<usize, Error> {
        if let Some(window) = self.only_window
            && self.copy.is_none()
        {
            return self.skim(store, window);
        }
        let bytes = self.bytes_at(self.offset, READ_BYTES)?;
        self.split(store, &bytes)?;
        Ok(bytes.len())
    }

    /// How many of `bytes` belong to the current part of the history, if the part ends in them.
    pub fn part_end(&self, store: &Store, bytes: &[u8]) -> Option<usize> {
        if !self
            .history
            .as_ref()?
            .is_part_full(self.offset, &store.state())
        {
            return None;
        }
        first_frame_end(bytes)
    }

    /// Takes in bytes that are in no file, by way of a temporary one.
    pub fn spool(&mut self, store: &Store, bytes: &[u8]) -> Result<(), Error> {
        self.fingerprint = None;
        if !self.is_spooling {
            self.open(store, tempfile::tempfile().map_err(Error::Spool)?)?;
            self.is_spooling = true;
        }
        if let Some(file) = &self.file {
            // After a failed write the file's end is not where these bytes belong.
            let written = file
                .lock()
                .at(self.offset, |mut file| file.write_all(bytes));
            if let Err(cause) = written {
                (self.on_write_failure)(Error::Spool(cause))?;
            }
        }
        self.split(store, bytes)
    }

    /// The hash of all that has been taken in, if that was whole files.
    pub fn fingerprint(&self) -> Option<u64> {
        self.fingerprint.as_ref().map(Fingerprint::finish)
    }

    /// Marks the trace as finished, and fails if the stream held no frame.
    pub fn finish(mut self, store: &Store) -> Result<(), Error> {
        self.end_file(store)?;
        store.update(|state| {
            state.finish(self.fingerprint());
            if state.recording.is_some() {
                return Ok(());
            }
            match self.first_byte {
                None => Err(Error::Empty),
                Some(0) if state.health.cut && state.health.damaged_frames == 0 => {
                    Err(Error::CutShort)
                }
                Some(_) => Err(Error::Foreign),
            }
        })
    }

    /// Ends the current file, and drops a frame that was begun. The next bytes may start anywhere.
    pub fn end_file(&mut self, store: &Store) -> Result<(), Error> {
        let mut splitter = std::mem::take(&mut self.splitter);
        let Some(file) = self.file.take() else {
            return Ok(());
        };
        self.offset = 0;
        self.is_spooling = false;

        let Some(piece) = splitter.finish() else {
            return Ok(());
        };
        store.update(|state| {
            Intake {
                state,
                names: &store.names,
                history: self.history.as_mut(),
                fingerprint: self.fingerprint.as_mut(),
                file: &file,
            }
            .add(piece)
        })
    }

    fn split(&mut self, store: &Store, mut bytes: &[u8]) -> Result<(), Error> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        let Some(&first_byte) = bytes.first() else {
            return Ok(());
        };
        if let Some(copy) = &mut self.copy
            && let Err(cause) = copy.write_all(bytes)
        {
            self.copy = None;
            (self.on_write_failure)(Error::Copy(cause))?;
        }
        self.first_byte.get_or_insert(first_byte);
        self.offset += bytes.len() as u64;

        store.update(|state| {
            let mut intake = Intake {
                state,
                names: &store.names,
                history: self.history.as_mut(),
                fingerprint: self.fingerprint.as_mut(),
                file,
            };
            while let Some(piece) = self.splitter.next_piece(&mut bytes) {
                intake.add(piece)?;
            }
            Ok(())
        })
    }

    /// Takes in whole small frames, or skips one block far from `window`, or takes in part of a
    /// block. Returns how many bytes.
    fn skim(&mut self, store: &Store, window: Span) -> Result<usize, Error> {
        let mut bytes = self.bytes_at(self.offset, skim::HEAD_BYTES)?;
        if let Some(last_zero) = bytes.iter().rposition(|&byte| byte == 0) {
            bytes.truncate(last_zero + 1);
        } else if let Some(length) = self.skip_far_block(store, &bytes, window)? {
            return Ok(length);
        } else {
            bytes = self.bytes_at(self.offset, skim::BODY_BYTES)?;
            bytes.truncate(first_frame_end(&bytes).unwrap_or(bytes.len()));
        }
        self.split(store, &bytes)?;
        Ok(bytes.len())
    }

    /// Indexes the block that begins with `head` without reading the rest of it, if the block is
    /// far from `window`. Returns how many bytes were skipped.
    fn skip_far_block(
        &mut self,
        store: &Store,
        head: &[u8],
        window: Span,
    ) -> Result<Option<usize>, Error> {
        let peek = Peek::new(head).filter(|peek| skim::is_far(&store.state(), peek, window));
        let Some(Peek {
            sequence,
            summary,
            length: lengths,
            ..
        }) = peek
        else {
            return Ok(None);
        };
        let Some(file) = self.file.clone() else {
            return Ok(None);
        };

        let shortest = *lengths.start();
        let around_end =
            self.bytes_at(self.offset + shortest as u64, lengths.end() - shortest + 1)?;
        let Some(beyond_shortest) = around_end.iter().position(|&byte| byte == 0) else {
            return Ok(None);
        };
        let begins_frame = self.offset > 0 && self.bytes_at(self.offset - 1, 1)? == [0];
        if !begins_frame {
            return Ok(None);
        }

        let length = shortest + beyond_shortest;
        self.fingerprint = None;
        store.update(|state| {
            state.coverage.frame(sequence);
            state.add_block(
                summary,
                Location {
                    file,
                    offset: self.offset,
                    length,
                    hash: None,
                },
            );
        });
        self.offset += length as u64 + 1;
        self.splitter = Splitter::starting_at(self.offset);
        Ok(Some(length + 1))
    }

    /// Reads `count` bytes of the open file, or fewer at its end.
    fn bytes_at(&self, offset: u64, count: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(count);
        if let Some(storage) = &self.file {
            storage.lock().at(offset, |file| {
                file.take(count as u64).read_to_end(&mut bytes)
            })?;
        }
        Ok(bytes)
    }
}

/// The length of `bytes` up to and with the zero that ends a frame.
fn first_frame_end(bytes: &[u8]) -> Option<usize> {
    bytes
        .iter()
        .position(|&byte| byte == 0)
        .map(|zero| zero + 1)
}

/// Where the pieces of one file go.
struct Intake<'a> {
    state: &'a mut State,
    names: &'a Mutex<Dictionary>,
    history: Option<&'a mut History>,
    fingerprint: Option<&'a mut Fingerprint>,
    file: &'a Arc<Mutex<Storage>>,
}

impl Intake<'_> {
    fn add(&mut self, piece: Piece<'_>) -> Result<(), Error> {
        let hash = piece.frame.as_ref().ok().map(fingerprint::hash);
        if let Some(fingerprint) = &mut self.fingerprint {
            fingerprint.add(&piece, hash);
        }

        let state = &mut *self.state;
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
                let location = Location {
                    file: self.file.clone(),
                    offset: piece.offset,
                    length: piece.length as usize,
                    hash,
                };
                state.add_block(block.summary, location);
                if let Some(history) = &mut self.history {
                    history.note_process(block.summary.process);
                }
            }
            Ok(Content::Record(record)) => self.add_record(record),
            Ok(Content::Unknown) => state.health.unknown_frames += 1,
            Err(wire::Error::NewerVersion(version)) => return Err(Error::NewerVersion(version)),
            Err(_) => state.health.skip(Skipped::Damaged, piece.offset),
        }
        Ok(())
    }

    fn add_record(&mut self, record: Record) {
        match record {
            Record::Name(name) => {
                let is_new = self
                    .names
                    .lock()
                    .definitions
                    .define_name(name.id, &name.text);
                if is_new {
                    self.note_definition(name.id, name.text.len());
                }
            }
            Record::Shape(shape) => {
                let is_new = self.names.lock().definitions.define_shape(&shape);
                if is_new {
                    self.note_definition(shape.id, 0);
                }
            }
            Record::Stack(wire::record::Stack { id, entries }) => {
                let is_new = self.names.lock().definitions.define_stack(id, &entries);
                if is_new {
                    self.note_definition(id, entries.len() * MIN_ENTRY_BYTES);
                }
            }
            _ if !self.admit(&record) => {}
            Record::Holdings(holdings) => {
                let definitions = &self.names.lock().definitions;
                self.state.add_holdings(holdings, definitions);
            }
            _ => self.state.add_record(record),
        }
    }

    /// Notes a record in the history, and says whether it is about anything that is still kept.
    fn admit(&mut self, record: &Record) -> bool {
        let history = self.history.as_mut();
        history.is_none_or(|history| history.admit(record))
    }

    fn note_definition(&mut self, id: wire::DefinitionId, text_bytes: usize) {
        self.state.renamed |= self.names.lock().stop_awaiting(id);
        if let Some(history) = &mut self.history {
            history.note_definition(id, text_bytes);
        }
    }
}
