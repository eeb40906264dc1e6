//! Saves what has been worked out of a trace, so that opening it again need not unpack every block.
//!
//! The trace is still read and checked whole each time, and its records and events come only from
//! there. A saved index adds the sums and tiles, and only if the trace's fingerprint, the build and
//! all of its own checksums are the same. It is then used whole, and otherwise not at all.
//!
//! A file has a [`Head`], and then a part for each section, each tile and each tile's pieces of steps.

mod parts;

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Write};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;
use wire::measure::Span;

use self::parts::{PartReader, PartWriter};
use crate::job::Job;
use crate::picture::tile::Tiles;
use crate::steps::cache::{Learnt, LearntAndCut};
use crate::store::Store;
use crate::store::blocks::Digest;
use crate::store::names::{Dictionary, Numbering};
use crate::store::state::State;
use crate::view::Shared;

/// What a finished trace holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    /// A hash of all its frames.
    pub fingerprint: u64,
    /// How many events of any kind it has.
    pub events: u64,
}

impl Contents {
    pub(crate) fn of(state: &State, fingerprint: u64) -> Self {
        let counts = state.blocks.all().map(|entry| entry.summary.events);
        Contents {
            fingerprint,
            events: counts.map(u64::from).sum(),
        }
    }
}

/// A file that may be the saved index of a trace.
pub struct SavedIndex {
    pub file: File,
    /// A number that differs between any two builds of the program. The layout of an index, and
    /// what is in its sums, change without notice.
    pub build: u64,
}

#[derive(Serialize, Deserialize)]
struct Head {
    numbering: Numbering,
    /// For each block, its digest if it has been unpacked.
    digests: Vec<Option<Digest>>,
    learnt: Option<Learnt>,
    section_count: usize,
    tile_count: usize,
    cut_tile_count: usize,
}

/// A hash of all that an index depends on.
fn key(state: &State, fingerprint: u64, build: u64) -> u64 {
    let mut hasher = XxHash64::with_seed(build);
    hasher.write_u64(fingerprint);
    hasher.write_u64(state.tile_size.tile_events);
    hasher.write_u64(state.tile_size.section_events);
    hasher.finish()
}

/// Writes all that is kept of a finished trace.
pub(crate) fn save(
    shared: &Shared,
    tiles: Tiles<'_>,
    build: u64,
    out: impl Write,
) -> io::Result<()> {
    let reader = tiles.slices.reader;
    let state = reader.state;
    let Some(fingerprint) = state.fingerprint else {
        return Err(io::Error::other("the trace was not read whole from files"));
    };

    let plan = state.plan();
    let sections = kept(&shared.sections.spans(plan), |span| {
        shared.sections.get(&shared.store, span)
    });
    let tiles = kept(plan.tiles_in(Span::ALL), |span| tiles.cached(span));
    let (learnt, cut_tiles) = match shared.steps.contents(reader) {
        Some(LearntAndCut { learnt, tiles }) => (Some(learnt), tiles),
        None => (None, Vec::new()),
    };
    let digests = state.blocks.all().map(|entry| entry.digest.get().cloned());
    let digests = digests.collect();

    // Other threads may go on unpacking, so the faults and the names are taken after the results.
    // A block that could not be read may be readable next time, and must not be missed then.
    if shared.store.has_left_out_blocks() {
        return Err(io::Error::other("some of the trace could not be read"));
    }
    let head = Head {
        numbering: shared.store.names.lock().numbering(),
        digests,
        learnt,
        section_count: sections.len(),
        tile_count: tiles.len(),
        cut_tile_count: cut_tiles.len(),
    };

    let mut parts = PartWriter::new(out, key(state, fingerprint, build));
    parts.write(&head)?;
    write_each(&mut parts, &sections)?;
    write_each(&mut parts, &tiles)?;
    write_each(&mut parts, &cut_tiles)
}

/// Those of `spans` that have a result, with it.
fn kept<T>(spans: &[Span], get: impl Fn(Span) -> Option<Arc<T>>) -> Vec<(Span, Arc<T>)> {
    let spans = spans.iter();
    spans.filter_map(|&span| Some((span, get(span)?))).collect()
}

fn write_each<T: Serialize>(
    parts: &mut PartWriter<impl Write>,
    results: &[(Span, Arc<T>)],
) -> io::Result<()> {
    for (span, result) in results {
        parts.write(&(span, result.as_ref()))?;
    }
    Ok(())
}

/// Makes the finished twin of a store that has taken in all its bytes, with the results in `index`.
/// Gives `None` unless that is the index of this very trace, and whole.
pub(crate) fn restore(store: &Store, fingerprint: u64, index: SavedIndex) -> Option<Shared> {
    let state = store.state();
    let mut parts = PartReader::new(index.file, key(&state, fingerprint, index.build))?;
    let first = parts.next()?;
    let head: Head = parts.read(&first)?;
    let names = Dictionary::numbered(head.numbering, &store.names.lock().definitions)?;

    let twin = Store::new(State::clone(&state), names);
    twin.update(|state| {
        // The digests so far have the names' old numbers.
        state.blocks.forget_before(0);
        state.finish(Some(fingerprint));
    });
    let state = twin.state();
    for (entry, digest) in state.blocks.all().zip(head.digests) {
        if let Some(digest) = digest {
            twin.note_extents(&digest.devices);
            entry.digest.get_or_init(|| digest);
        }
    }

    let mut shared = Shared::new(twin);
    shared.is_restored = true;
    for (span, section) in read_each(&mut parts, head.section_count)? {
        shared
            .sections
            .insert(state.plan(), span, Arc::new(section));
    }
    for (span, tile) in read_each(&mut parts, head.tile_count)? {
        shared.tiles.get_mut().insert(span, tile);
    }
    if let Some(learnt) = head.learnt {
        shared.steps.restore(learnt, &state);
    }
    for (span, tile) in read_each(&mut parts, head.cut_tile_count)? {
        shared.steps.restore_tile(span, tile);
    }
    Some(shared)
}

/// Reads the next `count` parts on all cores.
fn read_each<T: DeserializeOwned + Send>(
    parts: &mut PartReader,
    count: usize,
) -> Option<Vec<(Span, T)>> {
    let found: Vec<_> = (0..count).map(|_| parts.next()).collect::<Option<_>>()?;
    Job::default().map(&found, |part| parts.read(part))
}
