//! What has been learnt about a program's loops: enough to cut any part of its run into steps.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::ThreadId;

use crate::acts::{Deed, Owner, Symbol};

/// How the turns of one loop are told apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cut {
    /// What happens once in each turn.
    pub anchor: Symbol,
    /// What a turn begins with: the first such act after the anchor of the turn before.
    pub opener: Symbol,
    /// The most launches that lead from the opener to the anchor. More are no part of the turn.
    pub max_lead: u32,
    /// The [`Role::bit`]s of what most turns hold.
    pub usual_bits: u64,
    /// The thread that this loop is on, if it only carries on the steps that another begins.
    pub stage: Option<ThreadId>,
}

/// What a symbol is to the loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Role {
    /// The symbol's bit in the set of what a turn holds, or 0 if it has none.
    pub bit: u64,
    /// Whether it is a part of any loop.
    pub is_part: bool,
    /// Whether it is the anchor or the opener of any cut.
    pub cuts: bool,
    /// Whether it happens once in each request.
    pub begins_request: bool,
}

/// The loops of one process on one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    pub owner: Owner,
    /// Whether acts are told apart by their stacks and launch shapes too.
    pub(crate) is_detailed: bool,
    /// Whether the turns may be the equal layers of a model, which only pauses divide into steps.
    pub(crate) may_be_layers: bool,
    /// The cuts, that of the loop which was found first coming first.
    pub(crate) cuts: Vec<Cut>,
    pub(crate) roles: FxHashMap<Symbol, Role>,
}

impl Pattern {
    /// Whether each step is told by one launch of the same graph.
    pub fn is_of_graph(&self) -> bool {
        matches!(self.cuts[0].anchor.deed, Deed::Graph(_))
    }

    /// The index of the cut whose stage `thread` is.
    pub(crate) fn stage_of(&self, thread: ThreadId) -> Option<usize> {
        self.cuts.iter().position(|cut| cut.stage == Some(thread))
    }

    /// The index of a `wanted` cut among those of a thread, which is this `stage` or none.
    pub(crate) fn find_cut(
        &self,
        stage: Option<usize>,
        wanted: impl Fn(&Cut) -> bool,
    ) -> Option<usize> {
        match stage {
            Some(index) => wanted(&self.cuts[index]).then_some(index),
            None => self
                .cuts
                .iter()
                .position(|cut| cut.stage.is_none() && wanted(cut)),
        }
    }
}
