//! The questions that a trace answers. Each is passed to the part of the crate that knows how.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use wire::measure::Span;
use wire::record::{Hole, Outline, Shape, Subject};
use wire::{DefinitionId, DeviceId, Event, Kind, ProcessId};

use crate::estimate::{self, Estimates};
use crate::find::cut::{self, Context};
use crate::find::samples::{self, CpuWait};
use crate::find::select::{self, Direction, Finder, Selectable};
use crate::find::work::{self, SamplesByThread, WorkEvent};
use crate::ids::{NameId, StackId, ThreadKey};
use crate::item::Item;
use crate::job::Job;
use crate::lane::{Lane, StandIns};
use crate::picture::cells::{Picture, PictureRequest};
use crate::picture::tile::{TileCache, Tiles};
use crate::reader::{BlockCache, Reader};
use crate::replay::excerpt::Excerpt;
use crate::replay::{plan, read};
use crate::saved::{self, Contents};
use crate::slice::{self, Slice, SliceCache, Slices};
use crate::steps::cache::StepCache;
use crate::steps::step::{StepList, Steps};
use crate::steps::{self, StepFinder};
use crate::store::Store;
use crate::store::facts::{Facts, Health, Window};
use crate::store::memory::{MemoryHistory, MemoryKey};
use crate::store::names::{Names, Stack};
use crate::store::state::State;
use crate::store::turns::Turns;
use crate::sums::level::Level;
use crate::totals::sections::{GAPS_KEPT, SectionCache, Sections};
use crate::totals::visit::{self, Visitor};
use crate::totals::window::Totals;
use crate::tracks::sensors::Series;
use crate::{picture, totals};

/// A trace's store, and all that has been computed from it.
pub(crate) struct Shared {
    pub store: Store,
    pub blocks: BlockCache,
    pub slices: SliceCache,
    pub tiles: Mutex<TileCache>,
    pub sections: SectionCache,
    pub steps: StepCache,
    /// Whether the results have come from a saved index.
    pub is_restored: bool,
}

impl Shared {
    /// A store of which nothing has been computed yet.
    pub fn new(store: Store) -> Self {
        Shared::with_caches(store, BlockCache::new(), SliceCache::new())
    }

    /// Like [`new`](Self::new), with caches that may be shared with other stores.
    pub fn with_caches(store: Store, blocks: BlockCache, slices: SliceCache) -> Self {
        Shared {
            store,
            blocks,
            slices,
            tiles: Mutex::default(),
            sections: SectionCache::default(),
            steps: StepCache::default(),
            is_restored: false,
        }
    }
}

/// How far the unpacking of a trace's blocks has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCounts {
    pub unpacked: usize,
    pub total: usize,
}

/// A trace at one moment of its loading. A view is cheap to copy, and all views of a trace share
/// what any of them has computed.
#[derive(Clone)]
pub struct View {
    shared: Arc<Shared>,
    state: Arc<State>,
}

impl View {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let state = shared.store.state();
        View { shared, state }
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            store: &self.shared.store,
            state: &self.state,
            cache: &self.shared.blocks,
        }
    }

    fn tiles(&self) -> Tiles<'_> {
        let slices = Slices {
            reader: self.reader(),
            cache: &self.shared.slices,
        };
        Tiles {
            slices,
            cache: &self.shared.tiles,
        }
    }

    fn sections(&self) -> Sections<'_> {
        Sections {
            tiles: self.tiles(),
            cache: &self.shared.sections,
            steps: &self.shared.steps,
        }
    }

    fn step_finder(&self) -> StepFinder<'_> {
        StepFinder {
            reader: self.reader(),
            cache: &self.shared.steps,
        }
    }

    fn finder(&self) -> Finder<'_> {
        Finder {
            tiles: self.tiles(),
        }
    }
}

/// The stream, and what is missing from it.
impl View {
    /// A number that rises whenever the trace takes in bytes.
    pub fn revision(&self) -> u64 {
        self.state.revision
    }

    /// The id of the recording, once a frame has arrived.
    pub fn recording(&self) -> Option<u32> {
        self.state.recording
    }

    /// Whether a frame has arrived.
    pub fn has_begun(&self) -> bool {
        self.state.recording.is_some()
    }

    /// Whether all bytes have arrived.
    pub fn is_finished(&self) -> bool {
        self.state.finished
    }

    /// Whether the start of a live stream has been dropped to make room.
    pub fn has_forgotten(&self) -> bool {
        self.state.has_forgotten
    }

    /// What the trace's records say.
    pub fn facts(&self) -> &Facts {
        &self.state.facts
    }

    /// The end of what the traced program printed, if the sampler was asked to send it.
    pub fn output(&self) -> &str {
        &self.state.output
    }

    /// What was wrong with the bytes, as far as they have been read.
    pub fn health(&self) -> Health {
        self.shared.store.health(&self.state)
    }

    /// How many frames' numbers were skipped, damaged frames included.
    pub fn missing_frames(&self) -> u64 {
        self.state.coverage.missing_frames()
    }

    /// The time from where the stream begins to the latest that it mentions.
    pub fn span(&self) -> Span {
        self.state.span()
    }

    /// The time from the start of the first GPU work to the end of the last.
    pub fn gpu_span(&self) -> Option<Span> {
        self.state.gpu_span()
    }

    /// `window`, narrowed to the one that this trace was cut to.
    pub fn within_cut(&self, window: Window) -> Window {
        self.facts().within_cut(window)
    }

    /// Every span that lacks events, in order. While the trace is unfinished, a `TAIL` at its end
    /// is only pending.
    pub fn holes(&self) -> Vec<Hole> {
        self.shared.store.holes(&self.state)
    }

    /// The union of the time in which GPU work may be missing. It grows as blocks turn out to be
    /// unreadable.
    pub fn unknown(&self) -> Arc<[Span]> {
        self.shared.store.unknown(&self.state)
    }

    /// The pauses between the turns in which the trace was recorded, if it was.
    pub fn turns(&self) -> &Turns {
        self.state.turns()
    }

    /// Whether some of the GPU work in `span` came only as totals.
    pub fn is_reduced(&self, span: Span) -> bool {
        self.state.is_reduced(span)
    }

    /// The node's whole tables of totals that end in `span` or at its end, each series in order.
    pub fn tables_in(&self, span: Span) -> impl Iterator<Item = &wire::record::Totals> {
        self.state.reduced.tables.ending_in(span)
    }

    /// The outlines that overlap `span`, each device's in order.
    pub fn outlines_in(&self, span: Span) -> impl Iterator<Item = &Outline> {
        self.state
            .reduced
            .outlines
            .values()
            .flat_map(move |outlines| outlines.within(span))
    }

    /// How many blocks have been unpacked so far, and how many there are.
    pub fn blocks_read(&self) -> BlockCounts {
        let blocks = &self.state.blocks;
        BlockCounts {
            unpacked: blocks
                .all()
                .filter(|entry| entry.digest.get().is_some())
                .count(),
            total: blocks.len(),
        }
    }

    /// About how many events lie in `window`. This unpacks nothing.
    pub fn estimate_events(&self, window: Span) -> u64 {
        work::estimate_events(&self.state, window)
    }

    /// About how much GPU work each process has in `window`. This unpacks nothing.
    pub fn work_by_process(&self, window: Span) -> BTreeMap<ProcessId, u64> {
        work::by_process(&self.state, window)
    }

    /// How many blocks a question about `window` has to unpack, at least.
    pub fn blocks_in(&self, window: Span) -> usize {
        self.state.blocks.within(window).count()
    }
}

/// Names, launch shapes and stacks.
impl View {
    /// The names and stacks that have been read so far.
    pub fn names(&self) -> Arc<Names> {
        self.shared.store.names.lock().table()
    }

    /// The name that a subject, or an event of a later release, gives by its id in the stream.
    pub fn defined_name(&self, id: DefinitionId) -> NameId {
        self.shared.store.names.lock().subject(Subject {
            kind: Kind::Kernel,
            op: id.0,
        })
    }

    /// The launch shape that a kernel's `op` stands for. Equal shapes of one kernel have the same
    /// `op`.
    pub fn shape(&self, op: u32) -> Option<Shape> {
        self.shared.store.names.lock().definitions.shape(op)
    }

    /// Whether the stream has defined any stack. This unpacks nothing.
    pub fn has_stacks(&self) -> bool {
        self.shared.store.names.lock().definitions.has_stacks()
    }

    /// Whether the stream has more distinct stacks than are kept, so that some events lack theirs.
    pub fn has_left_out_stacks(&self) -> bool {
        self.shared
            .store
            .names
            .lock()
            .definitions
            .has_left_out_stacks()
    }

    /// How many of the stream's names, launch shapes and stacks are kept.
    pub fn definition_count(&self) -> usize {
        self.shared.store.names.lock().definitions.len()
    }

    /// Whether the numbers of names, shapes and stacks mean the same in both views. They start again
    /// whenever the trace forgets its oldest part, or is restored.
    pub fn shares_names_with(&self, other: &View) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

/// The saved index.
impl View {
    /// What the trace holds, if it is finished and was read whole from files. Only such a trace has
    /// an index that can be saved.
    pub fn contents(&self) -> Option<Contents> {
        Some(Contents::of(&self.state, self.state.fingerprint?))
    }

    /// Writes the sums and tiles that have been worked out so far, for
    /// [`Feed::restore_index`](crate::Feed::restore_index) in the same `build`. This fails if a
    /// block could not be read.
    pub fn save_index(&self, build: u64, out: impl Write) -> io::Result<()> {
        saved::save(&self.shared, self.tiles(), build, out)
    }

    /// Whether the trace has the results of a saved index.
    pub fn is_restored(&self) -> bool {
        self.shared.is_restored
    }
}

/// GPU memory.
impl View {
    /// Who has held memory, for each process and GPU. This unpacks nothing.
    pub fn memory(&self) -> impl Iterator<Item = (MemoryKey, &MemoryHistory)> {
        let histories = self.state.memory.histories.iter();
        histories.map(|(&key, history)| (key, &**history))
    }

    /// How many tables of memory have found no room.
    pub fn left_out_memory_tables(&self) -> u64 {
        self.state.memory.left_out
    }

    /// The stack that a table of memory gives by its id in the stream, once it is defined.
    pub fn defined_stack(&self, id: DefinitionId) -> Option<Arc<Stack>> {
        if id == DefinitionId::NONE {
            return None;
        }
        self.shared.store.names.lock().defined_stack(id)
    }
}

/// Pictures.
impl View {
    /// The lanes that have been seen so far. A picture, or totals with a painting job, find those
    /// of their window.
    pub fn lanes(&self) -> BTreeSet<Lane> {
        let mut lanes = self.shared.tiles.lock().lanes.clone();
        lanes.extend(
            self.state
                .reduced
                .outlines
                .keys()
                .map(|&device| Lane::Device(device)),
        );
        lanes
    }

    /// The series that have been seen so far, in the same way as [`lanes`](Self::lanes).
    pub fn series(&self) -> BTreeSet<Series> {
        self.shared.tiles.lock().series.clone()
    }

    /// What each cell of a timeline holds.
    pub fn picture(&self, request: &PictureRequest<'_>) -> Picture {
        self.picture_with_stand_ins(request, &StandIns::default())
    }

    /// Like [`picture`](Self::picture), where a lane also shows the threads that it stands in for.
    pub fn picture_with_stand_ins(
        &self,
        request: &PictureRequest<'_>,
        stand_ins: &StandIns,
    ) -> Picture {
        picture::draw(self.tiles(), request, stand_ins)
    }

    /// For each thread of the [`lanes`](Self::lanes), a span that holds all that has been seen of it.
    /// Its ends are those of the index's finest bins.
    pub fn thread_spans(&self) -> BTreeMap<ThreadKey, Span> {
        self.shared.tiles.lock().thread_spans.clone()
    }
}

/// Totals, steps and estimates.
impl View {
    /// All that happened in a window.
    pub fn totals(&self, window: Window) -> Totals {
        self.totals_with_gaps(window, GAPS_KEPT)
    }

    /// Like [`totals`](Self::totals), with at least the `gaps` longest gaps of all devices
    /// together.
    pub fn totals_with_gaps(&self, window: Window, gaps: usize) -> Totals {
        totals::sum(
            self.sections(),
            window,
            gaps.max(GAPS_KEPT),
            &Job::default(),
        )
        .unwrap_or_default()
    }

    /// Like [`totals`](Self::totals), but `None` if the job was cancelled. What the job had
    /// finished is kept for the next.
    pub fn try_totals(&self, window: Window, job: &Job) -> Option<Totals> {
        totals::sum(self.sections(), window, GAPS_KEPT, job)
    }

    /// Call it before the totals of a window whose [`steps`](Self::steps) will be wanted. A long
    /// window is then unpacked once for both.
    pub fn expect_steps(&self, window: Window, job: &Job) {
        let span = self.within_cut(window).span().clip(self.span());
        let Some(sample) = steps::cache::sample(self.reader(), span) else {
            return;
        };
        let middle = sample.len() / 2;
        let part = sample[middle - 1].hull(sample[middle + 1]);
        if let Some(totals) = self.try_totals(part.into(), job) {
            self.step_finder()
                .expect(sample, totals.loop_evidence(), job);
        }
    }

    /// The steps in the window that `totals` are about.
    pub fn steps(&self, totals: &Totals, job: &Job) -> Option<Steps> {
        self.step_finder().find(totals.loop_evidence(), job)
    }

    /// Those of `steps` that start in the narrower window of `totals`.
    pub fn steps_within(&self, steps: &Steps, totals: &Totals) -> Option<Steps> {
        steps::within(steps, totals.loop_evidence())
    }

    /// Lists those of the `steps` of `totals` that start in `span`. Where they are ranges, this
    /// unpacks all of `span`.
    pub fn list_steps(
        &self,
        steps: &Steps,
        span: Span,
        totals: &Totals,
        job: &Job,
    ) -> Option<StepList> {
        self.step_finder()
            .list(steps, span, totals.loop_evidence(), job)
    }

    /// Fits the kernels' counters to the samples in `span`. The cost is bounded: of a long span,
    /// only stretches that are spread over it are used.
    pub fn estimates(&self, span: Span, job: &Job) -> Estimates {
        estimate::fit(self.reader(), span, job)
    }
}

/// Dependencies.
impl View {
    /// What the calls and the work of a process waited for in `span`. The result is `None` if that
    /// holds over a million events.
    pub fn excerpt(&self, process: ProcessId, span: Span) -> Option<Excerpt> {
        read::excerpt(self.reader(), process, span)
    }

    /// The excerpts that stand for the known time in `window`. The cost is bounded: of a large
    /// window, they hold a sample and the longest of `pauses`, which must come first.
    pub fn excerpts(
        &self,
        process: ProcessId,
        window: Span,
        pauses: &[Span],
        job: &Job,
    ) -> Option<Vec<Excerpt>> {
        plan::excerpts(self.reader(), process, window, pauses, job)
    }
}

/// Single events.
impl View {
    /// Gives every event that starts in `window`, other than sensors' samples, until `each` fails. The
    /// events come in batches, in order of start.
    pub fn for_each_event<E>(
        &self,
        window: Span,
        mut each: impl FnMut(&[Item]) -> Result<(), E>,
    ) -> Result<(), E> {
        let window = window.clip(self.within_cut(Window::ALL).span());
        for tile in self.state.plan().tiles_in(window) {
            let slice = Slice::load(self.reader(), tile.clip(window));
            each(&slice.items(&self.shared.store.names, |item| {
                slice.span.contains(item.event.start)
            }))?;
        }
        Ok(())
    }

    /// Gives every event and every gap of a window to visitors that work side by side. `totals` must
    /// be that window's. The result is `None` if the job was cancelled.
    pub fn visit<V: Visitor>(
        &self,
        window: Window,
        totals: &Totals,
        job: &Job,
        new_visitor: impl Fn() -> V + Sync,
    ) -> Option<()> {
        let devices = totals.devices.keys().copied();
        visit::visit(self.reader(), window, devices, job, new_visitor)
    }

    /// Gives all GPU work that has a moment in `window`, each device's in order, and returns the
    /// window's host samples. This is faster than [`for_each_event`](Self::for_each_event).
    pub fn for_each_work(&self, window: Span, each: impl FnMut(&WorkEvent)) -> SamplesByThread {
        work::for_each(self.reader(), window, each)
    }

    /// The events that began before `time` and have not ended by then, in order.
    pub fn running_at(&self, time: u64) -> Vec<Item> {
        cut::running_at(self.reader(), time)
    }

    /// The events that start outside `window` but are needed to explain it: what is running as it
    /// opens, the work that ends its last gap, and the calls and ranges that launched its work.
    pub fn context(&self, window: Span) -> Context {
        cut::context(self.finder(), window)
    }

    /// The longest thing that `lane` shows in `window`, looking at no more than a few tiles around
    /// the window's middle.
    pub fn longest_in(&self, lane: Lane, window: Span) -> Option<Selectable> {
        self.finder().longest_in(lane, window)
    }

    /// The event with exactly this span. GPU work comes before other events.
    pub fn event_at(&self, span: Span) -> Option<Selectable> {
        self.finder().event_at(span, |_| true)
    }

    /// Finds an event of another view of this trace, whose names may have other numbers.
    pub fn event_like(&self, item: &Item) -> Option<Selectable> {
        self.finder().event_like(item)
    }

    /// The first work on a device that starts at `time` or later.
    pub fn work_after(&self, device: DeviceId, time: u64) -> Option<Selectable> {
        self.reader()
            .work_from(device, time)
            .as_ref()
            .map(Selectable::of_work)
    }

    /// The thing on `lane` next to `from`. A bare time is a gap of no length.
    pub fn neighbour(
        &self,
        lane: Lane,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        self.finder().neighbour(lane, from, direction, job)
    }

    /// The event next to `from` whose name or text contains `query`, whatever its case.
    pub fn search(
        &self,
        query: &str,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        self.finder().search(query, from, direction, job)
    }

    /// The event next to `from` that has a stack, and whose kind and stack are `wanted`.
    pub fn with_stack(
        &self,
        wanted: impl Fn(Kind, StackId) -> bool,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        self.finder().with_stack(wanted, from, direction, job)
    }

    /// The span of the first mark, or else of the first range, with exactly this text.
    pub fn first_labelled(&self, text: &str) -> Option<Span> {
        select::first_labelled(self.reader(), text)
    }

    /// The call that launched some GPU work, or the first work of a call.
    pub fn counterpart(&self, item: &Item) -> Option<Selectable> {
        self.finder().counterpart(item)
    }
}

/// Samples.
impl View {
    /// Gives the samples that were taken in `window`, with their processes, in order, until `each`
    /// fails.
    pub fn for_each_sample<E>(
        &self,
        window: Span,
        mut each: impl FnMut(ProcessId, &Event) -> Result<(), E>,
    ) -> Result<(), E> {
        for sample in samples::all(self.reader(), window) {
            each(sample.process, &sample.event)?;
        }
        Ok(())
    }

    /// Gives the samples of the node's sensors in `window`, in order. This unpacks none of the
    /// program's events.
    pub fn for_each_node_sample(&self, window: Span, mut each: impl FnMut(&Event)) {
        for tile in self.state.plan().tiles_in(window) {
            for sample in self.reader().node_samples(tile.clip(window)) {
                each(&sample.event);
            }
        }
    }

    /// What one sensor read in a span. This unpacks none of the program's events.
    pub fn level(&self, series: Series, span: Span) -> Level {
        let readings = slice::context::readings(self.reader(), span);
        readings
            .get(&series)
            .map_or_else(Level::default, |readings| Level::of(readings))
    }

    /// How long a thread waited for a CPU between the two samples around `span`.
    pub fn cpu_wait(&self, thread: ThreadKey, span: Span) -> Option<CpuWait> {
        samples::cpu_wait(self.reader(), thread, span)
    }

    /// The samples of hardware counters that start in `window`, a block's worth at a time.
    pub fn counter_samples(&self, window: Span) -> impl Iterator<Item = Vec<Event>> {
        samples::of_counters(self.reader(), window)
    }
}
