//! A trace at one moment of its loading.

use std::collections::BTreeMap;
use std::sync::Arc;

use wire::DeviceId;
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::record::{Hole, Shape};

use crate::blocks::{Digest, Entry};
use crate::cache::Basis;
use crate::chunk::{Chunk, Fault};
use crate::plan::Plan;
use crate::slice::Slice;
use crate::state::State;
use crate::{Facts, Health, Names, Shared, lock};

/// The cause of a hole whose block is sound, but which this reader cannot take in. [`Health`] says why.
pub const UNREAD: HoleCause = HoleCause(0);

/// The producers that write 0 for a correlation id that their input lacks.
const IMPORTERS: [&str; 2] = ["Nsight Systems", "PyTorch profiler"];

/// How far the unpacking of a trace's blocks has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCounts {
    pub unpacked: usize,
    pub total: usize,
}

/// Answers questions. It is cheap to copy, and all views of a trace share what any of them has worked out.
#[derive(Clone)]
pub struct View {
    pub(crate) shared: Arc<Shared>,
    pub(crate) state: Arc<State>,
}

impl View {
    pub(crate) fn new(shared: Arc<Shared>, state: Arc<State>) -> Self {
        View { shared, state }
    }

    /// Rises whenever the trace takes in bytes.
    pub fn revision(&self) -> u64 {
        self.state.revision
    }

    /// Whether a frame has arrived.
    pub fn has_begun(&self) -> bool {
        self.state.recording.is_some()
    }

    /// Whether all bytes have arrived.
    pub fn is_finished(&self) -> bool {
        self.state.finished
    }

    pub fn facts(&self) -> &Facts {
        &self.state.facts
    }

    /// The end of what the traced program printed, if the sampler was asked to send it.
    pub fn output(&self) -> &str {
        &self.state.output
    }

    pub fn health(&self) -> Health {
        let mut health = self.state.health;
        for fault in lock(&self.shared.faults).values() {
            *match fault {
                Fault::Damaged => &mut health.damaged_frames,
                Fault::NewerCodec => &mut health.newer_blocks,
                Fault::Crowded => &mut health.crowded_blocks,
            } += 1;
        }
        health
    }

    /// Frames whose numbers were passed over, damaged ones included.
    pub fn missing_frames(&self) -> u64 {
        self.state.coverage.missing_frames()
    }

    /// From where the stream begins to the latest time that it mentions.
    pub fn span(&self) -> Span {
        let begin = self.state.coverage.begin_ns();
        Span::new(begin, self.state.end_ns.min(self.facts().cut.to_ns.unwrap_or(u64::MAX)).max(begin))
    }

    /// From the start of the first GPU work to the end of the last.
    pub fn gpu_span(&self) -> Option<Span> {
        let spans = self.state.blocks.within(Span::ALL).filter_map(Entry::gpu_span);
        spans.reduce(Span::hull).map(|span| Span::new(span.start, span.end - 1))
    }

    pub fn names(&self) -> Arc<Names> {
        lock(&self.shared.names).table()
    }

    /// The launch shape that a kernel's `op` stands for. Equal shapes of one kernel have the same `op`.
    pub fn shape(&self, op: u32) -> Option<Shape> {
        lock(&self.shared.names).definitions.shape(op)
    }

    /// How many of the stream's names and launch shapes are kept.
    pub fn definition_count(&self) -> usize {
        lock(&self.shared.names).definitions.len()
    }

    /// Whether the numbers of names and shapes mean the same in both views. They start again whenever the trace
    /// forgets its oldest part.
    pub fn shares_names_with(&self, other: &View) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// Every span that lacks events, in order. While the trace is unfinished, a `TAIL` at its end is only pending.
    pub fn holes(&self) -> Vec<Hole> {
        let (coverage, end_ns) = (&self.state.coverage, self.state.end_ns);
        let tail = |(process, start_ns)| Hole { process, start_ns, end_ns, cause: HoleCause::TAIL, events: 0 };
        let mut holes = coverage.holes().to_vec();
        holes.extend(coverage.unfinished().filter(|&(_, from)| from < end_ns).map(tail));
        for (entry, fault) in self.faulty_blocks() {
            let (Span { start, end }, events) = (entry.span(), entry.summary.events.into());
            let cause = if fault == Fault::Damaged { HoleCause::DAMAGE } else { UNREAD };
            holes.push(Hole { process: entry.summary.process, start_ns: start, end_ns: end, cause, events });
        }
        holes.sort_by_key(|hole| hole.start_ns);
        holes
    }

    fn faulty_blocks(&self) -> Vec<(&Entry, Fault)> {
        let faults = lock(&self.shared.faults);
        let blocks = self.state.blocks.matching(|_| !faults.is_empty());
        blocks.filter_map(|entry| Some((entry, *faults.get(&entry.number)?))).collect()
    }

    /// The union of the time in which GPU work may be missing. It grows as blocks turn out to be unreadable.
    pub fn unknown(&self) -> Arc<[Span]> {
        let (mut kept, faults) = (lock(&self.state.derived.unknown), lock(&self.shared.faults).len());
        kept.take_if(|(known_faults, _)| *known_faults != faults);
        let (_, unknown) = kept.get_or_insert_with(|| {
            let unread = self.faulty_blocks().into_iter().filter_map(|(entry, _)| entry.gpu_span());
            (faults, Span::union(self.state.coverage.unknown().into_iter().chain(unread)).into())
        });
        unknown.clone()
    }

    /// Whether the start of a live stream has been dropped to make room.
    pub fn has_forgotten(&self) -> bool {
        self.state.has_forgotten
    }

    /// How many blocks have been unpacked so far, and how many there are.
    pub fn blocks_read(&self) -> BlockCounts {
        let blocks = &self.state.blocks;
        BlockCounts {
            unpacked: blocks.within(Span::ALL).filter(|entry| entry.digest.get().is_some()).count(),
            total: blocks.len(),
        }
    }

    /// How many blocks a question about `window` has to unpack, at least.
    pub fn blocks_in(&self, window: Span) -> usize {
        self.state.blocks.within(window).count()
    }

    pub(crate) fn plan(&self) -> &Plan {
        self.state.derived.plan.get_or_init(|| Plan::new(&self.state.blocks, self.state.end_ns, self.shared.grain))
    }

    pub(crate) fn holds(&self, basis: &Basis) -> bool {
        lock(&self.shared.changes).hold(basis)
    }

    pub(crate) fn last_starts(&self) -> BTreeMap<DeviceId, u64> {
        lock(&self.shared.changes).last_starts.clone()
    }

    pub(crate) fn chunk(&self, entry: &Entry) -> Arc<Chunk> {
        let key = (self.state.epoch, entry.number);
        if lock(&self.shared.faults).contains_key(&entry.number) {
            return Arc::default();
        }
        if let Some(chunk) = lock(&self.shared.chunks).get(key) {
            return chunk;
        }
        let is_import = IMPORTERS.iter().any(|name| self.facts().header.producer.starts_with(name));
        let loaded = Chunk::load(entry, &self.shared.names, &self.state.secrets, is_import);
        let chunk = Arc::new(loaded.inspect_err(|&fault| self.leave_out(entry, fault)).unwrap_or_default());
        entry.digest.get_or_init(|| {
            let digest = chunk.digest();
            let last_starts = &mut lock(&self.shared.changes).last_starts;
            for &(first, start) in &digest.devices {
                last_starts.entry(first.device).and_modify(|last| *last = start.max(*last)).or_insert(start);
            }
            digest
        });
        self.note_step_starts(entry, &chunk);
        lock(&self.shared.chunks).insert(key, chunk.clone(), chunk.bytes());
        chunk
    }

    pub(crate) fn leave_out(&self, entry: &Entry, fault: Fault) {
        lock(&self.shared.faults).entry(entry.number).or_insert(fault);
    }

    pub(crate) fn digest<'a>(&self, entry: &'a Entry) -> &'a Digest {
        if entry.digest.get().is_none() {
            self.chunk(entry);
        }
        entry.digest.get_or_init(Digest::default)
    }

    pub(crate) fn cached_slice(&self, span: Span) -> Option<Arc<Slice>> {
        let slice = lock(&self.shared.slices).get(span);
        slice.filter(|slice| self.holds(&slice.basis))
    }

    /// For spans that will be asked for again.
    pub(crate) fn slice(&self, span: Span) -> Arc<Slice> {
        self.cached_slice(span).unwrap_or_else(|| {
            let slice = Arc::new(Slice::load(self, span));
            lock(&self.shared.slices).insert(span, slice.clone(), slice.bytes());
            slice
        })
    }
}
