//! Bounds what a stream without end costs, by forgetting its oldest part and all that only that
//! part needed.
//!
//! Names, and everything worked out from events, start again from nothing. Definitions, processes
//! and threads come only once or now and then, so those that the kept or later blocks can need are
//! carried over.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use wire::{DefinitionId, ProcessId, Record, limits};

use super::names::Dictionary;
use super::state::State;
use super::versions::Store;
use crate::ids::ThreadKey;

/// The history is divided into this many parts, and forgets one at a time.
const PARTS: usize = 4;

/// The index takes memory for each block, however small.
const MAX_BLOCKS: usize = 100_000;

/// The definitions that are kept of forgotten parts. A writer stops using a definition once it has
/// made [`limits::DEFINITIONS`] later ones, and as many earlier ones can arrive after it, since
/// each waits for its first use.
const MAX_OLD_DEFINITIONS: usize = 2 * limits::DEFINITIONS;
const MAX_OLD_DEFINITION_BYTES: usize = 2 * limits::DEFINITION_BYTES;

/// Up to this many threads keep their names although nothing that is kept mentions them, since they
/// may work again.
const MAX_QUIET_THREADS: usize = 1024;

/// A name, a shape or a stack that was new when it arrived.
#[derive(Clone, Copy)]
struct Definition {
    id: DefinitionId,
    text_bytes: usize,
}

/// A stretch of the stream. Its blocks are in one temporary file, which goes when no view needs
/// them any more.
#[derive(Default)]
struct Part {
    /// The number of the first block after it.
    end_block: usize,
    /// The latest time in it.
    end_ns: u64,
    definitions: Vec<Definition>,
    /// The threads that it names, each with its process.
    threads: FxHashSet<ThreadKey>,
}

/// Follows a stream, and knows when to forget what.
#[derive(Default)]
pub(crate) struct History {
    part_bytes: u64,
    /// Oldest first.
    finished: VecDeque<Part>,
    current: Part,
    /// The latest definitions of the forgotten parts, oldest first.
    old_definitions: VecDeque<Definition>,
    /// The processes that are not forgotten, each with the time of its end.
    processes: BTreeMap<ProcessId, Option<u64>>,
    /// The highest id of a forgotten process. Ids rise, so a lower one that is not in `processes`
    /// is forgotten too.
    last_forgotten_process: Option<ProcessId>,
}

impl History {
    /// A history of about `bytes` of the stream.
    pub fn new(bytes: u64) -> Self {
        History {
            part_bytes: bytes / PARTS as u64,
            ..Self::default()
        }
    }

    /// Notes a name, a shape or a stack that is new.
    pub fn note_definition(&mut self, id: DefinitionId, text_bytes: usize) {
        self.current.definitions.push(Definition { id, text_bytes });
    }

    /// Notes that a block or a checkpoint of `process` has arrived.
    pub fn note_process(&mut self, process: ProcessId) {
        self.processes.entry(process).or_default();
    }

    /// Notes a record that is no definition. Returns `false` if the record must be left out,
    /// because it is about a forgotten process: a writer goes on repeating those for a while.
    pub fn admit(&mut self, record: &Record) -> bool {
        let process = match record {
            Record::Checkpoint(checkpoint) => {
                self.note_process(checkpoint.process);
                return true;
            }
            Record::Process(process) => process.id,
            Record::Thread(thread) => thread.process,
            Record::Counts(counts) => counts.process,
            Record::Stalls(stalls) if stalls.process != ProcessId::NODE => stalls.process,
            Record::Holdings(holdings) => holdings.process,
            Record::ProcessEnd(end) => end.process,
            _ => return true,
        };
        if Some(process) <= self.last_forgotten_process && !self.processes.contains_key(&process) {
            return false;
        }
        let end_ns = self.processes.entry(process).or_default();
        match record {
            Record::ProcessEnd(end) => *end_ns = Some(end.time_ns),
            Record::Thread(thread) => {
                self.current.threads.insert(ThreadKey {
                    process,
                    thread: thread.id,
                });
            }
            _ => {}
        }
        true
    }

    /// Whether the current part, which has this many `bytes`, should end.
    pub fn is_part_full(&self, bytes: u64, state: &State) -> bool {
        let first_block = self.finished.back().map_or(0, |part| part.end_block);
        bytes >= self.part_bytes || state.blocks.next_number() - first_block >= MAX_BLOCKS / PARTS
    }

    /// Ends the current part. If there are then too many, this returns a store without the oldest,
    /// which should replace `store`. The `drawn` threads keep their names.
    pub fn end_part(&mut self, store: &Store, drawn: &FxHashSet<ThreadKey>) -> Option<Store> {
        let state = store.state();
        let part = std::mem::take(&mut self.current);
        self.finished.push_back(Part {
            end_block: state.blocks.next_number(),
            end_ns: state.end_ns,
            ..part
        });
        if self.finished.len() < PARTS {
            return None;
        }
        let oldest = self.finished.pop_front()?;
        Some(self.forget(oldest, store, drawn))
    }

    /// What `store` is without its `oldest` part.
    fn forget(&mut self, oldest: Part, store: &Store, drawn: &FxHashSet<ThreadKey>) -> Store {
        let mut state = State::clone(&store.state());
        state.revision += 1;
        state.derived = Arc::default();
        state.has_forgotten = true;
        state.blocks.forget_before(oldest.end_block);
        state.coverage.forget_before(oldest.end_ns);
        // Nothing has been worked out yet that this change could void.
        state.coverage.take_change();
        state.reduced.forget_before(oldest.end_ns);
        state.memory.forget_before(oldest.end_ns);
        self.forget_processes(&mut state, oldest.end_ns);
        self.forget_threads(&mut state, drawn);

        self.keep_old_definitions(oldest.definitions);
        let definitions = self
            .old_definitions
            .iter()
            .chain(self.finished.iter().flat_map(|part| &part.definitions));
        let definitions = store
            .names
            .lock()
            .definitions
            .subset(definitions.map(|definition| definition.id));

        let mut smaller = Store::new(state, Dictionary::new(definitions));
        smaller.inherit_faults(store, oldest.end_block);
        smaller
    }

    fn keep_old_definitions(&mut self, definitions: Vec<Definition>) {
        self.old_definitions.extend(definitions);
        let mut bytes = 0;
        let newest = self
            .old_definitions
            .iter()
            .rev()
            .take(MAX_OLD_DEFINITIONS)
            .take_while(|definition| {
                bytes += definition.text_bytes;
                bytes <= MAX_OLD_DEFINITION_BYTES
            });
        let forgotten = self.old_definitions.len() - newest.count();
        self.old_definitions.drain(..forgotten);
    }

    /// Forgets the processes that ended before `time_ns` and have no block left, with their threads
    /// and counts.
    fn forget_processes(&mut self, state: &mut State, time_ns: u64) {
        let with_blocks: FxHashSet<ProcessId> = state
            .blocks
            .all()
            .map(|entry| entry.summary.process)
            .collect();
        self.processes.retain(|&process, end_ns| {
            let is_over =
                end_ns.is_some_and(|end_ns| end_ns < time_ns) && !with_blocks.contains(&process);
            if is_over {
                state.coverage.forget_process(process);
                self.last_forgotten_process = self.last_forgotten_process.max(Some(process));
            }
            !is_over
        });
        let facts = Arc::make_mut(&mut state.facts);
        Arc::make_mut(&mut facts.processes)
            .retain(|process, _| self.processes.contains_key(process));
        Arc::make_mut(&mut facts.threads)
            .retain(|key, _| self.processes.contains_key(&key.process));
        Arc::make_mut(&mut facts.stalls).retain(|key, _| {
            key.process == ProcessId::NODE || self.processes.contains_key(&key.process)
        });
        Arc::make_mut(&mut facts.counts).retain(|key, _| self.processes.contains_key(&key.process));
    }

    /// Forgets the threads that are neither named in a kept part nor `drawn`, if there are too
    /// many. No record says that a thread has ended.
    fn forget_threads(&self, state: &mut State, drawn: &FxHashSet<ThreadKey>) {
        let quiet = state
            .facts
            .threads
            .keys()
            .filter(|thread| !self.needs_thread(thread, drawn));
        if quiet.count() > MAX_QUIET_THREADS {
            let facts = Arc::make_mut(&mut state.facts);
            Arc::make_mut(&mut facts.threads).retain(|thread, _| self.needs_thread(thread, drawn));
        }
    }

    fn needs_thread(&self, thread: &ThreadKey, drawn: &FxHashSet<ThreadKey>) -> bool {
        drawn.contains(thread)
            || self
                .finished
                .iter()
                .any(|part| part.threads.contains(thread))
    }
}
