//! Holds a trace's newest state, and what readers have learnt by unpacking its blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wire::DeviceId;
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::record::Hole;

use super::blocks::{BlockEntry, Fault, WorkExtent};
use super::cache::{Changes, Validity};
use super::facts::Health;
use super::names::Dictionary;
use super::state::{State, UnknownTime};

/// The cause of a hole whose block is sound, but which this reader cannot take in. [`Health`] says
/// why.
pub const UNREAD: HoleCause = HoleCause(0);

/// What the feed and all views of a trace share.
///
/// No lock is taken while one below it in this list is held. The locks of the caches come last.
pub(crate) struct Store {
    state: Mutex<Arc<State>>,
    pub names: Arc<Mutex<Dictionary>>,
    pub changes: Mutex<Changes>,
    /// The blocks whose checksum matched but whose events are not used, by number.
    faults: Mutex<BTreeMap<usize, Fault>>,
}

impl Store {
    pub fn new(state: State, names: Dictionary) -> Self {
        Store {
            state: Mutex::new(Arc::new(state)),
            names: Arc::new(Mutex::new(names)),
            changes: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    /// The newest state. Later bytes do not change it.
    pub fn state(&self) -> Arc<State> {
        self.state.lock().clone()
    }

    /// Makes a new revision of the state, and notes from which time on it voids cached results.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut current = self.state.lock();
        let state = Arc::make_mut(&mut current);
        let result = change(state);
        state.revision += 1;
        state.derived = Arc::default();

        let mut changed_from = state.coverage.take_change();
        if std::mem::take(&mut state.renamed) {
            state.epoch += 1;
            changed_from = Some(0);
        }
        if let Some(from) = changed_from {
            self.changes.lock().note(state.revision, from);
        }
        result
    }

    /// A store with the same names and blocks, whose times are later by `by_ns`.
    pub fn moved(&self, by_ns: u64) -> Store {
        let state = self.state();
        Store {
            state: Mutex::new(Arc::new(state.moved(by_ns, state.blocks.emptied()))),
            names: self.names.clone(),
            changes: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    /// Takes in what has changed in the store that this one was [`moved`](Self::moved) from.
    pub fn catch_up_with(&self, original: &Store) {
        let mut current = self.state.lock();
        let newest = original.state();
        if newest.revision == current.revision {
            return;
        }
        let by_ns = current.moved_ns;
        let changed_from = original.changes.lock().earliest_after(current.revision);
        *current = Arc::new(newest.moved(by_ns, current.blocks.clone()));
        if let Some(from) = changed_from {
            // A change from time 0 is one of everything, also of the time before the trace.
            let from = if from == 0 { 0 } else { from + by_ns };
            self.changes.lock().note(newest.revision, from);
        }
    }

    /// Whether a cached result is still true.
    pub fn is_valid(&self, validity: &Validity) -> bool {
        self.changes.lock().allow(validity)
    }

    /// For each device, the latest start of its work in the blocks unpacked so far.
    pub fn last_starts(&self) -> BTreeMap<DeviceId, u64> {
        self.changes.lock().last_starts.clone()
    }

    /// Notes the work of a block that has been unpacked for the first time.
    pub fn note_extents(&self, extents: &[WorkExtent]) {
        let mut changes = self.changes.lock();
        for extent in extents {
            let last_start = changes.last_starts.entry(extent.first.device).or_default();
            *last_start = extent.last_start.max(*last_start);
        }
    }

    /// Stops using a block's events, for good.
    pub fn leave_out(&self, entry: &BlockEntry, fault: Fault) {
        self.faults.lock().entry(entry.number).or_insert(fault);
    }

    /// Whether any block's events are not used.
    pub fn has_left_out_blocks(&self) -> bool {
        !self.faults.lock().is_empty()
    }

    pub fn is_left_out(&self, entry: &BlockEntry) -> bool {
        self.faults.lock().contains_key(&entry.number)
    }

    /// Takes over the faults that `older` knows of the blocks from `first_block` on.
    pub fn inherit_faults(&mut self, older: &Store, first_block: usize) {
        self.faults
            .get_mut()
            .extend(older.faults.lock().range(first_block..));
    }

    /// What was wrong with the bytes of `state`, and with the blocks unpacked so far.
    pub fn health(&self, state: &State) -> Health {
        let mut health = state.health;
        for fault in self.faults.lock().values() {
            match fault {
                Fault::Damaged => health.damaged_frames += 1,
                Fault::NewerCodec => health.newer_blocks += 1,
                Fault::Crowded => health.crowded_blocks += 1,
            }
        }
        health
    }

    /// Every span of `state` that lacks events, in order.
    pub fn holes(&self, state: &State) -> Vec<Hole> {
        let mut holes = state.coverage.holes().to_vec();
        for (process, start_ns) in state.coverage.unfinished() {
            if start_ns < state.end_ns {
                // A snapshot ends while its processes work, and keeps whole what was under way. The
                // records up to its end did arrive.
                let is_complete = state.facts.closed && start_ns >= state.closed_ns;
                let cause = if is_complete {
                    HoleCause::NOT_RECORDED
                } else {
                    HoleCause::TAIL
                };
                holes.push(Hole {
                    process,
                    start_ns,
                    end_ns: state.end_ns,
                    cause,
                    events: 0,
                });
            }
        }
        for FaultyBlock { entry, fault } in self.faulty_blocks(state) {
            let cause = if fault == Fault::Damaged {
                HoleCause::DAMAGE
            } else {
                UNREAD
            };
            holes.push(Hole {
                process: entry.summary.process,
                start_ns: entry.span().start,
                end_ns: entry.span().end,
                cause,
                events: entry.summary.events.into(),
            });
        }
        holes.sort_by_key(|hole| hole.start_ns);
        holes
    }

    /// The union of the time in which GPU work may be missing from `state`.
    pub fn unknown(&self, state: &State) -> Arc<[Span]> {
        let mut cached = state.derived.unknown.lock();
        let fault_count = self.faults.lock().len();
        if let Some(unknown) = cached
            .as_ref()
            .filter(|unknown| unknown.fault_count == fault_count)
        {
            return unknown.spans.clone();
        }

        let unread = self
            .faulty_blocks(state)
            .into_iter()
            .filter_map(|faulty| faulty.entry.gpu_span());
        let spans: Arc<[Span]> =
            Span::union(state.coverage.unknown().into_iter().chain(unread)).into();
        *cached = Some(UnknownTime {
            fault_count,
            spans: spans.clone(),
        });
        spans
    }

    fn faulty_blocks<'a>(&self, state: &'a State) -> Vec<FaultyBlock<'a>> {
        let faults = self.faults.lock();
        if faults.is_empty() {
            return Vec::new();
        }
        state
            .blocks
            .all()
            .filter_map(|entry| {
                Some(FaultyBlock {
                    entry,
                    fault: *faults.get(&entry.number)?,
                })
            })
            .collect()
    }
}

/// A block whose events are not used, with the reason.
struct FaultyBlock<'a> {
    entry: &'a BlockEntry,
    fault: Fault,
}
