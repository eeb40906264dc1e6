//! Indexes a trace and answers questions about it, while it loads or grows. Screens and reports both ask here.
//!
//! ```text
//! bytes ─ Feed ─ blocks, left packed on disk ─ chunks ─ slices ─┬ tiles of bins ──── Picture
//!                                              (both cached)    └ sections of sums ─ Totals
//! ```
//!
//! A slice is everything about one span of time, and every answer is made of slices. Tiles and sections keep what
//! slices gave, so a question costs what its edges hold, not what lies between them.

mod blocks;
mod cache;
mod chunk;
mod cut;
mod estimate;
mod feed;
mod find;
mod frames;
mod history;
mod item;
mod names;
mod order;
mod picture;
mod plan;
mod reduced;
mod slice;
mod small_map;
mod state;
mod steps;
mod totals;
mod view;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use cut::Context;
pub use estimate::{Estimate, Estimates, Launches};
pub use feed::{Error, Feed};
pub use find::{CpuWait, Direction, Selectable};
pub use frames::{StepSource, Steps};
pub use item::{Item, Launch};
pub use names::{NameId, Names, is_pageable_copy};
pub use picture::{Cell, Lane, Picture, PictureRequest, PictureRow};
pub use plan::TileSize;
pub use slice::{Cause, Level, SLICE_BYTES, Series};
pub use state::{Facts, Health, MissingParts, SiteKey, ThreadKey};
pub use steps::GpuSteps;
pub use totals::{
    ByCause, DetailGroups, DetailKey, DeviceTotals, Distribution, DurationCount, Gap, GapPair, GapSides, GraphKey,
    HostTime, Idle, Instance, Job, RangeTotals, Ranges, SampleEnds, SeriesTotals, ThreadSeries, Totals, Wait, WaitSite,
    Window, WorkKey, WorkTotals,
};
pub use view::{BlockCounts, UNREAD, View};
pub use wire::measure::{Span, Tally, Total};

use cache::{BySpan, Changes, Lru};
use state::State;

const CHUNK_CACHE_BYTES: usize = 64 << 20;
const SLICE_CACHE_BYTES: usize = 64 << 20;

/// A handle on one recording, which any thread may hold.
#[derive(Clone)]
pub struct Trace {
    /// It is replaced whenever the trace forgets its oldest part. Views keep the one that they were made from.
    current: Arc<Mutex<Arc<Shared>>>,
}

/// A trace's state, and all that has been worked out from it.
///
/// No lock is taken while one below it in this list is held.
struct Shared {
    grain: TileSize,
    state: Mutex<Arc<State>>,
    names: Mutex<names::Dictionary>,
    changes: Mutex<Changes>,
    /// By naming epoch and block number.
    chunks: Mutex<Lru<(u64, usize), chunk::Chunk>>,
    slices: Mutex<Lru<Span, slice::Slice>>,
    tiles: Mutex<picture::Tiles>,
    sections: Mutex<BySpan<totals::Sums>>,
    step_starts: Mutex<frames::StepStarts>,
    /// By number, the blocks whose checksum matched but whose events are not used.
    faults: Mutex<BTreeMap<usize, chunk::Fault>>,
}

/// What the locks guard stays consistent through a panic, which is reported where it happened.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// Nothing has been worked out yet.
    fn new(grain: TileSize, state: State, names: names::Dictionary) -> Self {
        Shared {
            grain,
            state: Mutex::new(Arc::new(state)),
            names: Mutex::new(names),
            changes: Mutex::default(),
            chunks: Mutex::new(Lru::new(CHUNK_CACHE_BYTES)),
            slices: Mutex::new(Lru::new(SLICE_CACHE_BYTES)),
            tiles: Mutex::default(),
            sections: Mutex::default(),
            step_starts: Mutex::default(),
            faults: Mutex::default(),
        }
    }
}

impl Trace {
    /// An empty trace, and the way to fill it.
    pub fn new(grain: TileSize) -> (Trace, Feed) {
        let shared = Shared::new(grain, State::default(), names::Dictionary::default());
        let trace = Trace { current: Arc::new(Mutex::new(Arc::new(shared))) };
        (trace.clone(), Feed::new(trace))
    }

    /// The finished trace that these bytes make.
    pub fn from_bytes(bytes: &[u8], grain: TileSize) -> Result<Trace, Error> {
        let (trace, mut feed) = Trace::new(grain);
        feed.push(bytes)?;
        feed.finish().map(|()| trace)
    }

    /// The trace as it is now. Later bytes do not change the view.
    pub fn view(&self) -> View {
        let shared = self.shared();
        let state = lock(&shared.state).clone();
        View::new(shared, state)
    }

    fn shared(&self) -> Arc<Shared> {
        lock(&self.current).clone()
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let shared = self.shared();
        let mut current = lock(&shared.state);
        let state = Arc::make_mut(&mut current);
        let result = change(state);
        state.revision += 1;
        state.derived = Arc::default();
        let mut changed_from = state.coverage.take_change();
        if std::mem::take(&mut state.renamed) {
            (state.epoch, changed_from) = (state.epoch + 1, Some(0));
        }
        if let Some(from) = changed_from {
            lock(&shared.changes).note(state.revision, from);
        }
        result
    }
}
