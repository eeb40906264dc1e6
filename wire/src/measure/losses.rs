//! Holes that wait for room to be written, in bounded memory.

use crate::record::Hole;

/// The most causes that are kept apart, which is far more than exist. A cause is a number that a
/// peer chooses, so there must be a limit.
const MAX_CAUSES: usize = 64;

/// A pause in the recording gets a hole of its own while there are fewer holes than this.
const MAX_PAUSES: usize = MAX_CAUSES / 2;

/// One hole of a process for each cause, so that no loss is blamed on another's cause.
#[derive(Default)]
pub struct Losses(Vec<Hole>);

impl Losses {
    /// Adds a hole, by letting the one of the same cause grow to cover both spans. Past the limit
    /// of causes, the last one grows.
    pub fn add(&mut self, hole: Hole) {
        if let Some(held) = self.0.iter_mut().find(|held| held.cause == hole.cause) {
            *held = held.joined(hole);
        } else if let Some(last) = self.0.get_mut(MAX_CAUSES - 1) {
            *last = last.joined(hole);
        } else {
            self.0.push(hole);
        }
    }

    /// Removes the holes, and keeps their memory.
    pub fn drain(&mut self) -> impl Iterator<Item = Hole> {
        self.0.drain(..)
    }

    /// Like [`add`](Self::add), but keeps the pauses of a recording apart for as long as there is
    /// room. Joining two would deny the turn between them.
    pub fn add_keeping_turns(&mut self, hole: Hole) {
        let has_room = self.0.len() < MAX_PAUSES;
        match self.0.iter_mut().rfind(|held| held.cause == hole.cause) {
            Some(held) if hole.is_pause_in_recording() => {
                let touches = hole.start_ns <= held.end_ns && held.start_ns <= hole.end_ns;
                if touches || !has_room {
                    *held = held.joined(hole);
                } else {
                    self.0.push(hole);
                }
            }
            Some(_) | None => self.add(hole),
        }
    }

    /// Takes out all holes.
    pub fn take(&mut self) -> impl Iterator<Item = Hole> + use<> {
        std::mem::take(&mut self.0).into_iter()
    }
}
