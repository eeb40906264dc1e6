//! A trace, and the one way to fill it: with bytes, from a file or from anywhere else.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use wire::measure::Span;

use crate::saved::{self, Contents, SavedIndex};
use crate::store::Store;
use crate::store::feed::{Error, Loader};
use crate::store::history::History;
use crate::store::names::Dictionary;
use crate::store::plan::TileSize;
use crate::store::state::State;
use crate::view::{Shared, View};

/// A handle on one recording, which any thread may hold.
#[derive(Clone)]
pub struct Trace {
    /// The store and its caches, which are replaced whenever the trace forgets its oldest part
    /// or is restored. Views keep those that they were made from.
    current: Arc<Mutex<Arc<Shared>>>,
}

impl Trace {
    /// An empty trace, and the way to fill it.
    pub fn new(tile_size: TileSize) -> (Trace, Feed) {
        let store = Store::new(
            State {
                tile_size,
                ..State::default()
            },
            Dictionary::default(),
        );
        let trace = Trace {
            current: Arc::new(Mutex::new(Arc::new(Shared::new(store)))),
        };
        let feed = Feed {
            trace: trace.clone(),
            loader: Loader::new(),
            find_index: None,
        };
        (trace, feed)
    }

    /// The finished trace that these bytes make.
    pub fn from_bytes(bytes: &[u8], tile_size: TileSize) -> Result<Trace, Error> {
        let (trace, mut feed) = Trace::new(tile_size);
        feed.push(bytes)?;
        feed.finish()?;
        Ok(trace)
    }

    /// The trace as it is now. Later bytes do not change the view.
    pub fn view(&self) -> View {
        View::new(self.shared())
    }

    pub(crate) fn shared(&self) -> Arc<Shared> {
        self.current.lock().clone()
    }
}

/// Fills a [`Trace`]. Blocks stay packed on disk: in the file that they came from, or else in a
/// temporary one.
pub struct Feed {
    trace: Trace,
    loader: Loader,
    find_index: Option<FindIndex>,
}

type FindIndex = Box<dyn FnOnce(Contents) -> Option<SavedIndex> + Send>;

impl Feed {
    /// Also writes every byte that is taken in from now on to `copy`, which makes that a trace too.
    /// Secrets of the command line are hidden on the way.
    pub fn copy_to(&mut self, copy: impl Write + Send + 'static) {
        self.loader.copy = Some(Box::new(secrets::Filter::new(copy)));
    }

    /// Lets `decide` say whether a failed write ends the feed. If it returns `Ok`, a copy is
    /// dropped, and blocks that the temporary file did not take read as damage.
    pub fn on_write_failure(
        &mut self,
        decide: impl FnMut(Error) -> Result<(), Error> + Send + 'static,
    ) {
        self.loader.on_write_failure = Box::new(decide);
    }

    /// Keeps only about this much of what is [`push`](Self::push)ed, the newest. The trace then
    /// begins later.
    pub fn keep_newest(&mut self, bytes: u64) {
        self.loader.history = Some(History::new(bytes));
    }

    /// Says that only this window will be asked about. Damage far from it then goes unreported.
    pub fn read_only(&mut self, window: Span) {
        self.loader.only_window = Some(window);
    }

    /// Has `find` asked for a [saved index](View::save_index) once whole files have been read. One
    /// that is not the trace's own, or is damaged, is passed over.
    pub fn restore_index(
        &mut self,
        find: impl FnOnce(Contents) -> Option<SavedIndex> + Send + 'static,
    ) {
        self.find_index = Some(Box::new(find));
    }

    /// The trace as it is now.
    pub fn view(&self) -> View {
        self.trace.view()
    }

    /// Goes on with a file, which [`read`](Self::read) then takes in. Files of one recording may
    /// follow each other.
    pub fn open(&mut self, file: File) -> Result<(), Error> {
        self.loader.open(&self.trace.shared().store, file)
    }

    /// Closes the open file's descriptor. Its blocks are read from `path` from now on.
    pub fn close_file(&mut self, path: PathBuf) {
        self.loader.close_file(path);
    }

    /// Takes in some more of the open file, and returns how many bytes. At 0 the file has been
    /// read, until it grows.
    pub fn read(&mut self) -> Result<usize, Error> {
        self.loader.read(&self.trace.shared().store)
    }

    /// Takes in bytes that are in no file, in any chunking.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        if let Some(length) = self.loader.part_end(&self.trace.shared().store, bytes) {
            self.end_part(&bytes[..length])?;
            bytes = &bytes[length..];
        }
        self.loader.spool(&self.trace.shared().store, bytes)
    }

    /// Says that no more will come. Time that was pending is now known to be lost.
    pub fn finish(mut self) -> Result<(), Error> {
        let store = &self.trace.shared().store;
        self.loader.end_file(store)?;
        match self.restored(store) {
            Some(restored) => {
                *self.trace.current.lock() = Arc::new(restored);
                Ok(())
            }
            None => self.loader.finish(store),
        }
    }

    /// The finished trace with the results of its saved index, if it has one.
    fn restored(&mut self, store: &Store) -> Option<Shared> {
        let state = store.state();
        let fingerprint = self
            .loader
            .fingerprint()
            .filter(|_| state.recording.is_some())?;
        let index = self.find_index.take()?(Contents::of(&state, fingerprint))?;
        saved::restore(store, fingerprint, index)
    }

    /// Ends a part of the history with its `last_bytes`, and forgets the oldest part if that is
    /// due.
    fn end_part(&mut self, last_bytes: &[u8]) -> Result<(), Error> {
        let shared = self.trace.shared();
        self.loader.spool(&shared.store, last_bytes)?;
        self.loader.end_file(&shared.store)?;

        let drawn = shared
            .tiles
            .lock()
            .lanes
            .iter()
            .filter_map(|lane| lane.thread())
            .collect();
        if let Some(history) = &mut self.loader.history
            && let Some(smaller) = history.end_part(&shared.store, &drawn)
        {
            *self.trace.current.lock() = Arc::new(Shared::new(smaller));
            // Views that are still held can unpack again what they need.
            shared.blocks.clear_chunks();
            shared.slices.clear();
        }
        Ok(())
    }
}
