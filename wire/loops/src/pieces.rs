//! Sums up the acts of a span in a few pieces for each step.
//!
//! A span is cut without knowing what came before it, so a piece ends wherever a step may. Joining
//! the pieces of all spans settles where the steps do.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::ThreadId;
use wire::measure::Span;

use crate::acts::{Act, Deed};
use crate::names::StackId;
use crate::pattern::{Pattern, Role};

/// In a turn that may have begun before the span, a thread's acts are cut at no more than this many
/// that are no part of a loop.
const MAX_BLIND_CUTS: u8 = 16;

/// What a piece begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Beginning {
    /// A thread's first act in the span, which is nothing else.
    Border,
    Opener,
    /// The anchor of the cut with this index.
    Anchor(u8),
    Request,
    /// An act that is no part of a loop.
    Other,
}

/// Acts of one thread that follow each other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub(crate) beginning: Beginning,
    pub thread: ThreadId,
    /// The time, the call's id and the stack of the first act.
    pub time: u64,
    pub correlation: u32,
    pub stack: Option<StackId>,
    pub launches: u32,
    /// The time from the start of the first launch's work to the last end of any. It means nothing
    /// without launches.
    pub work: Span,
    /// The [`Role::bit`]s of the acts.
    pub bits: u64,
}

impl Piece {
    fn new(beginning: Beginning, act: &Act, role: Role) -> Piece {
        Piece {
            beginning,
            thread: act.thread,
            time: act.time,
            correlation: act.correlation,
            stack: act.stack,
            launches: u32::from(act.deed != Deed::Wait),
            work: act.work,
            bits: role.bit,
        }
    }

    /// Adds acts that follow.
    #[inline]
    pub fn extend(&mut self, later: &Piece) {
        if self.launches == 0 {
            self.work = later.work;
        } else if later.launches > 0 {
            self.work.end = self.work.end.max(later.work.end);
        }
        self.launches = self.launches.saturating_add(later.launches);
        self.bits |= later.bits;
    }
}

/// Where one thread is in its loop.
struct Progress {
    /// The index of the cut whose stage the thread is.
    stage: Option<usize>,
    /// The index of the piece that the thread adds to.
    piece: Option<usize>,
    /// What the turn still lacks of the usual, or `None` if it may have begun before the span.
    missing_bits: Option<u64>,
    /// The bits of the acts since the opener, if that has come since the last anchor.
    lead_bits: Option<u64>,
    has_had_anchor: bool,
    is_in_other_work: bool,
    blind_cuts: u8,
}

impl Progress {
    fn new(pattern: &Pattern, thread: ThreadId) -> Progress {
        Progress {
            stage: pattern.stage_of(thread),
            piece: None,
            missing_bits: None,
            lead_bits: None,
            has_had_anchor: false,
            is_in_other_work: false,
            blind_cuts: 0,
        }
    }

    /// Takes the next act, and says whether a piece begins with it.
    #[inline]
    fn advance(&mut self, pattern: &Pattern, act: &Act, role: Role) -> Option<Beginning> {
        if let Some(lead_bits) = &mut self.lead_bits {
            *lead_bits |= role.bit;
        }
        if role.cuts {
            let symbol = act.symbol(pattern.is_detailed);
            if let Some(index) = pattern.find_cut(self.stage, |cut| cut.anchor == symbol) {
                let cut = &pattern.cuts[index];
                let seen_bits = self.lead_bits.take().unwrap_or(role.bit);
                // The span may have begun after the opener of its first turn.
                let is_known = self.has_had_anchor || cut.opener == cut.anchor;
                self.missing_bits = is_known.then_some(cut.usual_bits & !seen_bits);
                self.has_had_anchor = true;
                self.is_in_other_work = false;
                return Some(Beginning::Anchor(index as u8));
            }
            if self.lead_bits.is_none()
                && pattern
                    .find_cut(self.stage, |cut| cut.opener == symbol)
                    .is_some()
            {
                self.lead_bits = Some(role.bit);
                return Some(Beginning::Opener);
            }
        }
        if role.begins_request {
            return Some(Beginning::Request);
        }

        let is_other = !role.is_part && act.deed != Deed::Wait;
        let may_begin_other = match &mut self.missing_bits {
            Some(missing_bits) => {
                *missing_bits &= !role.bit;
                *missing_bits == 0
            }
            None => {
                self.is_in_other_work &= is_other;
                self.blind_cuts < MAX_BLIND_CUTS
            }
        };
        if is_other && may_begin_other && !self.is_in_other_work {
            self.is_in_other_work = true;
            self.blind_cuts = self.blind_cuts.saturating_add(1);
            return Some(Beginning::Other);
        }
        None
    }
}

/// Cuts acts, which are in order. So are the pieces.
pub fn cut(pattern: &Pattern, acts: &[Act]) -> Vec<Piece> {
    let mut pieces = Vec::<Piece>::new();
    let mut threads = FxHashMap::<ThreadId, Progress>::default();
    for run in acts.chunk_by(|a, b| a.thread == b.thread) {
        let thread = run[0].thread;
        let progress = threads
            .entry(thread)
            .or_insert_with(|| Progress::new(pattern, thread));
        for act in run {
            let role = pattern.roles.get(&act.symbol(pattern.is_detailed));
            let role = role.copied().unwrap_or_default();
            let beginning = progress.advance(pattern, act, role);
            let piece = Piece::new(beginning.unwrap_or(Beginning::Border), act, role);
            match progress.piece {
                Some(index) if beginning.is_none() => pieces[index].extend(&piece),
                _ => {
                    progress.piece = Some(pieces.len());
                    pieces.push(piece);
                }
            }
        }
    }
    pieces.shrink_to_fit();
    pieces
}
