//! Moves all times of a state.
//!
//! The structs are taken apart without `..`, so that the compiler asks about each new field: one
//! that holds a time must be moved here. Events are moved when their blocks are unpacked.

use std::sync::Arc;

use wire::record::Cut;

use super::blocks::Blocks;
use super::facts::Facts;
use super::state::State;

impl State {
    /// This state with its times later by `by_ns`. `blocks` has those that were moved already,
    /// which keep what has been learnt of them.
    pub(super) fn moved(&self, by_ns: u64, mut blocks: Blocks) -> State {
        for entry in self.blocks.all().skip(blocks.len()) {
            blocks.push(entry.summary.moved(by_ns), entry.location.clone());
        }
        State {
            tile_size: self.tile_size,
            revision: self.revision,
            recording: self.recording,
            finished: self.finished,
            // What is saved of the original has its times.
            fingerprint: None,
            has_forgotten: self.has_forgotten,
            moved_ns: by_ns,
            facts: Arc::new(moved_facts(&self.facts, by_ns)),
            health: self.health,
            coverage: self.coverage.moved(by_ns),
            blocks,
            reduced: self.reduced.moved(by_ns),
            memory: self.memory.moved(by_ns),
            output: self.output.clone(),
            secrets: self.secrets.clone(),
            end_ns: self.end_ns + by_ns,
            closed_ns: self.closed_ns + by_ns,
            renamed: self.renamed,
            epoch: self.epoch,
            derived: Arc::default(),
        }
    }
}

fn moved_facts(facts: &Facts, by_ns: u64) -> Facts {
    let mut moved = facts.clone();
    let Facts {
        header,
        processes,
        notes,
        exit,
        triggers,
        cut,
        devices: _,
        threads: _,
        metrics: _,
        counters: _,
        counts: _,
        stalls: _,
        closed: _,
        missing_parts: _,
    } = &mut moved;

    header.begin_ns += by_ns;
    header.wall_ns = header.wall_ns.saturating_sub(by_ns);
    header.monotonic_ns = header.monotonic_ns.wrapping_sub(by_ns);
    for process in Arc::make_mut(processes).values_mut() {
        process.start_ns += by_ns;
        process.cuda_since_ns = process.cuda_since_ns.map(|since| since + by_ns);
    }
    for note in notes.values_mut() {
        note.time_ns += by_ns;
    }
    if let Some(exit) = exit {
        exit.time_ns += by_ns;
    }
    for trigger in triggers {
        trigger.start_ns += by_ns;
        trigger.end_ns += by_ns;
    }
    *cut = Cut {
        from_ns: cut.from_ns.map(|from| from + by_ns),
        to_ns: cut.to_ns.map(|to| to + by_ns),
    };
    moved
}
