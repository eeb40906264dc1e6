//! Reads a window's acts, and keeps what was learnt and cut from them.
//!
//! A short window is read whole. Of a long one, the loops are learnt from a sample, and its tiles
//! are cut while they are summed up anyway.

use std::sync::Arc;

use loops::{Act, Lesson, Owner, Pattern, Piece};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wire::measure::Span;

use super::acts;
use crate::job::Job;
use crate::reader::Reader;
use crate::slice::Slice;
use crate::store::cache::{BySpan, Validity};
use crate::store::state::State;

/// A sample is this many stretches of tiles: at the start, in the middle and at the end.
const STRETCHES: usize = 3;
const TILES_IN_A_STRETCH: usize = 8;

/// A window with more pieces gets no steps from its work. A step has one to three.
const MAX_PIECES: usize = 1 << 24;

/// What is kept of the latest long window.
#[derive(Default)]
pub(crate) struct StepCache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    question: Option<Question>,
    /// The state's `epoch`, with which the names in `pattern` change.
    epoch: u64,
    pattern: Option<Arc<Pattern>>,
    tiles: BySpan<TilePieces>,
    piece_count: usize,
}

/// What a pattern was learnt for.
#[derive(Clone, PartialEq, Eq)]
struct Question {
    revision: u64,
    owner: Owner,
    sample: Vec<Span>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TilePieces {
    validity: Validity,
    pieces: Vec<Piece>,
}

/// What has been learnt of the latest long window, in the form in which it is saved.
#[derive(Serialize, Deserialize)]
pub(crate) struct Learnt {
    owner: Owner,
    sample: Vec<Span>,
    #[serde(with = "crate::shared::optional")]
    pattern: Option<Arc<Pattern>>,
}

/// That, with the tiles that have been cut by it.
pub(crate) struct LearntAndCut {
    pub learnt: Learnt,
    pub tiles: Vec<(Span, Arc<TilePieces>)>,
}

/// The pieces of a whole window, in order.
pub(super) struct CutWindow {
    pub pattern: Arc<Pattern>,
    pub pieces: Vec<Piece>,
}

/// The tiles of a long window that its loops are learnt from. A short window has none.
pub(crate) fn sample(reader: Reader<'_>, window: Span) -> Option<Vec<Span>> {
    let tiles = reader.state.plan().tiles_in(window);
    if tiles.len() <= STRETCHES * TILES_IN_A_STRETCH {
        return None;
    }
    let last_start = tiles.len() - TILES_IN_A_STRETCH;
    let stretches = (0..STRETCHES)
        .map(|index| &tiles[index * last_start / (STRETCHES - 1)..][..TILES_IN_A_STRETCH]);
    Some(stretches.flatten().copied().collect())
}

fn read_acts(reader: Reader<'_>, spans: &[Span], owner: Owner, job: &Job) -> Option<Vec<Act>> {
    let by_span = job.map(spans, |&span| {
        Some(acts::of_slice(&Slice::load(reader, span), owner))
    })?;
    let mut acts = by_span.concat();
    loops::put_in_order(&mut acts);
    Some(acts)
}

impl StepCache {
    /// Learns the loops of a long window from its `sample`, so that its tiles will be cut by them.
    pub(super) fn learn(
        &self,
        reader: Reader<'_>,
        sample: Vec<Span>,
        owner: Owner,
        job: &Job,
    ) -> Option<Arc<Pattern>> {
        let question = Question {
            revision: reader.state.revision,
            owner,
            sample,
        };
        let kept = self.0.lock();
        if kept.question.as_ref() == Some(&question) {
            return kept.pattern.clone();
        }
        drop(kept);

        let acts = read_acts(reader, &question.sample, owner, job)?;
        let names = reader.store.names.lock().table();
        let pattern = match loops::learn(&acts, owner, &*names) {
            Lesson::Loops(pattern) => Some(Arc::new(pattern)),
            Lesson::OnePass | Lesson::Nothing => None,
        };
        let mut kept = self.0.lock();
        if kept.pattern != pattern || kept.epoch != reader.state.epoch {
            *kept = Kept {
                epoch: reader.state.epoch,
                pattern,
                ..Kept::default()
            };
        }
        kept.question = Some(question);
        kept.pattern.clone()
    }

    /// Cuts a slice that has been loaded for another reason, if a long window is expected.
    pub(crate) fn note(&self, reader: Reader<'_>, slice: &Slice) {
        let kept = self.0.lock();
        let pattern = kept.pattern.clone();
        let is_current = kept.epoch == reader.state.epoch;
        drop(kept);
        if let Some(pattern) = pattern
            && is_current
            && self.cached(reader, &pattern, slice.span).is_none()
        {
            self.cut(reader, &pattern, slice);
        }
    }

    fn cached(
        &self,
        reader: Reader<'_>,
        pattern: &Arc<Pattern>,
        span: Span,
    ) -> Option<Arc<TilePieces>> {
        let kept = self.0.lock();
        let tile = kept.tiles.get(span).filter(|_| kept.has(pattern)).cloned();
        drop(kept);
        tile.filter(|tile| reader.store.is_valid(&tile.validity))
    }

    /// Cuts a slice, and keeps the pieces if it is a whole tile. Gives `None` once there are too
    /// many.
    fn cut(
        &self,
        reader: Reader<'_>,
        pattern: &Arc<Pattern>,
        slice: &Slice,
    ) -> Option<Arc<TilePieces>> {
        if self.0.lock().piece_count > MAX_PIECES {
            return None;
        }
        let tile = Arc::new(TilePieces {
            validity: slice.validity.clone(),
            pieces: loops::cut(pattern, &acts::of_slice(slice, pattern.owner)),
        });
        let is_whole = reader.state.plan().tiles_in(slice.span) == [slice.span];
        let mut kept = self.0.lock();
        if is_whole && kept.has(pattern) {
            let replaced = kept.tiles.insert(slice.span, tile.clone());
            kept.piece_count += tile.pieces.len();
            kept.piece_count -= replaced.map_or(0, |replaced| replaced.pieces.len());
        }
        Some(tile)
    }

    /// Learns the loops of a window, and cuts it by them. Gives `None` if the job is cancelled.
    pub(super) fn cut_window(
        &self,
        reader: Reader<'_>,
        window: Span,
        owner: Owner,
        job: &Job,
    ) -> Option<Lesson<CutWindow>> {
        let tiles = reader.state.plan().tiles_in(window);
        let spans: Vec<Span> = tiles.iter().map(|tile| tile.clip(window)).collect();
        let Some(sample) = sample(reader, window) else {
            let acts = read_acts(reader, &spans, owner, job)?;
            let names = reader.store.names.lock().table();
            return Some(match loops::learn(&acts, owner, &*names) {
                Lesson::Loops(pattern) => Lesson::Loops(CutWindow {
                    pieces: loops::cut(&pattern, &acts),
                    pattern: Arc::new(pattern),
                }),
                Lesson::OnePass => Lesson::OnePass,
                Lesson::Nothing => Lesson::Nothing,
            });
        };

        let pattern = self.learn(reader, sample, owner, job)?;
        let by_tile = job.map(&spans, |&span| {
            self.cached(reader, &pattern, span)
                .or_else(|| self.cut(reader, &pattern, &Slice::load(reader, span)))
        })?;
        let mut pieces = Vec::with_capacity(by_tile.iter().map(|tile| tile.pieces.len()).sum());
        for tile in &by_tile {
            pieces.extend_from_slice(&tile.pieces);
        }
        if !pieces.is_sorted_by_key(|piece| piece.time) {
            pieces.sort_by_key(|piece| piece.time);
        }
        Some(Lesson::Loops(CutWindow { pattern, pieces }))
    }
}

/// Saving and restoring.
impl StepCache {
    /// All that is kept, if it has been learnt of the reader's state.
    pub(crate) fn contents(&self, reader: Reader<'_>) -> Option<LearntAndCut> {
        let kept = self.0.lock();
        let question = kept.question.clone()?;
        if question.revision != reader.state.revision {
            return None;
        }
        let pattern = kept.pattern.clone();
        drop(kept);

        let spans = reader.state.plan().tiles_in(Span::ALL).iter();
        let tiles =
            spans.filter_map(|&span| Some((span, self.cached(reader, pattern.as_ref()?, span)?)));
        Some(LearntAndCut {
            tiles: tiles.collect(),
            learnt: Learnt {
                owner: question.owner,
                sample: question.sample,
                pattern,
            },
        })
    }

    /// Takes what has been learnt of the same trace as `state`.
    pub(crate) fn restore(&self, learnt: Learnt, state: &State) {
        *self.0.lock() = Kept {
            question: Some(Question {
                revision: state.revision,
                owner: learnt.owner,
                sample: learnt.sample,
            }),
            epoch: state.epoch,
            pattern: learnt.pattern,
            ..Kept::default()
        };
    }

    /// Takes a tile that has been cut by the restored pattern.
    pub(crate) fn restore_tile(&self, span: Span, tile: TilePieces) {
        let mut kept = self.0.lock();
        kept.piece_count += tile.pieces.len();
        kept.tiles.insert(span, Arc::new(tile));
    }
}

impl Kept {
    fn has(&self, pattern: &Arc<Pattern>) -> bool {
        let own = self.pattern.as_ref();
        own.is_some_and(|own| Arc::ptr_eq(own, pattern))
    }
}
