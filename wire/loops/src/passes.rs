//! Joins turns that are the equal layers of a model into its passes, where no launch and no wait
//! lies between two passes. Only the pause before each pass then tells them apart.
//!
//! A loop that pauses in every tenth step has the same rhythm. So this is kept to turns that look
//! like one layer, and to as many of them as a plain stack of layers has.

use crate::join::Turn;
use crate::level::{FEW_TURNS, LONG_PAUSE_NS, Level};
use crate::median::median;
use crate::names::Vocabulary;

/// A plain layer has no more launches, and a stack of them no more layers.
const MAX_LAUNCHES: usize = 8;
const MAX_LAYERS: usize = 32;

/// Whether a level's turns are a few different launches, all of which one line makes.
pub(crate) fn may_be_layers(level: &Level<'_>, names: &dyn Vocabulary) -> bool {
    let length = level.usual_length();
    if level.stands_alone() || length > MAX_LAUNCHES || length > level.members().count() {
        return false;
    }
    let Some(turn) = level.turns().filter(|turn| turn.len() == length).last() else {
        return false;
    };
    let acts = level.sequence.acts[turn].iter();
    let mut lines = acts.map(|act| Some(names.line(act.stack?)));
    let first = lines.next().flatten();
    length > 1 && first.is_some() && lines.all(|line| line == first)
}

/// Joins `turns` into passes, if the GPU mostly pauses after the same number of them.
pub(crate) fn join_layers(turns: Vec<Turn>) -> Vec<Turn> {
    let follows_at_once =
        |a: &Turn, b: &Turn| b.whole.work.start.saturating_sub(a.whole.work.end) < LONG_PAUSE_NS;
    let runs: Vec<usize> = turns.chunk_by(follows_at_once).map(<[Turn]>::len).collect();
    let layers = median(runs.iter().copied());
    let usual_runs = runs.iter().filter(|&&run| run == layers).count();
    if !(2..=MAX_LAYERS).contains(&layers)
        || usual_runs < FEW_TURNS
        || usual_runs * layers * 5 < turns.len() * 4
    {
        return turns;
    }

    let mut passes = Vec::<Turn>::new();
    let mut turns = turns.into_iter();
    let mut lacking = 0;
    for run in runs {
        // Any other pause may have come within a pass.
        if run.is_multiple_of(layers) {
            lacking = 0;
        }
        for turn in turns.by_ref().take(run) {
            if let Some(pass) = passes.last_mut().filter(|_| lacking > 0) {
                pass.whole.extend(&turn.whole);
                pass.precedes_other_work = turn.precedes_other_work;
            } else {
                passes.push(turn);
                lacking = layers;
            }
            lacking -= 1;
        }
    }
    passes
}
