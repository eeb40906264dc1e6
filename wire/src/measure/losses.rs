//! Holes that wait for room to be written, in bounded memory.

use crate::record::Hole;

/// Far more than exist. A cause is a number that a peer chooses, so there must be a limit.
const MAX_CAUSES: usize = 64;

/// One hole of a process for each cause, so that no loss is blamed on another's cause.
#[derive(Default)]
pub struct Losses(Vec<Hole>);

impl Losses {
    /// The hole of the same cause grows to cover both spans. Past the limit, the last one does.
    pub fn add(&mut self, hole: Hole) {
        let is_full = self.0.len() == MAX_CAUSES;
        match self.0.iter().position(|held| held.cause == hole.cause).or(is_full.then_some(MAX_CAUSES - 1)) {
            Some(at) => self.0[at] = self.0[at].joined(hole),
            None => self.0.push(hole),
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Hole> + use<> {
        std::mem::take(&mut self.0).into_iter()
    }
}
