//! Notes where the program's steps start in each block, while the block is unpacked anyway.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wire::{DeviceId, ProcessId};

use super::chunk::Chunk;
use crate::ids::NameId;
use crate::item::Work;
use crate::store::blocks::BlockEntry;

/// How the steps of a program's loop are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepSource {
    /// Each step is a range with this name.
    Range(NameId),
    /// Each step starts with this work, which runs once a step.
    Work {
        process: ProcessId,
        device: DeviceId,
        name: NameId,
    },
    /// Each step is a run of this graph.
    Graph { process: ProcessId, id: i64 },
}

impl StepSource {
    /// Whether a step may start with `work`. Of a graph's run, every node may.
    fn may_start_with(self, work: &Work) -> bool {
        match self {
            StepSource::Work {
                process,
                device,
                name,
            } => work.process == process && work.device == device && work.name == name,
            StepSource::Graph { process, id } => {
                work.process == process && work.value == id && work.is_kernel_or_graph()
            }
            StepSource::Range(_) => false,
        }
    }
}

/// The work with which a step starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StepStart {
    pub time: u64,
    /// The id of the launch call, which tells a graph's runs apart.
    pub correlation: u32,
}

/// What is looked for in blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StepSearch {
    /// The state's `epoch`, with which the names in `source` change.
    pub epoch: u64,
    pub source: StepSource,
}

/// The starts that have been found for the latest search.
#[derive(Default)]
pub(crate) struct StepStarts(Mutex<Found>);

#[derive(Default)]
struct Found {
    search: Option<StepSearch>,
    /// The start of the section that `search` was guessed from, or 0 if it is no guess.
    guessed_at: u64,
    by_block: FxHashMap<usize, Arc<[StepStart]>>,
}

impl Found {
    fn look_for(&mut self, search: StepSearch, guessed_at: u64) {
        if self.search != Some(search) {
            self.search = Some(search);
            self.by_block.clear();
        }
        self.guessed_at = guessed_at;
    }

    /// A section that begins inside a step takes other work for the step's first, so the guess of
    /// the earliest section stands.
    fn wants_guess(&self, epoch: u64, section_start: u64) -> bool {
        self.search.is_none_or(|search| search.epoch < epoch) || section_start < self.guessed_at
    }
}

impl StepStarts {
    /// Makes `search` the one whose starts are kept.
    pub fn look_for(&self, search: StepSearch) {
        self.0.lock().look_for(search, 0);
    }

    /// Whether a guess from the section that begins at this time would be taken.
    pub fn wants_guess(&self, epoch: u64, section_start: u64) -> bool {
        self.0.lock().wants_guess(epoch, section_start)
    }

    /// Like [`look_for`](Self::look_for), unless a better search is known.
    pub fn guess(&self, search: StepSearch, section_start: u64) {
        let mut found = self.0.lock();
        if found.wants_guess(search.epoch, section_start) {
            found.look_for(search, section_start);
        }
    }

    /// Notes the starts in a block that has just been unpacked.
    pub(super) fn note_block(&self, epoch: u64, entry: &BlockEntry, chunk: &Chunk) {
        let search = self.0.lock().search;
        if let Some(search) = search
            && search.epoch == epoch
            && self.cached(search, entry).is_none()
        {
            self.find(search, entry, chunk);
        }
    }

    /// The starts in a block, if they have been found before.
    pub fn cached(&self, search: StepSearch, entry: &BlockEntry) -> Option<Arc<[StepStart]>> {
        let found = self.0.lock();
        if found.search != Some(search) {
            return None;
        }
        found.by_block.get(&entry.number).cloned()
    }

    /// Finds the starts in a block, and keeps them if `search` is still the latest.
    pub fn find(&self, search: StepSearch, entry: &BlockEntry, chunk: &Chunk) -> Arc<[StepStart]> {
        let work = chunk
            .tracks
            .work
            .all()
            .filter(|work| search.source.may_start_with(work));
        let mut starts: Vec<StepStart> = work
            .map(|work| StepStart {
                time: work.span.start,
                correlation: work.correlation,
            })
            .collect();
        if let StepSource::Graph { .. } = search.source {
            starts.dedup_by_key(|start| start.correlation);
        }

        let starts: Arc<[StepStart]> = starts.into();
        let mut found = self.0.lock();
        if found.search == Some(search) {
            found.by_block.insert(entry.number, starts.clone());
        }
        starts
    }
}
