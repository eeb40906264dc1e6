//! Joins pieces into the turns of loops, and the turns of a pipeline's stages into steps.

use rustc_hash::FxHashMap;
use wire::ThreadId;

use crate::acts::Deed;
use crate::names::StackId;
use crate::pattern::Pattern;
use crate::pieces::{Beginning, Piece};

/// Fewer launches after a step are a part of it, whatever they are.
const MIN_OTHER_LAUNCHES: u32 = 8;

/// One turn of a loop.
pub(crate) struct Turn {
    /// The index of the loop's cut.
    pub cut: u8,
    pub whole: Piece,
    /// The stack of the anchor.
    pub stack: Option<StackId>,
    pub begins_request: bool,
    /// Whether other work comes between this turn and its thread's next.
    pub precedes_other_work: bool,
}

/// What one thread has done since its last anchor.
#[derive(Default)]
struct Open {
    /// The index of the turn of that anchor.
    turn: Option<usize>,
    anchor_correlation: u32,
    /// What has followed the turn since it was complete.
    other: Option<Piece>,
    /// What will be the start of the next turn.
    lead: Option<Piece>,
    lead_begins_request: bool,
}

struct Joiner<'a> {
    pattern: &'a Pattern,
    turns: Vec<Turn>,
}

impl Joiner<'_> {
    fn add(&mut self, open: &mut Open, piece: &Piece) {
        let turn = open.turn.map(|index| &mut self.turns[index]);
        let is_complete = turn.as_ref().is_none_or(|turn| {
            self.pattern.cuts[usize::from(turn.cut)].usual_bits & !turn.whole.bits == 0
        });
        match piece.beginning {
            Beginning::Anchor(cut) if !self.continues_graph(open, piece, cut) => {
                return self.begin_turn(open, piece, cut);
            }
            Beginning::Opener if open.lead.is_none() => return open.lead = Some(*piece),
            Beginning::Request if is_complete || open.lead.is_some() => {
                // A request begins on a thread that has nothing left to do.
                if !std::mem::replace(&mut open.lead_begins_request, true) {
                    let early_lead = open.lead.take_if(|lead| lead.launches > MIN_OTHER_LAUNCHES);
                    extend(&mut open.other, early_lead.as_ref());
                }
                return extend(&mut open.lead, Some(piece));
            }
            Beginning::Request => {
                if let Some(index) = open.turn {
                    self.turns[index].begins_request = true;
                }
            }
            Beginning::Other if is_complete && open.lead.is_none() => {
                return extend(&mut open.other, Some(piece));
            }
            _ => {}
        }

        let turn = open.turn.map(|index| &mut self.turns[index].whole);
        if let Some(latest) = open.lead.as_mut().or(open.other.as_mut()).or(turn) {
            latest.extend(piece);
        }
    }

    /// Whether a piece is the rest of the graph that is the last anchor.
    fn continues_graph(&self, open: &Open, piece: &Piece, cut: u8) -> bool {
        let anchor = self.pattern.cuts[usize::from(cut)].anchor;
        matches!(anchor.deed, Deed::Graph(_))
            && open.turn.is_some()
            && open.anchor_correlation == piece.correlation
    }

    fn begin_turn(&mut self, open: &mut Open, anchor: &Piece, cut: u8) {
        let max_lead = self.pattern.cuts[usize::from(cut)].max_lead;
        let begins_request = open.lead_begins_request;
        let mut whole = open
            .lead
            .take_if(|lead| begins_request || lead.launches <= max_lead);
        extend(&mut whole, Some(anchor));
        extend(&mut open.other, open.lead.as_ref());
        self.end_turn(open);

        *open = Open {
            turn: Some(self.turns.len()),
            anchor_correlation: anchor.correlation,
            ..Open::default()
        };
        self.turns.push(Turn {
            cut,
            whole: whole.unwrap_or(*anchor),
            stack: anchor.stack,
            begins_request,
            precedes_other_work: false,
        });
    }

    fn end_turn(&mut self, open: &Open) {
        let (Some(index), Some(other)) = (open.turn, &open.other) else {
            return;
        };
        let turn = &mut self.turns[index];
        if other.launches >= MIN_OTHER_LAUNCHES {
            turn.precedes_other_work = true;
        } else {
            turn.whole.extend(other);
        }
    }
}

fn extend(sum: &mut Option<Piece>, later: Option<&Piece>) {
    match (sum.as_mut(), later) {
        (Some(sum), Some(later)) => sum.extend(later),
        (None, later) => *sum = later.copied(),
        (Some(_), None) => {}
    }
}

/// The turns that begin steps, in order, each with the work of its later stages. `pieces` are in
/// order.
pub(crate) fn join(pattern: &Pattern, pieces: &[Piece]) -> Vec<Turn> {
    let mut joiner = Joiner {
        pattern,
        turns: Vec::new(),
    };
    let mut threads = FxHashMap::<ThreadId, Open>::default();
    for run in pieces.chunk_by(|a, b| a.thread == b.thread) {
        let open = threads.entry(run[0].thread).or_default();
        for piece in run {
            joiner.add(open, piece);
        }
    }

    let mut turns = joiner.turns;
    turns.retain(|turn| turn.whole.launches > 0);
    if !turns.is_sorted_by_key(|turn| turn.whole.time) {
        turns.sort_by_key(|turn| turn.whole.time);
    }
    let is_stage = |turn: &mut Turn| pattern.cuts[usize::from(turn.cut)].stage.is_some();
    let mut stages: Vec<Turn> = turns.extract_if(.., is_stage).collect();
    stages.sort_by_key(|turn| turn.cut);
    for stage in stages.chunk_by(|a, b| a.cut == b.cut) {
        add_stage(&mut turns, stage);
    }
    turns
}

/// Adds each turn of a stage to the step that it carries on.
///
/// A stage takes steps in order, and may fall behind or drop some. So from the end backwards, each
/// turn gets the latest step that began before it and that no later turn has.
fn add_stage(steps: &mut [Turn], stage: &[Turn]) {
    let mut untaken = steps.iter_mut().rev();
    for turn in stage.iter().rev() {
        let Some(step) = untaken.find(|step| step.whole.time <= turn.whole.time) else {
            return;
        };
        step.whole.extend(&turn.whole);
    }
}
