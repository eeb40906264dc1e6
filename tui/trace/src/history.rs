//! Bounds what a stream without end costs, by forgetting its oldest part and all that only that part needed.
//!
//! Names, and everything worked out from events, start again from nothing. Definitions, processes and threads come
//! only once or now and then, so those that the kept or later blocks can need are carried over.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use wire::measure::Span;
use wire::{DefinitionId, ProcessId};
use wire::{Record, limits};

use crate::names::Dictionary;
use crate::state::State;
use crate::{Lane, Shared, ThreadKey, Trace, View, lock};

const PARTS: usize = 4;

/// The index takes memory for each block, however small.
const MAX_BLOCKS: usize = 100_000;

/// The definitions that are kept of forgotten parts. A writer stops using a definition once it has made
/// [`limits::DEFINITIONS`] later ones, and as many earlier ones can arrive after it, since each waits for its
/// first use.
const MAX_OLD_DEFINITIONS: usize = 2 * limits::DEFINITIONS;
const MAX_OLD_DEFINITION_BYTES: usize = 2 * limits::DEFINITION_BYTES;

/// Up to this many threads keep their names although nothing that is kept mentions them, since they may work again.
const MAX_QUIET_THREADS: usize = 1024;

/// A name or a shape that was new when it arrived.
#[derive(Clone, Copy)]
struct Definition {
    id: DefinitionId,
    text_bytes: usize,
}

/// A stretch of the stream. Its blocks are in one temporary file, which goes when no view needs them any more.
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
    /// The highest id of a forgotten process. Ids rise, so a lower one that is not in `processes` is forgotten too.
    last_forgotten_process: Option<ProcessId>,
}

impl History {
    /// A history of about `bytes` of the stream.
    pub fn new(bytes: u64) -> Self {
        History { part_bytes: bytes / PARTS as u64, ..Self::default() }
    }

    /// Call it for each name or shape that is new.
    pub fn note_definition(&mut self, id: DefinitionId, text_bytes: usize) {
        self.current.definitions.push(Definition { id, text_bytes });
    }

    /// Call it for each block.
    pub fn note_block(&mut self, process: ProcessId) {
        self.processes.entry(process).or_default();
    }

    /// Call it for each other record. Returns `false` if the record must be left out, because it is about a forgotten
    /// process: a writer goes on repeating those for a while.
    pub fn admit(&mut self, record: &Record) -> bool {
        let process = match record {
            Record::Checkpoint(checkpoint) => {
                self.note_block(checkpoint.process);
                return true;
            }
            Record::Process(process) => process.id,
            Record::Thread(thread) => thread.process,
            Record::Counts(counts) => counts.process,
            Record::ProcessEnd(end) => end.process,
            _ => return true,
        };
        if Some(process) <= self.last_forgotten_process && !self.processes.contains_key(&process) {
            return false;
        }
        let end_ns = self.processes.entry(process).or_default();
        match record {
            Record::ProcessEnd(end) => *end_ns = Some(end.time_ns),
            Record::Thread(thread) => _ = self.current.threads.insert(ThreadKey { process, thread: thread.id }),
            _ => {}
        }
        true
    }

    /// Whether the current part, which has this many `bytes`, should end.
    pub fn is_part_full(&self, bytes: u64, trace: &Trace) -> bool {
        let first_block = self.finished.back().map_or(0, |part| part.end_block);
        bytes >= self.part_bytes || trace.view().state.blocks.next_number() - first_block >= MAX_BLOCKS / PARTS
    }

    /// Ends the current part, and has the trace forget the oldest if there are too many.
    pub fn end_part(&mut self, trace: &Trace) {
        let view = trace.view();
        let part = std::mem::take(&mut self.current);
        self.finished.push_back(Part { end_block: view.state.blocks.next_number(), end_ns: view.state.end_ns, ..part });
        if self.finished.len() >= PARTS
            && let Some(oldest) = self.finished.pop_front()
        {
            *lock(&trace.current) = Arc::new(self.forget(oldest, &view));
            // Views that are still held can unpack again what they need.
            lock(&view.shared.chunks).clear();
            lock(&view.shared.slices).clear();
        }
    }

    /// What `view` is without its `oldest` part.
    fn forget(&mut self, oldest: Part, view: &View) -> Shared {
        let mut state = State::clone(&view.state);
        state.revision += 1;
        state.derived = Arc::default();
        state.has_forgotten = true;
        state.blocks.forget_before(oldest.end_block);
        state.coverage.forget_before(oldest.end_ns);
        // Nothing has been worked out yet that this change could void.
        state.coverage.take_change();
        state.reduced.forget_before(oldest.end_ns);
        self.forget_processes(&mut state, oldest.end_ns);
        self.forget_threads(&mut state, view);

        self.keep_old_definitions(oldest.definitions);
        let definitions = self.old_definitions.iter().chain(self.finished.iter().flat_map(|part| &part.definitions));
        let definitions = lock(&view.shared.names).definitions.subset(definitions.map(|definition| definition.id));
        let shared = Shared::new(view.shared.grain, state, Dictionary::new(definitions));
        lock(&shared.faults).extend(lock(&view.shared.faults).range(oldest.end_block..));
        shared
    }

    fn keep_old_definitions(&mut self, definitions: Vec<Definition>) {
        self.old_definitions.extend(definitions);
        let mut bytes = 0;
        let newest = self.old_definitions.iter().rev().take(MAX_OLD_DEFINITIONS).take_while(|definition| {
            bytes += definition.text_bytes;
            bytes <= MAX_OLD_DEFINITION_BYTES
        });
        let forgotten = self.old_definitions.len() - newest.count();
        self.old_definitions.drain(..forgotten);
    }

    /// Forgets the processes that ended before `time_ns` and have no block left, with their threads and counts.
    fn forget_processes(&mut self, state: &mut State, time_ns: u64) {
        let with_blocks: FxHashSet<ProcessId> =
            state.blocks.within(Span::ALL).map(|entry| entry.summary.process).collect();
        self.processes.retain(|&process, end_ns| {
            let is_over = end_ns.is_some_and(|end_ns| end_ns < time_ns) && !with_blocks.contains(&process);
            if is_over {
                state.coverage.forget_process(process);
                self.last_forgotten_process = self.last_forgotten_process.max(Some(process));
            }
            !is_over
        });
        let facts = Arc::make_mut(&mut state.facts);
        Arc::make_mut(&mut facts.processes).retain(|process, _| self.processes.contains_key(process));
        Arc::make_mut(&mut facts.threads).retain(|key, _| self.processes.contains_key(&key.process));
        Arc::make_mut(&mut facts.counts).retain(|key, _| self.processes.contains_key(&key.process));
    }

    /// Nothing says that a thread has ended. So if too many are neither named in a kept part nor drawn, those go.
    fn forget_threads(&self, state: &mut State, view: &View) {
        let drawn: FxHashSet<ThreadKey> = view.lanes().into_iter().filter_map(Lane::thread).collect();
        let is_needed = |thread: &ThreadKey| {
            drawn.contains(thread) || self.finished.iter().any(|part| part.threads.contains(thread))
        };
        if state.facts.threads.keys().filter(|thread| !is_needed(thread)).count() > MAX_QUIET_THREADS {
            Arc::make_mut(&mut Arc::make_mut(&mut state.facts).threads).retain(|thread, _| is_needed(thread));
        }
    }
}
